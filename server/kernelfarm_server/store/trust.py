"""The one place that decides whether a result is trusted."""

from typing import Any

import sqlalchemy as sa

from kernelfarm_server.data_sheets import data_sheet_of
from kernelfarm_server.store.schema import devices, measurements, revocations, targets, winners
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.kind import Intensity
from kernelfarm_shared.views import Doubt

# No device starts and ends a kernel in less.
_LEAST_LAUNCH_NS = 20
# For one compute unit. An H100's reaches 15,000 in FP8, and a CPU core with AMX some 8,000 in int8.
_MOST_OPERATIONS_PER_NS = {"cpu": 20_000, "gpu": 100_000, "other": 100_000}
# These hold for a card with a data sheet. A launch takes it about a microsecond, and a cache gives a compute unit 64
# bytes in a cycle at most, which is about three times what the card's L2 cache delivers to all of them.
_LEAST_KNOWN_LAUNCH_NS, _MOST_BYTES_PER_NS, _MOST_OF_PEAK = 250, 128, 2

m = measurements.c
_device, _target, _later = devices.alias("its_device"), targets.alias("its_target"), measurements.alias("later")
_IN_OWN_QUARANTINE = _device.c.quarantine.is_not(None) & ~_device.c.inherits_quarantine


def least_ns(environment: Environment, operations: int | None, intensity: Intensity | None) -> float:
    """Returns the time below which a report is impossible. A size with nothing to compute may take any time."""
    if operations == 0:
        return 0
    peak = environment.compute_units * _MOST_OPERATIONS_PER_NS[environment.device_type]
    if not (operations and intensity and (sheet := data_sheet_of(environment))):
        return max((operations or 0) / peak, _LEAST_LAUNCH_NS)
    arithmetic = _MOST_OF_PEAK * sheet.peaks.get(intensity.input_type, max(sheet.peaks.values()))
    traffic = environment.compute_units * _MOST_BYTES_PER_NS * intensity.operations_per_byte
    return max(operations / min(arithmetic, traffic), _LEAST_KNOWN_LAUNCH_NS)


def _exists(*clauses: sa.ColumnElement[bool]) -> sa.Exists:
    return sa.exists().where(*clauses).correlate(measurements)


_QUARANTINED = _exists(_device.c.id == m.device_id, _IN_OWN_QUARANTINE | (_device.c.distrusted_until >= m.created_at))
_IMPOSSIBLE = _exists(_target.c.id == m.target_id, _target.c.least_ns > m.time_ns)
_REVOKED = _exists(revocations.c.kernel_hash == m.kernel_hash)
_FOUND_WRONG = _exists(
    # It is spelt out, so that the database may use the index of wrong results.
    _later.c.outcome == sa.literal_column("'wrong_result'"),
    *(_later.c[name] == m[name] for name in ("kernel_hash", "size", "problem_id", "environment_id")),
    _later.c.id > m.id,
    _later.c.reused_from.is_(None),
    ~sa.exists()
    .where(
        _device.c.id == _later.c.device_id,
        _IN_OWN_QUARANTINE | (_device.c.distrusted_until >= _later.c.created_at),
    )
    .correlate(_later),
)

# These apply to a row of `measurements`. A faulty one says nothing about its kernel.
FAULTY = _QUARANTINED | _IMPOSSIBLE
DOUBT: sa.ColumnElement[Any] = sa.case(
    (_QUARANTINED, Doubt.QUARANTINED.value),
    (_IMPOSSIBLE, Doubt.IMPOSSIBLE.value),
    (_REVOKED, Doubt.REVOKED.value),
    (_FOUND_WRONG, Doubt.WRONG.value),
)
TRUSTED = ~m.void & DOUBT.is_(None)


def won_with(rows: sa.FromClause = winners) -> sa.ColumnElement[bool]:
    """Returns the clause that joins rows of winners with the measurements that they won with."""
    same_kernel = (m.target_id == rows.c.target_id) & (m.solution_id == rows.c.solution_id)
    return same_kernel & (m.purpose == "race") & ~m.void
