"""Commands that remove things. Each only says what it would do, unless it has --yes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from kernelfarm.commands import options as o
from kernelfarm.terminal import say

if TYPE_CHECKING:
    from kernelfarm_shared.removals import JobDeletion, Pruning, Retirement


def delete(
    job_ids: o.JobIds, yes: o.Yes = False, local: o.Local = False, data: o.LocalData = None, as_json: o.AsJson = False
) -> None:
    """Delete jobs that have ended. Releases, and other jobs' results, stay as they are."""
    from kernelfarm.records import opened_records

    with opened_records(local, data) as records:
        # A job that is refused stops the command before any is deleted.
        previews = [records.housekeeping.delete_job(each, dry_run=True) for each in dict.fromkeys(job_ids)]
        if not yes:
            return show_removals(previews, as_json)
        for each in previews:
            show_removals([records.housekeeping.delete_job(each.job, dry_run=False)], as_json)
    return None


def prune(
    older_than: Annotated[str, typer.Option(metavar="TIME", help="Of jobs that ended this long ago, such as 90d.")],
    yes: o.Yes = False,
    local: o.Local = False,
    data: o.LocalData = None,
    as_json: o.AsJson = False,
) -> None:
    """Remove old raw samples, and uploads that no job needs. Times and winners stay. Needs an admin's token."""
    from kernelfarm.records import opened_records

    with opened_records(local, data) as records:
        show_removals([records.housekeeping.prune(older_than, dry_run=not yes)], as_json)


def show_removals(removals: "Sequence[JobDeletion | Pruning | Retirement]", as_json: bool) -> None:
    from kernelfarm import display

    for each in removals:
        if as_json:
            display.show_json(each)
        else:
            say("\n".join(each.lines), stderr=False)
    if not removals[0].done:
        say("Nothing was changed. Give --yes to do it.")
