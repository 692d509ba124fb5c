"""`kernelfarm release`: numbered, immutable sets of winners."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernelfarm.commands import options as o
from kernelfarm.terminal import say
from kernelfarm_shared.phrases import counted, figure, mnk_text

if TYPE_CHECKING:
    from kernelfarm.remote_releases import RemoteReleases
    from kernelfarm_kinds.releases.views import Change, Comparison, ReleaseView, Revocation
    from kernelfarm_server.releasing import Releases

release = typer.Typer(help="Make, list, compare and download releases.", no_args_is_help=True, rich_markup_mode=None)

Number = Annotated[int, typer.Argument(min=1, max=o.LARGEST_ID)]
KernelName = Annotated[str, typer.Argument(help="Its hash, or the 12 digits that end its file's name.")]
_OUT_HELP = "Write the archive to this .zip file, or into this folder."


@release.command()
def create(
    jobs: Annotated[
        list[int] | None, typer.Argument(metavar="[JOB]...", help="With none, the latest winner of every size.")
    ] = None,
    note: Annotated[str, typer.Option(metavar="TEXT", help="Is kept in the release.")] = "",
    allow_slower: Annotated[
        bool, typer.Option("--allow-slower", help="Make it even if it is slower than the last, or lacks a size.")
    ] = False,
    newest: Annotated[
        bool, typer.Option("--newest", help="Where a size was timed under unlike conditions, take the newest.")
    ] = False,
    max_loss: Annotated[
        str | None, typer.Option(metavar="PERCENT", help="Keep the fewest kernels with which no size loses more.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show how it would differ from the last.")] = False,
    out: Annotated[Path | None, typer.Option(metavar="PATH", help=_OUT_HELP)] = None,
    project: o.Project = None,
    local: o.Local = False,
    data: o.LocalData = None,
    as_json: o.AsJson = False,
) -> None:
    """Make the next release. If it would be slower than the last on some size, say so and make nothing."""
    from kernelfarm import display
    from kernelfarm_kinds.releases.views import ReleaseRequest, release_name

    loss = None if max_loss is None else o.loss_of(max_loss)
    asked = o.checked(
        ReleaseRequest, jobs=jobs or (), note=note, allow_slower=allow_slower, newest=newest, max_loss=loss
    )
    with _opened(local, data, project) as releases:
        preview = releases.preview(asked)
        if dry_run:
            return _show_comparison(preview, as_json)
        for line in (*(f"note: {each}" for each in preview.notes), *map(_setback, preview.setbacks)):
            say(line)
        made = releases.create(asked)
        if as_json:
            display.show_json(made)
        else:
            name = release_name(made.project, made.number).capitalize()
            say(f"{name}: {counted(made.sizes, 'size')}, {counted(made.kernels, 'kernel')}", stderr=False)
        if out:
            say(f"Wrote {_save(releases.of(made.project).archive(made.number), made, out)}", stderr=as_json)
    return None


@release.command("list")
def list_releases(
    project: o.Project = None, local: o.Local = False, data: o.LocalData = None, as_json: o.AsJson = False
) -> None:
    """Show a project's releases, and which hold a kernel that has been revoked."""
    from kernelfarm import display
    from kernelfarm_shared.views import Filter

    with _opened(local, data, project) as releases:
        found = (page := releases.page(Filter())).items
        while page.next is not None:
            found += (page := releases.page(Filter(before=page.next))).items
    if as_json:
        return display.show_json(found)
    rows = ((x.number, x.owner, x.sizes, x.kernels, x.sha256[:12], x.note, "; ".join(_flags(x))) for x in found)
    return display.show(display.table(("release", "by", "sizes", "kernels", "sha256", "note", "warning"), rows))


@release.command()
def compare(
    old: Number,
    new: Number,
    project: o.Project = None,
    local: o.Local = False,
    data: o.LocalData = None,
    as_json: o.AsJson = False,
) -> None:
    """Show the sizes whose kernel differs between two releases."""
    with _opened(local, data, project) as releases:
        _show_comparison(releases.compare(old, new), as_json)


@release.command()
def download(
    number: Number,
    out: Annotated[Path, typer.Option(metavar="PATH", help=_OUT_HELP)],
    as_c: Annotated[bool, typer.Option("--c", help="Write it as C source into the folder, and no archive.")] = False,
    project: o.Project = None,
    local: o.Local = False,
    data: o.LocalData = None,
    as_json: o.AsJson = False,
) -> None:
    """Save a release. The same release always gives the same bytes."""
    with _opened(local, data, project) as releases:
        view = releases.get(number)
        path = (_save_as_c if as_c else _save)(releases.archive(number), view, out)
    for flag in _flags(view):
        say(f"warning: {flag}")
    if as_json:
        typer.echo(json.dumps({"file": str(path), **view.model_dump(mode="json")}))
    else:
        say(f"Wrote {path}" if as_c else f"{view.sha256}  {path}", stderr=False)


@release.command()
def revoke(
    kernel: KernelName,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Is shown with each release that holds it.")],
    local: o.Local = False,
    data: o.LocalData = None,
    as_json: o.AsJson = False,
) -> None:
    """Keep a kernel out of later races, exports and releases, and flag the releases that hold it."""
    from kernelfarm import display
    from kernelfarm_kinds.releases.views import RevocationRequest

    asked = o.checked(RevocationRequest, kernel=kernel.lower(), reason=reason)
    with _opened(local, data) as releases:
        revoked = releases.revoke(asked)
    if as_json:
        return display.show_json(revoked)
    holders = _holders(revoked) or "none"
    return say(f"Kernel {revoked.kernel} is revoked. Releases that hold it: {holders}", stderr=False)


@release.command()
def revocations(local: o.Local = False, data: o.LocalData = None, as_json: o.AsJson = False) -> None:
    """Show the kernels that are revoked."""
    from kernelfarm import display

    with _opened(local, data) as releases:
        found = releases.revocations()
    if as_json:
        return display.show_json(found)
    rows = ((x.kernel, x.owner, _holders(x), x.reason) for x in found)
    return display.show(display.table(("kernel", "by", "in releases", "reason"), rows))


@release.command()
def restore(kernel: KernelName, local: o.Local = False, data: o.LocalData = None, as_json: o.AsJson = False) -> None:
    """Undo a kernel's revocation."""
    from kernelfarm import display
    from kernelfarm_kinds.releases.views import KernelRequest

    asked = o.checked(KernelRequest, kernel=kernel.lower())
    with _opened(local, data) as releases:
        restored = releases.restore(asked.kernel)
    if as_json:
        return display.show_json(restored)
    return say(f"Kernel {restored.kernel} is no longer revoked", stderr=False)


@contextmanager
def _opened(local: bool, data: Path | None, project: str | None = None) -> "Iterator[Releases | RemoteReleases]":
    project = o.checked_project(project)
    if local or data:
        from kernelfarm.database import opened_results
        from kernelfarm_server.releasing import Releases

        with opened_results(data) as database:
            yield Releases(database, project=project)
    else:
        from kernelfarm.client import Client

        with Client(project=project) as client:
            yield client.releases


def _save(packed: bytes, view: "ReleaseView", out: Path) -> Path:
    from kernelfarm.files import make_folder
    from kernelfarm.writing import write_file

    path = out if out.suffix.lower() == ".zip" else out / view.file_name
    make_folder(path.parent)
    write_file(path, packed)
    return path


def _save_as_c(packed: bytes, view: "ReleaseView", out: Path) -> Path:
    from kernelfarm.export_folder import write_export
    from kernelfarm_kinds.c_export import export_c
    from kernelfarm_kinds.releases.archive import unpack

    exported = export_c(unpack(f"release {view.number}", packed).tables)
    for note in write_export(exported, out).notes:
        say(f"note: {note}")
    return out


def _holders(revocation: "Revocation") -> str:
    from kernelfarm_shared.jobs import DEFAULT_PROJECT

    return "; ".join(
        ", ".join(map(str, numbers)) + ("" if project == DEFAULT_PROJECT else f" of {project}")
        for project, numbers in revocation.releases_by_project.items()
    )


def _flags(view: "ReleaseView") -> list[str]:
    return [f"kernel {kernel[:12]} is revoked: {reason}" for kernel, reason in view.revoked.items()]


def _setback(change: "Change") -> str:
    from kernelfarm_kinds.gemm_kind.wording import type_text

    times = " to ".join(f"{figure(each / 1000)} us" for each in (change.old_ns, change.new_ns) if each)
    details = "; ".join([times, *change.differences])
    product = f"{type_text(change.problem_type)} {mnk_text(change.size)}"
    return f"{change.verdict}: {product} on {change.environment} ({details})"


def _show_comparison(comparison: "Comparison", as_json: bool) -> None:
    from kernelfarm import display
    from kernelfarm_kinds.gemm_kind.wording import type_text

    if as_json:
        return display.show_json(comparison)
    rows = [
        (
            *(each.environment, type_text(each.problem_type), mnk_text(each.size), each.verdict),
            *(figure(time / 1000) if time else "" for time in (each.old_ns, each.new_ns)),
            (each.new_kernel or "")[:12],
        )
        for each in comparison.changes
    ]
    if rows:
        headings = "environment", "problem type", "size", "change", "old us", "new us", "kernel"
        display.show(display.table(headings, rows, right=("old us", "new us")))
    for note in comparison.notes:
        say(f"note: {note}", stderr=False)
    return say(f"{counted(len(rows), 'size')} changed, {comparison.unchanged:,} unchanged", stderr=False)
