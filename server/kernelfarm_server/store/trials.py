"""Every configuration that was measured on a size, for the exports that list them."""

import sqlalchemy as sa

from kernelfarm_server.store.database import Row
from kernelfarm_server.store.schema import measurements, solutions, targets
from kernelfarm_server.store.trust import DOUBT, FAULTY
from kernelfarm_shared.protocol import Outcome
from kernelfarm_shared.spaces import Trial, as_if_raced

m = measurements.c


def of_target(connection: sa.Connection, target_id: int, winners_hash: str) -> list[Trial]:
    """A race overrules a screen, and the other screens are scaled to it. A result that is not trusted is left out."""
    query = sa.select(
        *(m.solution_id, m.outcome, m.kernel_hash, m.samples_ns, m.reused_from, m.created_at, solutions.c.definition),
        *(m.time_ns, m.purpose),
        sa.func.coalesce(m.score_ns, m.time_ns).label("time"),
        DOUBT.label("doubt"),
    ).join_from(measurements, solutions, solutions.c.id == m.solution_id)
    query = query.where(m.target_id == target_id, ~m.void, ~FAULTY).order_by(m.purpose.desc(), m.id)
    rows = connection.execute(query).all()
    latest = {row.solution_id: row for row in rows}.values()
    won = {row.purpose: row.time for row in rows if row.kernel_hash == winners_hash}

    def time_of(row: Row) -> float:
        is_outranked = row.purpose == "screen" and won.get("race")
        return as_if_raced(row.time, won.get("screen"), won["race"]) if is_outranked else float(row.time)

    reuses = any(row.reused_from for row in latest)
    originals = {row.uuid: row.samples_ns for row in connection.execute(_originals(target_id))} if reuses else {}
    return [
        Trial(
            solution=row.definition,
            kernel_hash=row.kernel_hash,
            outcome=row.outcome,
            time_ns=time_of(row) if row.outcome == Outcome.OK else None,
            # Once the samples are pruned, the time stands for them.
            samples_ns=originals.get(row.reused_from, row.samples_ns) or ([row.time_ns] if row.time_ns else []),
            measured_at=row.created_at,
        )
        for row in latest
        if row.outcome != Outcome.OK or row.doubt is None
    ]


def _originals(target_id: int) -> sa.Select[tuple[object, list[int]]]:
    """Selects the samples of the measurements that a target reuses."""
    own, original = targets.alias(), measurements.alias()
    experiment = sa.select(own.c.experiment).where(own.c.id == target_id).scalar_subquery()
    return sa.select(original.c.uuid, original.c.samples_ns).where(
        original.c.target_id.in_(sa.select(targets.c.id).where(targets.c.experiment == experiment)),
        original.c.uuid.in_(sa.select(m.reused_from).where(m.target_id == target_id)),
    )
