"""Commands that tune CLBlast's own kernels, and merge the winners into its database."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from kernelfarm.commands import options as o
from kernelfarm.commands.jobs import show_jobs

clblast = typer.Typer(help="Tune the installed CLBlast, and write its database headers.", no_args_is_help=True)

Families = Annotated[list[str], typer.Argument(metavar="FAMILY...", help="Such as xgemm or copy, or all.")]
Precisions = Annotated[list[str] | None, typer.Option("--precision", help="h, s (the default), c, d, z or all.")]
Sizes = Annotated[
    str | None, typer.Option(metavar="SIZE,...", help="N, MxN or MxNxK:batch. Each goes to the families of its form.")
]


class LayoutName(StrEnum):
    CURRENT = "current"
    LEGACY = "legacy"


@clblast.command()
def tune(
    families: Families,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the headers and the tuner JSON are written.")],
    precisions: Precisions = None,
    sizes: Sizes = None,
    budget: o.Budget = None,
    device: o.DeviceText = None,
    data: o.Data = None,
    clblast_library: o.ClblastLibrary = None,
    search: o.Search = None,
    seed: o.Seed = 0,
    cache: o.Cache = None,
    fresh: o.Fresh = False,
    project: o.Project = None,
    name: o.JobName = None,
    labels: o.Labels = None,
    as_json: o.AsJson = False,
) -> None:
    """Tune on this machine. If it is interrupted, the same command goes on where it stopped."""
    from kernelfarm_kinds.clblast.submission import clblast_submission

    options = o.job_options(
        budget, search=search, seed=seed, cache=cache, fresh=fresh, project=project, name=name, labels=labels or ()
    )
    submission = clblast_submission(families, precisions or (), sizes)
    o.use_clblast_library(clblast_library)

    from kernelfarm.tuning import tune_here

    if not tune_here(submission, options, out, data, device, as_json=as_json):
        raise typer.Exit(1)


@clblast.command()
def submit(
    families: Families,
    precisions: Precisions = None,
    sizes: Sizes = None,
    wait: o.Wait = False,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Wait, then export here.")] = None,
    on: o.On = None,
    priority: o.Priority = 0,
    budget: o.Budget = None,
    search: o.Search = None,
    seed: o.Seed = 0,
    cache: o.Cache = None,
    fresh: o.Fresh = False,
    project: o.Project = None,
    name: o.JobName = None,
    labels: o.Labels = None,
    idempotency_key: o.IdempotencyKey = None,
    timeout: o.Timeout = None,
    as_json: o.AsJson = False,
) -> None:
    """Tune on every model in the farm whose worker has CLBlast."""
    from kernelfarm.client import Client

    chosen: dict[str, Any] = {"search": search, "seed": seed, "cache": cache, "fresh": fresh}
    chosen |= {"project": project, "name": name}
    options = o.job_options(budget, on=on or (), priority=priority, labels=labels or (), **chosen)
    timeout_seconds = o.seconds_of(timeout)
    with Client() as client:
        job = client.submit_clblast(families, precisions or (), options, sizes=sizes, idempotency_key=idempotency_key)
        show_jobs(client, [job], wait=wait, out=out, as_json=as_json, timeout_seconds=timeout_seconds)


@clblast.command()
def merge(
    headers: Annotated[Path, typer.Argument(metavar="HEADER_DIR", help="CLBlast's src/database, or a part of it.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets a folder for each family.")],
    job: Annotated[list[int] | None, typer.Option(min=0, max=o.LARGEST_ID, help="May repeat.")] = None,
    tuner_json: Annotated[
        list[Path] | None, typer.Option(metavar="PATH", help="A tuner's JSON file, or a folder of them. May repeat.")
    ] = None,
    layout: Annotated[LayoutName | None, typer.Option(help="By default, the one that was read.")] = None,
    local: o.Local = False,
    data: o.LocalData = None,
    as_json: o.AsJson = False,
) -> None:
    """Add or replace the rows of tuned devices, and leave all others. With no token set, --job is one of tune's."""
    from kernelfarm import display
    from kernelfarm.connection import has_token
    from kernelfarm.export_folder import locked, write_export
    from kernelfarm.header_files import merge_folder, read_headers, read_tuner_results, refuse_to_lose_rows
    from kernelfarm.records import opened_records
    from kernelfarm_kinds.clblast.database import merged
    from kernelfarm_kinds.clblast.export import SECTIONS, SECTIONS_FILE, SECTIONS_FORMAT
    from kernelfarm_kinds.clblast.headers import Layout

    with locked(out):
        base = read_headers(headers)
        out = merge_folder(base, headers, out)
        sections, notes = read_tuner_results(tuner_json or ())
        if job:
            with opened_records(local or not has_token(), data) as records:
                results = records.export(job, SECTIONS_FORMAT)
            sections += SECTIONS.validate_json(results.files[SECTIONS_FILE])
            notes += results.notes
        exported = merged(base.database, sections, Layout(layout) if layout else None, base.indexes)
        refuse_to_lose_rows(base.database, exported, out)
        paths, later_notes = write_export(exported, out, in_place=base.paths)
    notes += later_notes
    if as_json:
        typer.echo(json.dumps({"files": list(map(str, paths)), "notes": notes}))
    else:
        display.show_export(paths, notes, out)
