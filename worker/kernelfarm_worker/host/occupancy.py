"""Notices when someone else is using a card."""

import logging
import time
from collections.abc import Callable

from kernelfarm_worker.timing.sensors import Sensors

_BUSY_PERCENT = 30
# The load is an average that still shows our own kernels for up to a second.
_AFTERGLOW_SECONDS = 1.3
_POLL_SECONDS = 0.1
_UNCONFIRMED_SECONDS = 30

log = logging.getLogger(__name__)


class Occupancy:
    """A context alone is no use of a card, and process ids mean nothing in a container. So the test is the load
    while we are idle, and the number of processes only confirms it."""

    def __init__(
        self,
        sensors: Sensors,
        own_processes: Callable[[], int],
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = time.sleep,
    ) -> None:
        self._sensors = sensors
        self._own_processes = own_processes
        self._clock = clock
        self._sleep = sleep
        self._unconfirmed_since: float | None = None

    def other_user(self) -> str | None:
        """Says why the card is busy. Call it while none of our kernels runs."""
        processes = self._sensors.processes()
        if processes and processes <= self._own_processes():
            return None
        load = self._lasting_load()
        if load is None:
            self._unconfirmed_since = None
            return None
        if not processes:
            if self._unconfirmed_since is None:
                self._unconfirmed_since = self._clock()
            if self._clock() - self._unconfirmed_since > _UNCONFIRMED_SECONDS:
                log.warning(
                    "the card has shown a load of %d%% for over %d s, but no process; timing goes on, and may be noisy",
                    load,
                    _UNCONFIRMED_SECONDS,
                )
                return None
        return f"another process loads the card to {load}%; work resumes below {_BUSY_PERCENT}%"

    def _lasting_load(self) -> int | None:
        end = self._clock() + _AFTERGLOW_SECONDS
        while (load := self._sensors.load_percent() or 0) >= _BUSY_PERCENT:
            if self._clock() >= end:
                return load
            self._sleep(_POLL_SECONDS)
        return None
