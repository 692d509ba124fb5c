"""Winners, and the kernels that they ship."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from kernelfarm_server.store.conditions import SETTINGS
from kernelfarm_server.store.database import Row, insert_new
from kernelfarm_server.store.schema import (
    devices,
    environments,
    kernels,
    measurements,
    problems,
    runs,
    solutions,
    targets,
    winners,
)
from kernelfarm_shared.kernel import Kernel
from kernelfarm_shared.spaces import TIMING_METHOD, SizeKey

_DESCRIBED = (
    targets.c.id,
    targets.c.problem_id,
    targets.c.size,
    runs.c.job_id,
    runs.c.environment_id,
    problems.c.kind,
    problems.c.name,
    problems.c.definition,
    solutions.c.definition.label("solution"),
)
_EXPORTED = (
    sa.select(*_DESCRIBED, winners.c.id.is_not(None).label("raced"), targets.c.best_kernel_hash, targets.c.best_time_ns)
    .add_columns(SETTINGS, winners.c.high_ns, winners.c.baseline, winners.c.baseline_ns, winners.c.first_choice_ns)
    .add_columns(environments.c.name.label("environment"))
    .add_columns(sa.func.coalesce(winners.c.timing_method, TIMING_METHOD).label("timing_method"))
    .add_columns((winners.c.created_at <= devices.c.distrusted_until).label("distrusted"))
    .select_from(targets.join(runs).join(environments).join(problems))
    .join(solutions, solutions.c.id == targets.c.best_solution_id)
    .outerjoin(winners, winners.c.target_id == targets.c.id)
    .outerjoin(devices, devices.c.id == winners.c.device_id)
    .order_by(runs.c.job_id, targets.c.id)
)


def add(connection: sa.Connection, sources: Mapping[str, Kernel], rows: Sequence[Mapping[str, Any]]) -> None:
    stored = [{"hash": key, "definition": sources[key].model_dump(mode="json")} for key in sorted(sources)]
    insert_new(connection, kernels, stored)
    insert_new(connection, winners, rows)


def latest(
    connection: sa.Connection, environment_id: str, problem_id: str, size: SizeKey, experiment: str | None = None
) -> Row | None:
    query = sa.select(winners).filter_by(environment_id=environment_id, problem_id=problem_id, size=size)
    if experiment is not None:
        query = query.join(targets).where(targets.c.experiment == experiment)
    return connection.execute(query.order_by(winners.c.id.desc()).limit(1)).first()


def finalists_of_job(connection: sa.Connection, job_id: int, device_model: str) -> Sequence[Row]:
    query = sa.select(winners.c.problem_id, winners.c.size, winners.c.solution_id, targets.c.entrants)
    query = query.join_from(winners, targets).join(environments, environments.c.id == winners.c.environment_id)
    query = query.where(winners.c.job_id == job_id, environments.c.device_model == device_model)
    return connection.execute(query.order_by(winners.c.id)).all()


def solutions_of_run(connection: sa.Connection, run_id: int) -> dict[str, Any]:
    """Returns the run's winning solutions, by the name of their problem type."""
    query = sa.select(problems.c.name, solutions.c.definition).select_from(winners).join(targets).join(solutions)
    query = query.join(problems, problems.c.id == winners.c.problem_id).where(targets.c.run_id == run_id)
    return {row.name: row.definition for row in connection.execute(query)}


def to_export(connection: sa.Connection, job_ids: Collection[int]) -> Sequence[Row]:
    """Lists the fastest kernel of every target that has one. It is the winner if `raced` is true."""
    return connection.execute(_EXPORTED.where(runs.c.job_id.in_(job_ids), targets.c.state != "qualifier")).all()


def newest(connection: sa.Connection, kind: str) -> Sequence[Row]:
    """Lists the latest winner of every size in every environment, as `to_export` gives it."""
    each = winners.alias()
    latest_ids = sa.select(sa.func.max(each.c.id)).group_by(each.c.environment_id, each.c.problem_id, each.c.size)
    return connection.execute(_EXPORTED.where(winners.c.id.in_(latest_ids), problems.c.kind == kind)).all()


def times_of_winning_kernels(connection: sa.Connection, target_id: int) -> Sequence[Row]:
    """Lists this target's measurements of kernels that have won anywhere, screens before races."""
    m = measurements.c
    query = sa.select(m.kernel_hash, m.purpose, m.outcome, m.time_ns, m.score_ns).where(m.target_id == target_id)
    query = query.where(sa.exists().where(kernels.c.hash == m.kernel_hash))
    return connection.execute(query.order_by(m.purpose.desc(), m.id)).all()


def finishers(connection: sa.Connection, target_id: int) -> Sequence[Row]:
    """Lists the kernels that passed the target's race, the fastest first."""
    m = measurements.c
    query = sa.select(m.kernel_hash, m.time_ns, m.standing, solutions.c.definition.label("solution"))
    query = query.join_from(measurements, solutions, solutions.c.id == m.solution_id)
    query = query.where(m.target_id == target_id, m.purpose == "race", m.outcome == "ok")
    return connection.execute(query.order_by(m.time_ns, m.kernel_hash)).all()


def stored_kernel(connection: sa.Connection, kernel_hash: str) -> Kernel | None:
    definition = connection.scalar(sa.select(kernels.c.definition).where(kernels.c.hash == kernel_hash))
    return None if definition is None else Kernel.model_validate(definition)
