"""What one job has measured, by size, by kernel and over time."""

from collections.abc import Collection, Sequence

import sqlalchemy as sa

from kernelfarm_server.store.database import Row
from kernelfarm_server.store.schema import (
    candidates,
    environments,
    measurements,
    problems,
    runs,
    solutions,
    sweeps,
    targets,
    winners,
)
from kernelfarm_shared.protocol import Outcome

m, t = measurements.c, targets.c


def targets_of_job(connection: sa.Connection, job_id: int) -> Sequence[Row]:
    """Lists a job's targets, without the sizes that only qualifiers use, which get no winner."""
    query = sa.select(t.id, t.run_id, t.problem_id, t.size, t.operations, t.state, t.entrants, t.experiment)
    query = query.add_columns(t.best_solution_id, t.best_time_ns, problems.c.kind)
    query = query.add_columns(problems.c.name.label("problem_type"), environments.c.name.label("environment"))
    query = query.select_from(targets.join(runs).join(environments).join(problems))
    return connection.execute(query.where(runs.c.job_id == job_id, t.state != "qualifier").order_by(t.id)).all()


def kernel_counts(connection: sa.Connection, job_id: int) -> dict[str, int]:
    """Counts the kernels that the search has drawn, by environment."""
    query = sa.select(environments.c.name, sa.func.count().label("kernels"))
    query = query.select_from(candidates.join(sweeps).join(runs).join(environments)).where(runs.c.job_id == job_id)
    return {row.name: row.kernels for row in connection.execute(query.group_by(environments.c.name))}


def screen_times(connection: sa.Connection, target_id: int, most: int | None = None) -> Sequence[Row]:
    """Lists a target's successful screens in the order in which they arrived."""
    query = sa.select(m.created_at, m.time_ns, m.solution_id)
    query = query.where(m.target_id == target_id, m.outcome == Outcome.OK, m.purpose == "screen", ~m.void)
    return connection.execute(query.order_by(m.created_at).limit(most)).all()


def scores(connection: sa.Connection, target_id: int) -> Sequence[Row]:
    """Lists each kernel's score on a target, or its race time if none was screened.

    A failure has no score, so a kernel that failed its race has two rows, one of them without.
    """
    query = sa.select(m.solution_id, m.score_ns).where(
        m.target_id == target_id, ~m.void, sa.or_(m.purpose == "screen", m.outcome != Outcome.OK)
    )
    rows = connection.execute(query).all()
    if any(score for _, score in rows):
        return rows
    return connection.execute(sa.select(m.solution_id, m.time_ns).where(m.target_id == target_id, ~m.void)).all()


def race_standings(connection: sa.Connection, target_id: int) -> dict[str, Row]:
    """Returns the standing of each kernel that finished the target's race."""
    query = sa.select(m.solution_id, m.standing)
    query = query.where(m.target_id == target_id, m.outcome == Outcome.OK, m.purpose == "race", ~m.void)
    return {row.solution_id: row for row in connection.execute(query)}


def of_kernel(connection: sa.Connection, target_id: int, solution_id: str) -> Sequence[Row]:
    query = sa.select(measurements).where(m.target_id == target_id, m.solution_id == solution_id)
    return connection.execute(query.order_by(m.purpose.desc(), m.id)).all()


def original_of(connection: sa.Connection, reused: Row, experiment: str) -> Row | None:
    alike = sa.select(t.id).where(t.experiment == experiment)
    query = sa.select(m.samples_ns, m.build_log).where(
        m.target_id.in_(alike), m.solution_id == reused.solution_id, m.uuid == reused.reused_from
    )
    return connection.execute(query).first()


def table_rows(connection: sa.Connection, target_id: int) -> Sequence[Row]:
    query = sa.select(m.solution_id, m.purpose, m.outcome, m.detail, m.time_ns, m.score_ns, m.device_id)
    query = query.add_columns(solutions.c.definition).join_from(
        measurements, solutions, solutions.c.id == m.solution_id
    )
    return connection.execute(query.where(m.target_id == target_id, ~m.void).order_by(m.id)).all()


def winning_kernels(connection: sa.Connection, winner_ids: Collection[int]) -> dict[int, Row]:
    query = sa.select(winners.c.id, winners.c.target_id, winners.c.solution_id).where(winners.c.id.in_(winner_ids))
    return {row.id: row for row in connection.execute(query)}


def parameter_names(connection: sa.Connection, target_ids: Collection[int]) -> set[str]:
    used = sa.select(m.solution_id).where(m.target_id.in_(_literals(target_ids)))
    return {
        name
        for each in connection.scalars(sa.select(solutions.c.definition).where(solutions.c.id.in_(used)))
        for name in each
    }


def _literals(numbers: Collection[int]) -> sa.BindParameter[list[int]]:
    """Writes numbers into the statement itself, as a job may have more sizes than a statement has parameters."""
    return sa.bindparam("numbers", list(numbers), expanding=True, literal_execute=True)
