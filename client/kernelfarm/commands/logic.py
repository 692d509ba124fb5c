"""`kernelfarm logic`: library logic files, Tensile's and ours."""

import json
from collections.abc import Mapping, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernelfarm.commands import options as o
from kernelfarm.terminal import say
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.phrases import counted

if TYPE_CHECKING:
    from kernelfarm.export_folder import Written
    from kernelfarm_kinds.tensile.logic_reader import Logic

logic = typer.Typer(help="Show, merge, retime and shrink logic files.", no_args_is_help=True, rich_markup_mode=None)

Paths = Annotated[list[Path], typer.Argument(metavar="PATH...", help="Logic files, or folders of them.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Where the files are written.")]
_CONFLICTS_SHOWN = 10


class Preference(StrEnum):
    BASE = "base"
    NEW = "new"
    FASTER = "faster"


@logic.command()
def show(paths: Paths, as_json: o.AsJson = False) -> None:
    """Say what logic files hold."""
    from kernelfarm import display
    from kernelfarm_kinds.gemm_kind.wording import type_text

    summaries = list(map(_summary, _read(paths)))
    if as_json:
        return typer.echo("\n".join(map(json.dumps, summaries)))
    headings = [name.replace("_", " ") for name in summaries[0]]
    rows = (each | {"problem_type": type_text(str(each["problem_type"]))} for each in summaries)
    return display.show(display.table(headings, (list(each.values()) for each in rows)))


@logic.command()
def merge(
    paths: Paths,
    out: Out,
    prefer: Annotated[
        Preference | None, typer.Option(help="Who gets a size that two files have, unless the farm timed both alike.")
    ] = None,
    mix: Annotated[bool, typer.Option("--mix", help="Let our rows into a file that Tensile timed.")] = False,
    as_json: o.AsJson = False,
) -> None:
    """Join files of the same problem type and architecture. The first is the base."""
    from kernelfarm.export_folder import locked
    from kernelfarm.logic_files import write_logic
    from kernelfarm_kinds.tensile import merging

    with locked(out):
        files = _read(paths)
        merged = merging.merge(files, prefer.value if prefer else None, mix=mix)
        if merged.conflicts:
            raise InputError(
                *merged.conflicts[:_CONFLICTS_SHOWN],
                f"Nothing was written. The times of {counted(len(merged.conflicts), 'size')} cannot be compared: "
                "they are not known to be of the same code, environment and conditions. "
                "Choose with --prefer base or new",
            )
        written = write_logic(merged.files, files, paths, out)
    counts = {"added": merged.added, "replaced": merged.replaced, "kept": merged.kept}
    told = "Sizes of the later files: {added:,} added, {replaced:,} replaced, {kept:,} left to the base".format(
        **counts
    )
    _report(written, merged.notes, counts, told, out, as_json=as_json)


@logic.command()
def shrink(paths: Paths, out: Out, max_loss: o.MaxLoss, as_json: o.AsJson = False) -> None:
    """Keep the fewest of our kernels with which no size loses more than this."""
    from kernelfarm.export_folder import locked
    from kernelfarm.logic_files import write_logic
    from kernelfarm_kinds.tensile.claims import truthful_files
    from kernelfarm_kinds.tensile.our_logic import shrunk_logic

    most_loss = o.loss_of(max_loss)
    with locked(out):
        split = list(map(truthful_files, _read(paths)))
        files, notes = [file for parts, _ in split for file in parts], [note for _, said in split for note in said]
        shrunk = [shrunk_logic(each, most_loss) for each in files]
        written = write_logic(shrunk, files, paths, out)
    before, after = (sum(len(each.solutions) for each in side) for side in (files, shrunk))
    pairs = (pair for old, new in zip(files, shrunk, strict=True) for pair in zip(old.rows, new.rows, strict=True))
    loss = max((1 - new.speed / old.speed for old, new in pairs if old.speed != new.speed), default=0)
    told = f"{after:,} of {counted(before, 'solution')} are left. The worst size loses {loss:.1%}"
    facts = {"before": before, "after": after, "worst_loss": loss}
    _report(written, notes, facts, told, out, as_json=as_json)


@logic.command()
def retime(
    paths: Paths,
    out: Out,
    sizes: Annotated[str | None, typer.Option(metavar="MxNxK,...", help="By default the files' own.")] = None,
    farm: Annotated[bool, typer.Option("--farm", help="Submit it, and do not run it on this machine.")] = False,
    device: o.DeviceText = None,
    data: o.Data = None,
    cache: o.Cache = None,
    as_json: o.AsJson = False,
) -> None:
    """Time the kernels of our files on other sizes, and write the logic for those. Nothing new is searched for."""
    from kernelfarm_kinds.gemm_kind.submission import config_submission, parse_sizes
    from kernelfarm_kinds.tensile.our_logic import retiming_config

    files = _read(paths)
    if cache is None and any(row.cold for each in files for row in each.rows):
        cache = o.CacheName.COLD
    config = retiming_config(files, None if sizes is None else parse_sizes(sizes))
    name = f"kernels of {paths[0].name}".encode(errors="replace").decode()
    # Fresh, as the winner of an earlier job would otherwise join the race.
    options = o.job_options(None, fresh=True, cache=cache, on=[device] if farm and device else ())
    if farm:
        from kernelfarm.client import Client
        from kernelfarm.commands.jobs import show_jobs

        with Client() as client:
            return show_jobs(
                client, [client.submit_content(name, config, options)], wait=True, out=out, as_json=as_json
            )

    from kernelfarm.tuning import tune_here

    if not tune_here(config_submission(name, config, None), options, out, data, device, as_json=as_json):
        raise typer.Exit(1)
    return None


def _read(paths: Sequence[Path]) -> "list[Logic]":
    from kernelfarm_kinds.library_files import load_logic

    return [each for path in paths for each in load_logic(path)]


def _summary(file: "Logic") -> dict[str, object]:
    from kernelfarm_kinds.tensile.claims import architecture_of

    return {
        "file": file.file,
        "problem_type": file.problem_type.name,
        "architecture": architecture_of(file),
        "solutions": len(file.solutions),
        "rows": len(file.rows),
        "our_rows": sum(bool(row.solution.ours) for row in file.rows),
    }


def _report(
    written: "Written", notes: Sequence[str], facts: Mapping[str, float], told: str, out: Path, *, as_json: bool
) -> None:
    notes = [*notes, *written.notes]
    for note in notes:
        say(f"note: {note}")
    if as_json:
        typer.echo(json.dumps({"files": list(map(str, written.paths)), **facts, "notes": notes}))
    else:
        say(f"{told}. Wrote {counted(len(written.paths), 'file')} to {out}", stderr=False)
