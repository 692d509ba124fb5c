"""`kernelfarm rerun`: one kernel of a job, alone, on this machine."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated

import typer

from kernelfarm.commands import options as o
from kernelfarm.terminal import say
from kernelfarm_shared.phrases import counted, figure

if TYPE_CHECKING:
    from kernelfarm.rerunning import FetchData
    from kernelfarm_shared.kernel_records import KernelRecord

Device = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Part of a device's name. By default, the job's model.")
]


def rerun(
    kernel: Annotated[str, typer.Argument(metavar="ID", help="As its page in the dashboard names it.")],
    device: Device = None,
    local: o.Local = False,
    data: o.LocalData = None,
    as_json: o.AsJson = False,
) -> None:
    """Build, validate and time one kernel again, on this machine. Nothing is stored. Exit with 1 unless it is ok."""
    from kernelfarm import display
    from kernelfarm.rerunning import run_alone
    from kernelfarm_kinds.registry import kind_named
    from kernelfarm_shared.spaces import gflops

    with _opened_record(kernel, local, data) as (record, fetch_data):
        environment, measured = run_alone(record, fetch_data, device, from_farm=not (local or data))
    before = record.verdict
    operations = kind_named(record.problem.kind).operations(record.problem, record.size)
    speed_now = gflops(operations, measured.time_ns)
    notes = []
    if environment != record.environment:
        notes.append(f"job {record.job} ran it in {record.environment.name}, and this is {environment.name}")
    if before.kernel_hash and measured.kernel_hash not in ("", before.kernel_hash):
        notes.append("the same parameters give another source here than the one that the job timed")
    if as_json:
        now = measured.model_dump(mode="json", exclude={"id", "task", "solution", "yardstick_ns"})
        context = {"kernel": record.name, "environment": environment.name, "gflops": speed_now, "notes": notes}
        typer.echo(json.dumps(now | context | {"before": before.model_dump(mode="json")}))
    else:
        columns = {"": [f"job {record.job}", "now"], "outcome": [str(before.outcome), str(measured.outcome)]}
        if before.speed_unit:
            columns[before.speed_unit] = [figure(each) if each else "" for each in (before.gflops, speed_now)]
        columns["us"] = [figure(each / 1000) if each else "" for each in (before.time_ns, measured.time_ns)]
        columns["from"] = [counted(len(each), "sample") for each in (before.samples_ns, measured.samples_ns)]
        say(f"{before.problem_text} {before.size_text} on {environment.device_model}", stderr=False)
        say(f"kernel: {before.solution_text}", stderr=False)
        display.show(display.column_table(columns))
        for line in filter(None, (measured.detail, measured.build_log, *(f"note: {note}" for note in notes))):
            say(line, stderr=False)
    if measured.time_ns is None:
        raise typer.Exit(1)


@contextmanager
def _opened_record(name: str, local: bool, data: Path | None) -> Iterator[tuple["KernelRecord", "FetchData"]]:
    from kernelfarm_shared.kernel_records import KernelRecord, parse_record_name

    parse_record_name(name)
    if local or data:
        from kernelfarm.database import opened_results
        from kernelfarm_server import data_files
        from kernelfarm_server.queries import kernel_record

        with opened_results(data) as database:
            yield (
                kernel_record(database, name),
                lambda sha256, into: into.writelines(data_files.pieces(database, sha256)),
            )
        return
    from kernelfarm.connection import Connection

    with closing(Connection(None, None, patience_seconds=0)) as farm:

        def download(sha256: str, into: IO[bytes]) -> None:
            with farm.stream("GET", f"/data/{sha256}") as response:
                into.writelines(response.iter_bytes())

        yield farm.fetch(KernelRecord, "GET", f"/kernels/{name}"), download
