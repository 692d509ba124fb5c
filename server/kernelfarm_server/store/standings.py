"""Where the farm stands on each size, across jobs."""

from collections.abc import Sequence

import sqlalchemy as sa

from kernelfarm_server.store import jobs
from kernelfarm_server.store.conditions import SETTINGS
from kernelfarm_server.store.database import Row
from kernelfarm_server.store.schema import environments, measurements, problems, targets, winners
from kernelfarm_server.store.trust import DOUBT, won_with
from kernelfarm_shared.views import ProjectFilter


def newest_winners(connection: sa.Connection, wanted: ProjectFilter) -> Sequence[Row]:
    """Lists the newest winner of every experiment, timing method and `doubt`, which is None if it is trusted."""
    judged = sa.select(winners.c.id, winners.c.timing_method, targets.c.experiment, DOUBT.label("doubt"))
    judged = judged.join_from(winners, targets).join(measurements, won_with())
    every = judged.where(*jobs.filed_as(winners.c.job_id, wanted)).subquery()
    latest = sa.select(sa.func.max(every.c.id).label("id"), every.c.doubt)
    newest = latest.group_by(every.c.experiment, every.c.timing_method, every.c.doubt).subquery()
    query = sa.select(winners, SETTINGS, targets.c.operations, problems.c.kind, problems.c.name.label("problem_type"))
    query = query.add_columns(environments.c.name.label("environment"), newest.c.doubt)
    query = query.join_from(newest, winners, winners.c.id == newest.c.id).join(targets)
    query = query.join(problems, problems.c.id == winners.c.problem_id)
    query = query.join(environments, environments.c.id == winners.c.environment_id)
    return connection.execute(query.order_by(winners.c.id.desc())).all()
