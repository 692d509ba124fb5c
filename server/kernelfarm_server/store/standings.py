"""Where the farm stands on each size, across jobs."""

from collections.abc import Sequence

import sqlalchemy as sa

from kernelfarm_server.store import jobs
from kernelfarm_server.store.conditions import SETTINGS
from kernelfarm_server.store.database import Row
from kernelfarm_server.store.schema import environments, measurements, problems, targets, winners
from kernelfarm_server.store.trust import TRUSTED, won_with
from kernelfarm_shared.views import ProjectFilter


def newest_trusted_winners(connection: sa.Connection, wanted: ProjectFilter) -> Sequence[Row]:
    """Lists the newest trusted winner of every experiment and timing method, the newest first."""
    newest = sa.select(sa.func.max(winners.c.id)).join_from(winners, targets).join(measurements, won_with())
    newest = newest.where(TRUSTED, *jobs.filed_as(winners.c.job_id, wanted))
    newest = newest.group_by(targets.c.experiment, winners.c.timing_method)
    query = sa.select(winners, SETTINGS, targets.c.operations, problems.c.kind, problems.c.name.label("problem_type"))
    query = query.add_columns(environments.c.name.label("environment")).join_from(winners, targets)
    query = query.join(problems, problems.c.id == winners.c.problem_id)
    query = query.join(environments, environments.c.id == winners.c.environment_id)
    return connection.execute(query.where(winners.c.id.in_(newest.correlate(None))).order_by(winners.c.id.desc())).all()
