"""Batches and their leases."""

import secrets
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from kernelfarm_server.store.database import Now, Row, new_id
from kernelfarm_server.store.jobs import ACTIVE_STATES, in_scope
from kernelfarm_server.store.schema import batches, device_environments, devices, environments, jobs, runs

OPEN_STATES = ("queued", "leased", "ended")
_ONLY_FOR_LEASES = ("work", "context", "fencing_token", "device_id", "owner", "lease_until")

_CLAIMABLE = sa.and_(runs.c.state == "running", runs.c.failure.is_(None), jobs.c.state.in_(ACTIVE_STATES))


class Work(NamedTuple):
    """A task as it is stored. A claim fills in the rest, from what is known by then."""

    target_id: int
    # None in a race.
    sweep_id: int | None
    solution_ids: Sequence[str]


def work_of(stored: Sequence[Sequence[Any]]) -> list[Work]:
    work: list[Work] = []
    for target_id, sweep_id, solution_ids in stored:
        work.append(Work(target_id, sweep_id, work[-1].solution_ids if solution_ids is None else solution_ids))
    return work


def _stored(work: Sequence[Work]) -> list[list[Any]]:
    """Leaves out the kernels of a task that has those of the task before, as most do. Each report reads all this."""
    return [
        [
            task.target_id,
            task.sweep_id,
            None if before and before.solution_ids == task.solution_ids else task.solution_ids,
        ]
        for before, task in zip([None, *work], work, strict=False)
    ]


def add(connection: sa.Connection, run_id: int, values: Mapping[str, Any]) -> int:
    row = {"run_id": run_id, "state": "queued", **values, "work": _stored(values["work"])}
    return new_id(connection.execute(batches.insert(), row))


_OWN = batches.c.run_id == runs.c.id
_COUNT = sa.select(sa.func.count()).select_from(batches)
_CONTENDERS = (
    sa.select(runs.c.id, runs.c.job_id, runs.c.screening_seconds_left, jobs.c.owner, jobs.c.priority)
    .add_columns(
        sa.exists().where(_OWN, batches.c.state == "queued").label("has_work"),
        _COUNT.where(_OWN, batches.c.state == "leased").scalar_subquery().label("leased"),
        _COUNT.where(batches.c.state.in_(("queued", "leased"))).scalar_subquery().label("open_in_farm"),
        sa.select(sa.func.max(batches.c.claimed_at)).where(_OWN).scalar_subquery().label("served_at"),
    )
    .join_from(runs, jobs)
    .join(device_environments, device_environments.c.environment_id == runs.c.environment_id)
    .join(devices, devices.c.id == device_environments.c.device_id)
    .where(devices.c.id == sa.bindparam("device_id"), devices.c.quarantine.is_(None), _CLAIMABLE)
)


# Building a statement costs more than running it.
_contenders_within = cache(lambda only_job: _CONTENDERS.where(in_scope(only_job)))


def contenders(connection: sa.Connection, device_id: int, only_job: int | None) -> Sequence[Row]:
    """Lists the runs that this device may serve, and how well each is served already."""
    return connection.execute(_contenders_within(only_job), {"device_id": device_id}).all()


_OLDEST = (
    sa.select(*batches.c["id", "purpose", "work", "time_limit_seconds", "ends_with_screening"])
    .where(batches.c.state == "queued", batches.c.run_id == sa.bindparam("of_run"))
    .order_by(batches.c.id)
    .limit(1)
    .with_for_update(skip_locked=True)
)
_LEASE = (
    batches.update()
    .where(batches.c.id == sa.bindparam("batch_id"))
    .values(
        state="leased",
        claimed_at=Now(),
        lease_until=Now() + sa.bindparam("seconds", type_=sa.Double),
    )
)


def lock_next(connection: sa.Connection, run_id: int) -> Row | None:
    """Returns the run's oldest queued batch that no other claim has locked."""
    return connection.execute(_OLDEST, {"of_run": run_id}).first()


def lease(connection: sa.Connection, batch_id: int, device_id: int, owner: str, seconds: float, context: object) -> int:
    """Leases a batch that this transaction has locked, and returns its fencing token."""
    # Not a counter: a database that is restored from a backup gives out the same ids again.
    token = secrets.randbits(31)
    holder = {"device_id": device_id, "owner": owner, "fencing_token": token}
    connection.execute(_LEASE, holder | {"batch_id": batch_id, "seconds": seconds, "context": context})
    return token


def next_for_sole_device(connection: sa.Connection, run_id: int) -> Row | None:
    """Returns the run's next screen, unless another device might take it."""
    query = sa.select(batches.c.state, batches.c.purpose, batches.c.work).order_by(batches.c.state, batches.c.id)
    is_open = batches.c.state.in_(("leased", "queued"))
    # The device's own batch comes first. A race may wait between it and the next screen.
    others = connection.execute(query.where(is_open, batches.c.run_id == run_id).limit(3)).all()[1:]
    if any(row.state == "leased" for row in others):
        return None
    return next((row for row in others if row.purpose == "screen"), None)


_UPDATE = batches.update().where(batches.c.id == sa.bindparam("batch_id"))


def update(connection: sa.Connection, batch_id: int, **values: Any) -> None:
    connection.execute(_UPDATE, {"batch_id": batch_id, **values})


_LOCKED = (
    sa.select(batches, runs.c.job_id, runs.c.environment_id, _CLAIMABLE.label("wanted"), Now().label("now"))
    .join_from(batches, runs)
    .join(jobs)
    .where(batches.c.id == sa.bindparam("batch_id"))
    .with_for_update(of=batches)
)


def lock(connection: sa.Connection, batch_id: int) -> Row | None:
    return connection.execute(_LOCKED, {"batch_id": batch_id}).first()


_OVERDUE = (
    sa.select(batches.c.id, batches.c.device_id)
    .select_from(batches.join(runs).join(jobs))
    .where(batches.c.state == "leased", batches.c.lease_until < Now(), in_scope(None))
    .with_for_update(of=batches, skip_locked=True)
)


def expire_leases(connection: sa.Connection) -> Sequence[Row]:
    lost = connection.execute(_OVERDUE).all()
    if lost:
        _end_leases(connection, batches.c.id.in_([batch.id for batch in lost]), "lost")
    return lost


def recall_from_job(connection: sa.Connection, job_id: int) -> None:
    _end_leases(connection, batches.c.run_id.in_(sa.select(runs.c.id).where(runs.c.job_id == job_id)), "recalled")


def recall_from_device(connection: sa.Connection, device_id: int) -> None:
    _end_leases(connection, batches.c.device_id == device_id, "recalled")


def _end_leases(connection: sa.Connection, which: sa.ColumnElement[bool], ending: str) -> None:
    statement = batches.update().where(batches.c.state == "leased", which)
    connection.execute(statement.values(state="ended", ending=ending, ended_at=Now()))


def withdraw(connection: sa.Connection, batch_ids: Collection[int]) -> None:
    """Ends those of the batches that no device has claimed meanwhile."""
    statement = batches.update().where(batches.c.id.in_(batch_ids), batches.c.state == "queued")
    connection.execute(statement.values(state="ended", ending="recalled"))


def close_all(connection: sa.Connection, job_id: int) -> None:
    of_job = batches.c.run_id.in_(sa.select(runs.c.id).where(runs.c.job_id == job_id))
    statement = batches.update().where(batches.c.state.in_(OPEN_STATES), of_job)
    connection.execute(statement.values(state="closed", ending=sa.func.coalesce(batches.c.ending, "recalled")))


_OPEN = (
    sa.select(*(column for column in batches.c if column.name not in _ONLY_FOR_LEASES))
    .where(batches.c.state.in_(OPEN_STATES))
    .order_by(batches.c.id)
)


def open_batches(connection: sa.Connection) -> Sequence[Row]:
    return connection.execute(_OPEN).all()


def open_work(connection: sa.Connection, run_id: int) -> dict[int, list[Work]]:
    query = sa.select(batches.c.id, batches.c.work).where(batches.c.state.in_(OPEN_STATES), batches.c.run_id == run_id)
    return {row.id: work_of(row.work) for row in connection.execute(query)}


def count_open(connection: sa.Connection) -> Sequence[Row]:
    groups = batches.c.run_id, batches.c.state
    query = sa.select(*groups, sa.func.count().label("batches")).where(batches.c.state.in_(OPEN_STATES))
    return connection.execute(query.group_by(*groups)).all()


_IS_QUEUED = batches.c.state == "queued"
_LOADS = (
    sa.select(batches.c.run_id, sa.func.min(batches.c.id).filter(_IS_QUEUED).label("next_batch_id"))
    .add_columns(
        sa.func.count().filter(_IS_QUEUED).label("queued"), sa.func.count().filter(~_IS_QUEUED).label("leased")
    )
    .where(batches.c.state.in_(("queued", "leased")))
    .group_by(batches.c.run_id)
    .subquery()
)
_BACKLOG = (
    sa.select(_LOADS, runs.c.environment_id, environments.c.device_model, jobs.c.owner, jobs.c.priority)
    .add_columns(runs.c.tally["eta_seconds"].as_float().label("eta_seconds"))
    .select_from(runs.join(_LOADS, _LOADS.c.run_id == runs.c.id).join(jobs))
    .join(environments, environments.c.id == runs.c.environment_id)
    .where(_CLAIMABLE)
)
_backlog_within = cache(lambda only_job: _BACKLOG.where(in_scope(only_job)))


def backlog(connection: sa.Connection, only_job: int | None) -> Sequence[Row]:
    """Counts the queued and the leased batches of each run that has any and may be served."""
    return connection.execute(_backlog_within(only_job)).all()
