"""Pause, resume and cancel."""

from collections.abc import Collection

from kernelfarm_server.access import Caller
from kernelfarm_server.errors import Conflict
from kernelfarm_server.farm import Farm
from kernelfarm_server.store import jobs
from kernelfarm_server.store.jobs import ACTIVE_STATES
from kernelfarm_shared.jobs import JobState


def pause(farm: Farm, caller: Caller, job_id: int) -> None:
    _move(farm, caller, job_id, ACTIVE_STATES, JobState.PAUSED, already=[JobState.PAUSED])


def resume(farm: Farm, caller: Caller, job_id: int) -> None:
    _move(farm, caller, job_id, [JobState.PAUSED], JobState.QUEUED, already=ACTIVE_STATES)


def cancel(farm: Farm, caller: Caller, job_id: int) -> None:
    _move(farm, caller, job_id, [*ACTIVE_STATES, JobState.PAUSED], JobState.CANCELLED, already=[JobState.CANCELLED])


def _move(
    farm: Farm,
    caller: Caller,
    job_id: int,
    origins: Collection[JobState],
    state: JobState,
    already: Collection[JobState],
) -> None:
    with farm.database.write() as connection:
        caller.require_owner_of(jobs.get(connection, job_id))
        moved = jobs.move(connection, job_id, origins, state)
        if not moved and (found := jobs.get(connection, job_id).state) not in already:
            raise Conflict(f"job {job_id} has already ended: it is {found}")
    farm.news.set()
