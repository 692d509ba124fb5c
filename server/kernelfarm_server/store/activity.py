"""What the farm has been doing lately."""

from collections.abc import Sequence

import sqlalchemy as sa

from kernelfarm_server.store.database import Row
from kernelfarm_server.store.jobs import DELETED
from kernelfarm_server.store.schema import environments, jobs, measurements, problems, runs, solutions, targets, winners
from kernelfarm_server.store.trust import TRUSTED, won_with
from kernelfarm_shared.protocol import Outcome
from kernelfarm_shared.views import MeasurementFilter

m = measurements.c


def latest_measurement_time(connection: sa.Connection) -> float | None:
    latest: float | None = connection.scalar(sa.select(sa.func.max(m.created_at)))
    return latest


def measurement_counts(connection: sa.Connection, start: float, step: float, steps: int) -> list[int]:
    """Counts the measurements in each step of time. A query for each is far quicker than grouping."""
    low = sa.bindparam("low", type_=sa.Double)
    query = sa.select(sa.func.count()).where(m.created_at >= low, m.created_at < low + step)
    return [connection.execute(query, {"low": start + number * step}).scalar_one() for number in range(steps)]


def latest_measurements(connection: sa.Connection, wanted: MeasurementFilter) -> Sequence[Row]:
    """Lists measurements by job and outcome, with the keys that lead to each one's kernel."""
    columns = m.id, m.job_id, m.target_id, m.solution_id, m.problem_id, m.size, m.purpose, m.outcome, m.detail
    query = sa.select(*columns, m.time_ns, m.device_id, m.created_at).where(m.job_id.not_in(DELETED))
    if wanted.job is not None:
        query = query.where(m.job_id == wanted.job)
    if wanted.outcome is not None:
        query = query.where(m.outcome == wanted.outcome)
    if wanted.before is not None:
        query = query.where(m.id < wanted.before)
    found = query.order_by(m.id.desc()).limit(wanted.limit).subquery()
    named = sa.select(found, problems.c.name.label("problem_type"), solutions.c.definition.label("solution"))
    named = named.add_columns(problems.c.kind).join_from(found, problems, problems.c.id == found.c.problem_id)
    named = named.join(solutions, solutions.c.id == found.c.solution_id)
    return connection.execute(named.order_by(found.c.id.desc())).all()


def latest_failures(connection: sa.Connection, count: int) -> list[Row]:
    failures = set(Outcome) - {Outcome.OK, Outcome.SKIPPED, Outcome.REJECTED}
    filters = (MeasurementFilter(outcome=outcome, limit=count) for outcome in failures)
    rows = [row for wanted in filters for row in latest_measurements(connection, wanted)]
    return sorted(rows, key=lambda row: -row.id)[:count]


def finished_tallies(connection: sa.Connection, environment_id: str, count: int) -> Sequence[Row]:
    query = sa.select(runs.c.tally).where(runs.c.environment_id == environment_id, runs.c.state == "done")
    return connection.execute(query.order_by(runs.c.id.desc()).limit(count)).all()


def latest_winners(connection: sa.Connection, environment_id: str, count: int) -> Sequence[Row]:
    query = sa.select(winners.c.size, winners.c.time_ns, targets.c.operations, targets.c.settings, problems)
    query = query.join_from(winners, targets).join(measurements, won_with()).where(TRUSTED)
    query = query.join(problems, problems.c.id == winners.c.problem_id).where(
        winners.c.environment_id == environment_id
    )
    return connection.execute(query.order_by(winners.c.id.desc()).limit(count)).all()


def runs_with_winners(connection: sa.Connection, count: int) -> Sequence[Row]:
    query = sa.select(runs.c.job_id, jobs.c.name, environments.c.name.label("environment"))
    query = query.join_from(runs, jobs).join(environments, environments.c.id == runs.c.environment_id)
    query = query.where(runs.c.tally["sizes_won"].as_integer() > 0)
    return connection.execute(query.order_by(runs.c.id.desc()).limit(count)).all()
