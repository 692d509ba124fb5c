"""Commands that list jobs, winners, measurements and projects."""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

from kernelfarm.commands import options as o
from kernelfarm.commands.compare import compare
from kernelfarm.commands.rerun import rerun
from kernelfarm.terminal import printable, say
from kernelfarm_shared.errors import InputError

if TYPE_CHECKING:
    from pydantic import BaseModel
    from rich.table import Table

    from kernelfarm.records import Records
    from kernelfarm_shared.views import JobFilter, ResultFilter

Item = TypeVar("Item", bound="BaseModel")

_LONGEST_PAGE = 1000

Job = Annotated[int | None, typer.Option(metavar="JOB", help="Only this job's.")]
ProblemType = Annotated[str | None, typer.Option(metavar="NAME", help="As the tables show it, such as 'fp16 TN'.")]
Size = Annotated[
    str | None, typer.Option(metavar="MxNxK", help="As the tables show it. For your own kernel, write three as 8,8,8.")
]
Environment = Annotated[str | None, typer.Option(metavar="NAME", help="As 'kernelfarm fleet list' shows it.")]
DeviceId = Annotated[int | None, typer.Option(metavar="ID", help="As 'kernelfarm fleet list' shows it.")]
Labels = Annotated[
    list[str] | None, typer.Option("--label", metavar="LABEL", help="commit also finds commit=3f2a9c1. May repeat.")
]
Outcome = Annotated[str | None, o.one_of("ok rejected skipped compile_error launch_error wrong_result timeout crash")]
Since = Annotated[str | None, typer.Option(metavar="DATE", help="Such as 2026-03-01, or 2026-03-01T14:00 in UTC.")]
Until = Annotated[str | None, typer.Option(metavar="DATE", help="Like --since.")]
Limit = Annotated[int, typer.Option(min=1, max=1 << 30, metavar="N", help="The most rows to list.")]
AsCsv = Annotated[bool, typer.Option("--csv", help="Write every row and field as CSV, whatever --limit is.")]


def jobs(
    project: o.Project = None,
    labels: Labels = None,
    name: Annotated[str | None, typer.Option(metavar="TEXT", help="Part of the job's name.")] = None,
    state: Annotated[str | None, o.one_of("queued running paused done failed cancelled")] = None,
    owner: Annotated[str | None, typer.Option(metavar="NAME", help="The name of the submitter's token.")] = None,
    kind: Annotated[str | None, o.one_of("gemm clblast kernel cuda-kernel")] = None,
    problem_type: ProblemType = None,
    size: Size = None,
    device: DeviceId = None,
    outcome: Outcome = None,
    since: Since = None,
    until: Until = None,
    sort: Annotated[str | None, o.sort_by("created finished name owner project state priority")] = None,
    limit: Limit = 20,
    local: o.Local = False,
    data: o.LocalData = None,
    as_csv: AsCsv = False,
    as_json: o.AsJson = False,
) -> None:
    """List jobs, newest first."""
    from kernelfarm import display
    from kernelfarm_shared.views import JobFilter

    listing = _Listing(project, labels, since, until, sort, limit, local, data, as_csv, as_json)
    what = {"problem_type": problem_type, "size": _numbers(size), "device": device, "outcome": outcome}
    wanted = listing.filter(JobFilter, name=name, state=state, owner=owner, kind=kind, **what)
    listing.show(wanted, lambda records: records.jobs(wanted), display.job_table)


def projects(local: o.Local = False, data: o.LocalData = None, as_json: o.AsJson = False) -> None:
    """List the projects. One begins with its first job."""
    from kernelfarm import display
    from kernelfarm.records import opened_records

    with opened_records(local, data) as records:
        found = records.projects()
    if as_json:
        return display.show_json(found)
    rows = ((each.name, each.jobs, each.releases) for each in found)
    return display.show(display.table(("project", "jobs", "releases"), rows, right=("jobs", "releases")))


def winners(
    job: Job = None,
    project: o.Project = None,
    labels: Labels = None,
    problem_type: ProblemType = None,
    size: Size = None,
    environment: Environment = None,
    device: DeviceId = None,
    since: Since = None,
    until: Until = None,
    sort: Annotated[str | None, o.sort_by("created time gflops speedup")] = None,
    limit: Limit = 50,
    local: o.Local = False,
    data: o.LocalData = None,
    as_csv: AsCsv = False,
    as_json: o.AsJson = False,
) -> None:
    """List the winners of all jobs, newest first."""
    from kernelfarm import display
    from kernelfarm_shared.views import WinnerFilter

    listing = _Listing(project, labels, since, until, sort, limit, local, data, as_csv, as_json)
    where = {"job": job, "problem_type": problem_type, "environment": environment, "device": device}
    wanted = listing.filter(WinnerFilter, size=_numbers(size), **where)
    listing.show(wanted, lambda records: records.winners(wanted), lambda found: display.kernel_table(found, "winner"))


def measurements(
    job: Job = None,
    project: o.Project = None,
    labels: Labels = None,
    outcome: Outcome = None,
    problem_type: ProblemType = None,
    size: Size = None,
    environment: Environment = None,
    device: DeviceId = None,
    since: Since = None,
    until: Until = None,
    sort: Annotated[str | None, o.sort_by("created time gflops")] = None,
    limit: Limit = 50,
    local: o.Local = False,
    data: o.LocalData = None,
    as_csv: AsCsv = False,
    as_json: o.AsJson = False,
) -> None:
    """List measurements, newest first. --json adds raw samples and build logs."""
    from kernelfarm import display
    from kernelfarm_shared.views import MeasurementFilter

    listing = _Listing(project, labels, since, until, sort, limit, local, data, as_csv, as_json)
    where = {"job": job, "problem_type": problem_type, "environment": environment, "device": device}
    wanted = listing.filter(MeasurementFilter, outcome=outcome, size=_numbers(size), **where)
    listing.show(wanted, lambda records: records.measurements(wanted), display.measurement_table)


def _numbers(size: str | None) -> str | None:
    """Turns `64x100x64:16`, or a list of numbers, into the size that a filter takes."""
    from kernelfarm_kinds.gemm_kind.submission import parse_sizes

    if size is None:
        return None
    # Only three numbers with an x between them are MxNxK. A user's kernel may have any count.
    if re.fullmatch(r"[][0-9, ]+", size) or (re.fullmatch("[0-9]+(x[0-9]+)+", size) and size.count("x") != 2):
        return ",".join(re.findall("[0-9]+", size))
    first, *others = parse_sizes(size)
    if others:
        raise InputError("--size takes one size")
    return ",".join(map(str, first))


@dataclass(frozen=True)
class _Listing:
    project: str | None
    labels: list[str] | None
    since: str | None
    until: str | None
    sort: str | None
    limit: int
    local: bool
    data: Path | None
    as_csv: bool
    as_json: bool

    def filter(self, model: Callable[..., Item], **others: object) -> Item:
        # A job has only one project, so KERNELFARM_PROJECT must not hide the results of a job that is named.
        project = self.project if others.get("job") is None else None
        shared = {"project": project, "label": self.labels or (), "since": self.since, "until": self.until}
        # One row past the limit tells whether there are more.
        return o.checked(model, sort=self.sort, limit=min(self.limit + 1, _LONGEST_PAGE), **shared, **others)

    def show(
        self,
        wanted: "JobFilter | ResultFilter",
        rows: "Callable[[Records], Iterator[Item]]",
        lay_out: "Callable[[Sequence[Item]], Table]",
    ) -> None:
        from kernelfarm import display
        from kernelfarm.records import opened_records

        if self.as_csv and self.as_json:
            raise InputError("give either --csv or --json")
        with opened_records(self.local, self.data) as records:
            if self.as_csv:
                pieces = records.table(wanted)
                on_terminal = sys.stdout.isatty()
                sys.stdout.writelines(printable(each.replace("\r", "")) if on_terminal else each for each in pieces)
                return
            found = list(islice(rows(records), self.limit + 1))
        if self.as_json:
            display.show_json(found[: self.limit])
        else:
            display.show(lay_out(found[: self.limit]))
        if len(found) > self.limit:
            which = "first" if self.sort else "newest"
            say(f"These are the {which} {self.limit:,}. Raise --limit, or get all with --csv.")


COMMANDS = jobs, winners, measurements, projects, compare, rerun
