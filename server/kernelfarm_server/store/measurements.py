"""Measurements as workers write them and the scheduler reads them."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any
from uuid import uuid4

import sqlalchemy as sa

from kernelfarm_server.store.database import Row, insert_many
from kernelfarm_server.store.schema import batches, measurements, solutions, targets
from kernelfarm_server.store.trust import DOUBT, FAULTY, TRUSTED
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.protocol import Outcome
from kernelfarm_shared.spaces import TIMING_METHOD

m = measurements.c

_BRIEF = sa.select(*(column for column in m if column.name not in ("samples_ns", "build_log"))).where(~m.void)
_VERDICT = sa.select(
    m.task, m.target_id, m.solution_id, m.purpose, m.outcome, m.kernel_hash, m.time_ns, m.score_ns
).where(m.batch_id == sa.bindparam("batch_id"), m.report > sa.bindparam("after"), m.report <= sa.bindparam("through"))
_CURRENT = m.timing_method == TIMING_METHOD
_IS_READ = m.batch_id.is_(None) | (m.report <= batches.c.reports_read)
_BLANK = dict.fromkeys(column.name for column in m if column.nullable) | {
    "kernel_hash": "",
    "detail": "",
    "samples_ns": (),
    "build_log": "",
    "timing_method": TIMING_METHOD,
    "void": False,
}
_REUSED_COLUMNS = (
    *("solution_id", "device_id", "kernel_hash", "outcome", "detail"),
    *("time_ns", "yardstick_ns", "score_ns", "clock_mhz", "standing"),
)


def new_row(**values: Any) -> Json:
    return _BLANK | {"uuid": uuid4()} | values


def reused_values(original: Row) -> Json:
    values = {name: getattr(original, name) for name in _REUSED_COLUMNS}
    return values | {"reused_from": original.reused_from or original.uuid}


def add(connection: sa.Connection, rows: Sequence[Mapping[str, Any]]) -> None:
    insert_many(connection, measurements, rows)


def reported(connection: sa.Connection, batch_id: int, after: int, through: int) -> list[Json]:
    result = connection.execute(_VERDICT, {"batch_id": batch_id, "after": after, "through": through})
    names = list(result.keys())
    return [dict(zip(names, row, strict=True)) for row in result.all()]


_POSITIONS = sa.select(m.task, m.position).where(m.batch_id == sa.bindparam("batch_id"), m.task >= sa.bindparam("task"))


def measured_positions(connection: sa.Connection, batch_id: int, from_task: int = 0) -> set[tuple[int, int]]:
    rows = connection.execute(_POSITIONS, {"batch_id": batch_id, "task": from_task}).all()
    return {(task, position) for task, position in rows}


_OTHERS = sa.select(targets.c.id, targets.c.experiment).where(
    targets.c.experiment.in_(sa.bindparam("experiments", expanding=True)), targets.c.run_id != sa.bindparam("run_id")
)


def reusable(
    connection: sa.Connection, run_id: int, experiments: Collection[str], solution_ids: Collection[str]
) -> dict[tuple[str, str], Row]:
    """Returns other runs' latest verdicts, by experiment and solution. A failed race overrules a screen."""
    others = {"experiments": list(experiments), "run_id": run_id}
    experiment_of = {row.id: row.experiment for row in connection.execute(_OTHERS, others).all()}
    if not experiment_of:
        return {}
    query = _BRIEF.where(
        m.target_id.in_(_OTHERS.with_only_columns(targets.c.id)),
        m.solution_id.in_(solution_ids),
        m.reused_from.is_(None),
        sa.or_(m.purpose == "screen", m.outcome != Outcome.OK),
        # Other failures may be down to one host at one moment. The server's own `crash` has had three.
        sa.or_(m.outcome.in_((Outcome.OK, Outcome.WRONG_RESULT)), (m.outcome == Outcome.CRASH) & m.device_id.is_(None)),
        TRUSTED,
        _CURRENT,
    )
    rows = sorted(connection.execute(query, others).all(), key=lambda row: row.id)
    return {(experiment_of[row.target_id], row.solution_id): row for row in rows if row.target_id in experiment_of}


_TARGET = m.target_id == sa.bindparam("target")
_RACED = sa.select(m.solution_id).where(_TARGET, m.purpose == "race", ~m.void).correlate(None)
_UNRACED = sa.select(m.solution_id, m.time_ns, m.score_ns).where(
    _TARGET, m.score_ns.is_not(None), m.solution_id.not_in(_RACED), TRUSTED
)
# These run for every size, and building a statement costs more than running it.
_BY_SCORE = _UNRACED.order_by(m.score_ns, m.solution_id).limit(sa.bindparam("count"))
_BY_TIME = _UNRACED.order_by(m.time_ns, m.solution_id).limit(sa.bindparam("count"))
_OF_SOLUTIONS = _BRIEF.add_columns(DOUBT.label("doubt")).where(
    _TARGET, m.solution_id.in_(sa.bindparam("solutions", expanding=True))
)
_TRUSTED_RACE = _BRIEF.where(_TARGET, m.purpose == "race", TRUSTED, _CURRENT)


def fastest_unraced(connection: sa.Connection, target_id: int, count: int, *, scaled: bool) -> Sequence[Row]:
    """Lists the target's fastest trusted screens of kernels that have not raced on it."""
    return connection.execute(_BY_SCORE if scaled else _BY_TIME, {"target": target_id, "count": count}).all()


def of_solutions(connection: sa.Connection, target_id: int, solution_ids: Collection[str]) -> Sequence[Row]:
    return connection.execute(_OF_SOLUTIONS, {"target": target_id, "solutions": list(solution_ids)}).all()


def of_target(connection: sa.Connection, target_id: int) -> Sequence[Row]:
    """Lists the target's measurements that the scheduler has read."""
    query = _BRIEF.outerjoin_from(measurements, batches, batches.c.id == m.batch_id)
    return connection.execute(query.where(m.target_id == target_id, _IS_READ)).all()


def to_make_again(connection: sa.Connection, run_id: int) -> Sequence[Row]:
    """Lists a run's faulty measurements, and the parts of its undecided races that an older method timed."""
    query = sa.select(m.id, m.target_id, m.solution_id, m.purpose, m.score_ns, _IS_READ.label("is_read"))
    query = query.join_from(targets, measurements, targets.c.id == m.target_id)
    query = query.outerjoin(batches, batches.c.id == m.batch_id)
    outdated = (m.purpose == "race") & ~_CURRENT & (targets.c.state == "racing")
    return connection.execute(query.where(targets.c.run_id == run_id, ~m.void, FAULTY | outdated)).all()


def void(connection: sa.Connection, ids: Collection[int]) -> None:
    statement = measurements.update().where(m.id == sa.bindparam("row_id")).values(void=True)
    connection.execute(statement, [{"row_id": each} for each in ids])


def trusted_race(connection: sa.Connection, target_id: int) -> Sequence[Row]:
    return connection.execute(_TRUSTED_RACE, {"target": target_id}).all()


def scores(connection: sa.Connection, target_id: int) -> Iterable[Row]:
    query = sa.select(m.solution_id, m.score_ns).where(m.target_id == target_id, m.purpose == "screen", ~m.void)
    return sorted(connection.execute(query), key=lambda row: row.solution_id)


def timings(connection: sa.Connection, target_id: int) -> list[tuple[Json, float]]:
    """Returns the time of every trusted solution that passed on the target. A race overrules a screen."""
    query = sa.select(m.solution_id, m.outcome, sa.func.coalesce(m.score_ns, m.time_ns).label("time"), solutions)
    query = query.add_columns(DOUBT.label("doubt")).join_from(measurements, solutions, solutions.c.id == m.solution_id)
    query = query.where(m.target_id == target_id, ~m.void)
    latest = {row.solution_id: row for row in connection.execute(query.order_by(m.purpose.desc(), m.id))}
    passed = (row for _, row in sorted(latest.items()) if row.outcome == Outcome.OK and row.doubt is None)
    return [(row.definition, row.time) for row in passed]


def a_failure(connection: sa.Connection, target_id: int) -> Row | None:
    query = sa.select(m.outcome, m.detail).where(m.target_id == target_id, m.outcome != Outcome.OK, ~m.void)
    return connection.execute(query.order_by(m.outcome == Outcome.SKIPPED, m.solution_id).limit(1)).first()
