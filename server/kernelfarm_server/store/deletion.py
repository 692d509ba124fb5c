"""Deletes jobs and raw samples.

A deleted job keeps emptied rows of itself, its runs, targets and batches, so that none of their ids is given again. It
also keeps the measurements that something else rests on. Their times are void, so that no job or export uses them.
"""

from collections.abc import Collection, Sequence

import sqlalchemy as sa

from kernelfarm_server.store import jobs
from kernelfarm_server.store import schema as tables
from kernelfarm_server.store.database import Now, Row
from kernelfarm_server.store.distrust import MAY_BE_EXPORTED
from kernelfarm_server.store.runs import Tally
from kernelfarm_server.store.schema import batches, candidates, measurements, runs, sweeps, targets, winners
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.jobs import JobState
from kernelfarm_shared.protocol import Outcome

Clause = sa.ColumnElement[bool]

m, job, _copy = measurements.c, tables.jobs.c, measurements.alias("copy")

_COPIES = sa.exists().where(_copy.c.reused_from == m.uuid).correlate(measurements)
# Only an original has samples and a build log, which the jobs that reused it show.
_REUSED = _COPIES.where(_copy.c.job_id.not_in(jobs.DELETED))
# These keep a kernel that was wrong, or that killed its workers, out of later jobs. It may not fail every time.
_CONDEMNS = m.reused_from.is_(None) & (
    (m.outcome == Outcome.WRONG_RESULT) | ((m.outcome == Outcome.CRASH) & m.device_id.is_(None))
)
_BEST_OF_UNDECIDED = (
    sa.exists()
    .where(targets.c.id == m.target_id, targets.c.best_solution_id == m.solution_id)
    .where(targets.c.state.in_(("screening", "racing")))
    .correlate(measurements)
)
# An export's folder is checked against what the job may have put into it.
_EVIDENCE = _CONDEMNS | MAY_BE_EXPORTED | _BEST_OF_UNDECIDED
_SAMPLE_BYTES = sa.func.length(sa.cast(m.samples_ns, sa.Text)) - len("[]")


def _count(connection: sa.Connection, *clauses: Clause) -> int:
    return connection.execute(sa.select(sa.func.count()).where(*clauses)).scalar_one()


def measurement_count(connection: sa.Connection, job_id: int) -> int:
    return _count(connection, m.job_id == job_id)


def reused_count(connection: sa.Connection, job_id: int) -> int:
    return _count(connection, m.job_id == job_id, _REUSED)


def needless_count(connection: sa.Connection, job_ids: Collection[int] | sa.Select[int]) -> int:
    """Counts the measurements of these jobs that nothing else rests on."""
    return _count(connection, m.job_id.in_(job_ids), ~_EVIDENCE, ~_REUSED)


def winner_count(connection: sa.Connection, job_id: int) -> int:
    return _count(connection, winners.c.job_id == job_id)


def device_measurement_count(connection: sa.Connection, device_id: int) -> int:
    return _count(connection, m.device_id == device_id, m.job_id.not_in(jobs.DELETED))


def empty_job(connection: sa.Connection, job_id: int) -> None:
    """Marks a job as deleted, and removes all but its measurements, which may be too many for one transaction."""
    own_runs = sa.select(runs.c.id).where(runs.c.job_id == job_id)
    own_sweeps = sa.select(sweeps.c.id).where(sweeps.c.run_id.in_(own_runs))
    jobs.update(connection, job_id, name="", submission={}, options={}, idempotency_key=None, failure=None)
    ended = {"state": JobState.CANCELLED, "finished_at": sa.func.coalesce(job.finished_at, Now())}
    jobs.update(connection, job_id, deleted_at=Now(), scheduler_epoch=job.scheduler_epoch + 1, **ended)
    for table in (winners, tables.job_labels, tables.job_data):
        connection.execute(table.delete().filter_by(job_id=job_id))
    connection.execute(candidates.delete().where(candidates.c.sweep_id.in_(own_sweeps)))
    no_tally = Tally().model_dump(mode="json")
    connection.execute(runs.update().filter_by(job_id=job_id).values(state="cancelled", failure=None, tally=no_tally))
    # No search learns from a target that has no score.
    no_results: Json = {"entrants": [], "outsiders": [], "best_time_ns": None, "best_score_ns": None}
    connection.execute(targets.update().where(targets.c.run_id.in_(own_runs)).values(no_results))
    no_work: Json = {"state": "closed", "ending": "recalled", "work": [], "context": None}
    connection.execute(batches.update().where(batches.c.run_id.in_(own_runs)).values(no_work))


def end_of_next_piece(connection: sa.Connection, job_id: int, after: int, count: int) -> int | None:
    """Returns the id at which the job's next `count` measurements end, if it has any left."""
    piece = sa.select(m.id).where(m.job_id == job_id, m.id > after).order_by(m.id).limit(count).subquery()
    last: int | None = connection.scalar(sa.select(sa.func.max(piece.c.id)))
    return last


def piece(job_id: int, after: int, last: int) -> Clause:
    return (m.job_id == job_id) & (m.id > after) & (m.id <= last)


def remove_needless(connection: sa.Connection, among: Clause) -> None:
    """Removes a deleted job's measurements, but for those that something else rests on."""
    connection.execute(measurements.delete().where(among, ~_EVIDENCE, ~_REUSED))
    has_details = (_SAMPLE_BYTES > 0) | (m.build_log != "")
    connection.execute(measurements.update().where(among, has_details, ~_REUSED).values(samples_ns=[], build_log=""))
    connection.execute(measurements.update().where(among, ~m.void, ~_CONDEMNS).values(void=True))


def deleted_jobs(connection: sa.Connection) -> Sequence[int]:
    return connection.scalars(jobs.DELETED).all()


def jobs_to_prune(connection: sa.Connection, ended_before: float) -> Sequence[int]:
    query = sa.select(job.id).where(job.finished_at < ended_before, ~job.samples_pruned)
    return connection.scalars(query.order_by(job.id)).all()


class Samples:
    """Raw samples, which go unless a release or a newer job rests on them."""

    def __init__(self, released_jobs: Collection[int], ended_before: float) -> None:
        # The numbers are written into the statement, as there may be more than it can have parameters.
        released = sa.bindparam("released", sorted(released_jobs), sa.BigInteger, expanding=True, literal_execute=True)
        of_released_job = m.job_id.in_(released) | _COPIES.where(_copy.c.job_id.in_(released))
        self._unreleased = (_SAMPLE_BYTES > 0) & ~((m.purpose == "race") & of_released_job)
        is_newer = job.deleted_at.is_(None) & (job.finished_at.is_(None) | (job.finished_at >= ended_before))
        self._prunable = self._unreleased & ~_COPIES.where(job.id == _copy.c.job_id, is_newer)

    def prunable(self, connection: sa.Connection, job_id: int) -> Row:
        totals = sa.func.count().label("measurements"), sa.func.coalesce(sa.func.sum(_SAMPLE_BYTES), 0).label("bytes")
        return connection.execute(sa.select(*totals).where(m.job_id == job_id, self._prunable)).one()

    def remove(self, connection: sa.Connection, among: Clause) -> None:
        connection.execute(measurements.update().where(among, self._prunable).values(samples_ns=[]))

    def any_wait(self, connection: sa.Connection, job_id: int) -> bool:
        """Says whether a later pruning may find more of the job's to remove."""
        return _count(connection, m.job_id == job_id, self._unreleased) > 0
