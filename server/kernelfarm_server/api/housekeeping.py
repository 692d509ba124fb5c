"""Routes that delete jobs, retire devices and prune old samples. With `dry_run`, each only says what it would do."""

from typing import Annotated

from fastapi import APIRouter, Depends, Query, Request

from kernelfarm_server.api.dependencies import Admin, Submitter, TheFarm
from kernelfarm_server.housekeeping import Housekeeping
from kernelfarm_shared.canonical import Value
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.removals import JobDeletion, Pruning, Retirement
from kernelfarm_shared.views import Id, Name


async def _refuse_a_body(request: Request) -> None:
    """Keeps a `dry_run` in a body from being ignored, which would let the removal go ahead."""
    if (await request.body()).strip() not in (b"", b"{}"):
        raise InputError("this route takes no body. Nothing was changed: dry_run=true goes into the query")


router = APIRouter(tags=["housekeeping"], dependencies=[Depends(_refuse_a_body)])


# A misspelt `dry_run` is refused, where it would otherwise be ignored and let the removal go ahead.
class RemovalRequest(Value, extra="forbid"):
    dry_run: bool = False


class PruningRequest(RemovalRequest):
    older_than: Name


@router.delete("/jobs/{job_id}")
def delete_job(farm: TheFarm, caller: Submitter, job_id: Id, asked: Annotated[RemovalRequest, Query()]) -> JobDeletion:
    """Deletes a job that has ended. Releases, and other jobs' results, stay as they are. Another's takes an admin."""
    return Housekeeping(farm.database, caller).delete_job(job_id, dry_run=asked.dry_run)


@router.post("/devices/{device_id}/retire")
def retire_device(farm: TheFarm, caller: Admin, device_id: Id, asked: Annotated[RemovalRequest, Query()]) -> Retirement:
    """Takes a device whose worker has stopped out of the fleet. What it measured stays."""
    return Housekeeping(farm.database, caller).retire_device(device_id, dry_run=asked.dry_run)


@router.post("/prunings")
def prune(farm: TheFarm, caller: Admin, asked: Annotated[PruningRequest, Query()]) -> Pruning:
    """Removes the raw samples of jobs that ended longer ago than `older_than`, such as 90d, and unused uploads."""
    return Housekeeping(farm.database, caller).prune(asked.older_than, dry_run=asked.dry_run)
