"""Notices other work on a CPU, which slows a long kernel so evenly that its samples do not show it."""

import time
from contextlib import suppress
from pathlib import Path

from kernelfarm_worker.processes import usable_cores

# Linux lets a thread run for about this long in one go, so most shorter trains are not interrupted.
_TIME_SLICE_NS = 3_000_000
# Threads wait for up to this share of their time on an idle machine too, as they wake each other.
_USUAL_WAITING = 0.2


class Crowding:
    """Measures how long this process's threads have waited for a core, since it was made."""

    def __init__(self) -> None:
        self._cores, self._started_ns = usable_cores(), time.monotonic_ns()
        self._before = _ran_and_waited_ns()

    def running_share(self) -> float:
        """Returns the share of the threads' time in which they had a core, or 1 if nothing was in their way."""
        ran = waited = 0
        for thread, now in _ran_and_waited_ns().items():
            before = self._before.get(thread, (0, 0))
            ran, waited = ran + now[0] - before[0], waited + now[1] - before[1]
        # Under `taskset`, PoCL still starts a thread for each core of the host. Those wait only for each other.
        wanted = min(ran + waited, self._cores * (time.monotonic_ns() - self._started_ns))
        return ran / wanted if ran < (1 - _USUAL_WAITING) * wanted else 1


def undisturbed_ns(time_ns: int, products: int, running_share: float) -> int:
    """Returns how short a time might have been on an idle machine. Its train had this many `products`."""
    return round(time_ns * running_share) if time_ns * products > _TIME_SLICE_NS else time_ns


def _ran_and_waited_ns() -> dict[str, tuple[int, int]]:
    found = {}
    for path in Path("/proc/self/task").glob("*/schedstat"):
        # A thread may end at any moment.
        with suppress(OSError):
            ran, waited, _ = map(int, path.read_text().split())
            found[path.parent.name] = ran, waited
    return found
