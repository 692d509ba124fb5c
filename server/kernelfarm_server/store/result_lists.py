"""What the lists of winners and measurements are sorted by, and whose results they show."""

from typing import Any

import sqlalchemy as sa

from kernelfarm_server.store import jobs
from kernelfarm_server.store.paging import Query, SortKeys, page_query
from kernelfarm_server.store.schema import measurements, targets, winners
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.spaces import is_noise
from kernelfarm_shared.views import MeasurementFilter, WinnerFilter


def _per_ns(amount: sa.ColumnElement[Any], table: sa.Table) -> sa.ColumnElement[Any]:
    return sa.cast(amount, sa.Double) / sa.cast(sa.func.nullif(table.c.time_ns, 0), sa.Double)


def _sort_keys(table: sa.Table) -> dict[str, sa.ColumnElement[Any]]:
    operations = sa.select(targets.c.operations).where(targets.c.id == table.c.target_id).correlate(table)
    return {"time": table.c.time_ns, "gflops": _per_ns(operations.scalar_subquery(), table)}


w = winners.c
# As in `results.speedup_of`, a race that gives no verdict has no speedup. `is_noise` takes columns as it does numbers.
_NOISY = (w.timing_method > 1) & is_noise(w.low_ns, w.high_ns)  # type: ignore[arg-type]
_SPEEDUP = sa.case((w.tuned & ~_NOISY, _per_ns(w.baseline_ns, winners)))
_WINNER_KEYS: SortKeys = _sort_keys(winners) | {"speedup": _SPEEDUP}
_MEASUREMENT_KEYS: SortKeys = _sort_keys(measurements)


def page_of_winners(query: Query, wanted: WinnerFilter) -> sa.Subquery:
    return page_query(query.where(*jobs.filed_as(winners.c.job_id, wanted)), winners, wanted, _WINNER_KEYS).subquery()


def page_of_measurements(query: Query, wanted: MeasurementFilter) -> sa.Subquery:
    if wanted.job is None and (wanted.sort or "").removeprefix("-") in _MEASUREMENT_KEYS:
        raise InputError("measurements are sorted by time or GFLOPS only within a job. Name the job")
    query = query.where(measurements.c.job_id.not_in(jobs.DELETED), *jobs.filed_as(measurements.c.job_id, wanted))
    return page_query(query, measurements, wanted, _MEASUREMENT_KEYS).subquery()
