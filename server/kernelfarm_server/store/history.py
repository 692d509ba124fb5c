"""Earlier experiments that a search can learn from."""

from collections.abc import Sequence

import sqlalchemy as sa

from kernelfarm_server.store.database import Row
from kernelfarm_server.store.schema import candidates, measurements, runs, sweeps, targets
from kernelfarm_server.store.trust import FAULTY
from kernelfarm_shared.canonical import Json


def similar_experiments(connection: sa.Connection, axis_names_digest: str, run_id: int, count: int) -> Sequence[Row]:
    """Lists the latest targets that other runs searched with the same parameters."""
    query = sa.select(sweeps.c.id.label("sweep_id"), targets.c.id.label("target_id"), targets.c.experiment)
    query = query.add_columns(targets.c.problem_id, targets.c.size, runs.c.environment_id).join_from(sweeps, runs)
    query = query.join(targets, sa.and_(targets.c.run_id == runs.c.id, targets.c.problem_id == sweeps.c.problem_id))
    query = query.where(
        sweeps.c.axis_names_digest == axis_names_digest, runs.c.id != run_id, targets.c.best_score_ns.is_not(None)
    )
    return connection.execute(query.order_by(sweeps.c.id.desc(), targets.c.id).limit(count)).all()


def axes_of(connection: sa.Connection, sweep_id: int) -> list[Json]:
    return list(connection.execute(sa.select(sweeps.c.axes).where(sweeps.c.id == sweep_id)).scalar_one())


def timed_points(connection: sa.Connection, sweep_id: int, target_id: int, count: int) -> Sequence[Row]:
    query = sa.select(candidates.c.point, measurements.c.score_ns).join_from(
        measurements, candidates, candidates.c.solution_id == measurements.c.solution_id
    )
    query = query.where(
        candidates.c.sweep_id == sweep_id,
        measurements.c.target_id == target_id,
        measurements.c.purpose == "screen",
        measurements.c.score_ns.is_not(None),
        ~FAULTY,
    )
    return connection.execute(query.order_by(measurements.c.score_ns, candidates.c.id).limit(count)).all()
