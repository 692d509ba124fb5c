"""Jobs, and the lock that gives each to one scheduler."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import sqlalchemy as sa

from kernelfarm_kinds.registry import problem_names
from kernelfarm_server.errors import NotFound
from kernelfarm_server.store import labels
from kernelfarm_server.store.database import Now, Row, new_id
from kernelfarm_server.store.paging import page_query
from kernelfarm_server.store.schema import batches, jobs, problems, runs, targets
from kernelfarm_shared.jobs import JobState
from kernelfarm_shared.spaces import Submission
from kernelfarm_shared.views import JobFilter, ProjectFilter

ACTIVE_STATES = (JobState.QUEUED, JobState.RUNNING)

# A submission may be megabytes long, so it is read only where it is needed.
_JOBS = sa.select(*(column for column in jobs.c if column.name != "submission"))
_PRESENT = jobs.c.deleted_at.is_(None)
_SORT_KEYS = {name: jobs.c[name] for name in ("owner", "project", "state", "priority")} | {
    "name": sa.func.lower(jobs.c.name),
    "finished": jobs.c.finished_at,
}
# Some of their runs, targets and measurements remain. `store/deletion.py` says which.
DELETED = sa.select(jobs.c.id).where(~_PRESENT).correlate(None)


def in_scope(only_job: int | None) -> sa.ColumnElement[bool]:
    return jobs.c.local_environment_id.is_(None) if only_job is None else jobs.c.id == only_job


def add(connection: sa.Connection, **values: Any) -> int:
    return new_id(connection.execute(jobs.insert().values(state=JobState.QUEUED, created_at=Now(), **values)))


def get(connection: sa.Connection, job_id: int) -> Row:
    row = connection.execute(_JOBS.where(jobs.c.id == job_id)).first()
    if row is None:
        raise NotFound(f"there is no job {job_id}")
    if row.deleted_at is not None:
        raise NotFound(f"job {job_id} has been deleted")
    return row


def lock(connection: sa.Connection, job_id: int) -> Row:
    """Returns the job, which nobody else can change or delete until the transaction ends."""
    connection.execute(sa.select(jobs.c.id).where(jobs.c.id == job_id).with_for_update(key_share=True))
    return get(connection, job_id)


def update(connection: sa.Connection, job_id: int, **values: Any) -> None:
    connection.execute(jobs.update().where(jobs.c.id == job_id).values(values))


def submission(connection: sa.Connection, job_id: int) -> Submission:
    stored = connection.scalar(sa.select(jobs.c.submission).where(jobs.c.id == job_id))
    check_present(connection, [job_id])
    return Submission.model_validate(stored)


def check_present(connection: sa.Connection, job_ids: Collection[int]) -> None:
    """Raises NotFound if one of these is deleted. Whoever has read a job's results then knows that none is missing."""
    for job_id in job_ids:
        get(connection, job_id)


def with_idempotency_key(connection: sa.Connection, owner: str, key: str) -> Row | None:
    return connection.execute(_JOBS.where(jobs.c.owner == owner, jobs.c.idempotency_key == key)).first()


def interrupted(connection: sa.Connection, request_digest: str, environment_id: str) -> int | None:
    query = sa.select(sa.func.max(jobs.c.id)).where(
        jobs.c.finished_at.is_(None),
        jobs.c.state.in_(ACTIVE_STATES),
        jobs.c.request_digest == request_digest,
        jobs.c.local_environment_id == environment_id,
    )
    job_id: int | None = connection.scalar(query)
    return job_id


def unfinished_retimings(connection: sa.Connection, job_id: int) -> Sequence[int]:
    unfinished = connection.execute(sa.select(jobs.c.id, jobs.c.options).where(jobs.c.finished_at.is_(None)))
    return [row.id for row in unfinished if row.options.get("retime_of") == job_id]


def filed_as(job_id: sa.ColumnElement[Any], wanted: ProjectFilter) -> list[sa.ColumnElement[bool]]:
    """Returns the clauses that keep a column of jobs' ids to the filter's project and labels."""
    clauses = [job_id.in_(labels.jobs_with(wanted.label))] if wanted.label else []
    return [*clauses, job_id.in_(of_project(wanted.project))] if wanted.project else [*clauses]


def of_project(project: str) -> sa.Select[int]:
    return sa.select(jobs.c.id).where(jobs.c.project == project).correlate(None)


def page_rows(connection: sa.Connection, wanted: JobFilter) -> list[Row]:
    query = _JOBS.filter_by(**wanted.model_dump(include={"state", "owner", "kind"}, exclude_none=True))
    query = query.where(_PRESENT, *filed_as(jobs.c.id, wanted))
    if wanted.name:
        query = query.where(jobs.c.name.icontains(wanted.name, autoescape=True))
    own_runs = sa.select(runs.c.job_id)
    if wanted.problem_type is not None or wanted.size is not None:
        tuning = own_runs.select_from(runs.join(targets).join(problems))
        if wanted.problem_type is not None:
            tuning = tuning.where(problems.c.name.in_(problem_names(wanted.problem_type)))
        if wanted.size is not None:
            tuning = tuning.where(targets.c.size == tuple(map(int, wanted.size.split(","))))
        query = query.where(jobs.c.id.in_(tuning))
    if wanted.device is not None:
        query = query.where(jobs.c.id.in_(own_runs.join(batches).where(batches.c.device_id == wanted.device)))
    if wanted.outcome:
        counted = runs.c.tally["outcomes"][wanted.outcome.value].as_integer()
        query = query.where(jobs.c.id.in_(own_runs.where(counted > 0)))
    return list(connection.execute(page_query(query, jobs, wanted, _SORT_KEYS)))


def count_by_state(connection: sa.Connection) -> Sequence[Row]:
    return connection.execute(sa.select(jobs.c.state, sa.func.count()).where(_PRESENT).group_by(jobs.c.state)).all()


def count_by_project(connection: sa.Connection) -> dict[str, int]:
    query = sa.select(jobs.c.project, sa.func.count()).where(_PRESENT).group_by(jobs.c.project)
    return dict(connection.execute(query).all())


def move(connection: sa.Connection, job_id: int, origins: Collection[JobState], state: JobState, **values: Any) -> bool:
    statement = jobs.update().where(jobs.c.id == job_id, jobs.c.state.in_(origins)).values(state=state, **values)
    return connection.execute(statement).rowcount == 1


def finish(connection: sa.Connection, job_id: int, state: JobState, failure: str | None) -> None:
    """Ends a job in this state. One that was cancelled meanwhile stays cancelled."""
    move(connection, job_id, (*ACTIVE_STATES, JobState.PAUSED), state, failure=failure)
    connection.execute(jobs.update().where(jobs.c.id == job_id).values(finished_at=Now()))


_SECONDS = sa.bindparam("seconds", type_=sa.Double)
_HELD = jobs.c.scheduler == sa.bindparam("holder")
_RENEW = (
    jobs.update()
    .where(jobs.c.id == sa.bindparam("job_id"), jobs.c.scheduler_epoch == sa.bindparam("epoch"))
    .values(scheduler_until=Now() + _SECONDS)
)


@cache
def _holding(only_job: int | None) -> tuple[sa.Executable, sa.Executable]:
    """Builds the two statements of every tick once."""
    unfinished = sa.and_(jobs.c.finished_at.is_(None), in_scope(only_job))
    is_due = jobs.c.scheduler_until < Now() + sa.case((_HELD, _SECONDS / 2), else_=0)
    due = sa.select(jobs.c.id).where(unfinished, is_due).with_for_update(skip_locked=True, key_share=True)
    take = (
        jobs.update()
        .where(jobs.c.id.in_(due))
        .values(
            scheduler=sa.bindparam("holder"),
            scheduler_until=Now() + _SECONDS,
            scheduler_epoch=jobs.c.scheduler_epoch + sa.case((_HELD, 0), else_=1),
        )
    )
    held = sa.select(*jobs.c["id", "owner", "kind", "state", "options", "local_environment_id", "scheduler_epoch"])
    return take, held.where(unfinished, _HELD).order_by(jobs.c.priority.desc(), jobs.c.id)


def hold_unfinished(connection: sa.Connection, scheduler: str, seconds: float, only_job: int | None) -> Sequence[Row]:
    """Takes the jobs that nobody holds, keeps those already held, and returns both."""
    take, held = _holding(only_job)
    connection.execute(take, {"holder": scheduler, "seconds": seconds})
    return connection.execute(held, {"holder": scheduler}).all()


def still_held(connection: sa.Connection, job_id: int, epoch: int, seconds: float) -> bool:
    """Says whether the scheduler of this epoch holds the job. If so, it stays held until the transaction ends."""
    return connection.execute(_RENEW, {"job_id": job_id, "epoch": epoch, "seconds": seconds}).rowcount == 1


def let_go(connection: sa.Connection, **which: Any) -> None:
    statement = jobs.update().where(jobs.c.finished_at.is_(None)).filter_by(**which)
    connection.execute(statement.values(scheduler=None, scheduler_until=0))
