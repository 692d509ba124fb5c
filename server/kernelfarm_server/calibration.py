"""Judges a device by its calibration kernel."""

from collections.abc import Sequence
from statistics import median, median_high, median_low

import sqlalchemy as sa

from kernelfarm_server.store import devices
from kernelfarm_server.store.database import Row
from kernelfarm_shared.protocol import Calibration

# A healthy card loses a quarter of its clock as it warms, which makes it 1.33 times slower.
DRIFT_LIMIT = 1.4
# No heat or power limit slows several cards this much, so one that seems so far ahead has a faulty timer.
_LEAD_LIMIT = 5
_RECORD_LENGTH = 5
_CONFIRMATIONS = 3
_FEWEST_SIBLINGS = 2


def record(connection: sa.Connection, device: Row, calibration: Calibration, *, mind_drift: bool) -> str | None:
    """Stores a calibration, and returns the reason to quarantine the device, if there is one."""
    devices.add_calibration(connection, device.id, calibration)
    if calibration.time_ns is None:
        return f"its calibration kernel failed: {calibration.detail or 'a wrong answer, or none'}"
    latest = devices.calibration_times(connection, device, _CONFIRMATIONS, latest=True)
    if len(latest) < _CONFIRMATIONS:
        return None
    devices.update(connection, device.id, calibration_ns=int(median(latest)))
    # A CPU shares its cores with everything else on the host.
    if not mind_drift or device.definition["device_type"] == "cpu":
        return None
    earliest = devices.calibration_times(connection, device, _RECORD_LENGTH + _CONFIRMATIONS, latest=False)
    own = earliest[:-_CONFIRMATIONS]
    siblings = devices.sibling_times(connection, device)
    if len(siblings) >= _FEWEST_SIBLINGS and median_low(siblings) > _LEAD_LIMIT * max(latest):
        return (
            f"its last {len(latest)} calibrations were {median_low(siblings) / max(latest):.1f} times as fast as its "
            f"siblings, and the limit is {_LEAD_LIMIT}"
        )
    # A sibling with such a timer must not make a sound card look slow.
    believable = [each for each in siblings if _LEAD_LIMIT * each >= median_high(siblings)]
    return _drift(latest, own, 1, "its own record") or _drift(latest, believable, _FEWEST_SIBLINGS, "its siblings")


def _drift(latest: Sequence[int], others: Sequence[int], fewest: int, whose: str) -> str | None:
    if len(others) < fewest or min(latest) <= DRIFT_LIMIT * median(others):
        return None
    return (
        f"its last {len(latest)} calibrations took {min(latest) / median(others):.2f} times as long as {whose}, "
        f"and the limit is {DRIFT_LIMIT}"
    )
