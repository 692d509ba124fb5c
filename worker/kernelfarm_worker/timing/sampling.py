"""Times one kernel alone: briefly, or exactly as a config says."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernelfarm_shared.protocol import MAX_SAMPLES
from kernelfarm_shared.spaces import Timing
from kernelfarm_worker.processes import announce
from kernelfarm_worker.timing.stopwatch import Lap, NoUsableTime, Stopwatch

# The start of a train costs every kernel about the same, so short trains rank kernels as a race's long ones do.
SCREEN_TRAIN_NS = 200_000
# Clocks differ by up to 15% between two screens. A kernel this far behind cannot be the best.
_FAR_BEHIND = 1.3
# Below this, more samples cost less than the validation before them, and a single one is noisy.
_CHEAP_NS = 200_000
_SCREEN_NS = 4_000_000
_MOST_SCREEN_SAMPLES = 5
# After a pause, a CPU may leave the work to fewer cores for some 10 ms, so its screens must outlast that.
_CPU_SCREEN_NS = 30_000_000
_MOST_CPU_SCREEN_SAMPLES = 24
_ATTEMPTS = 3


@dataclass(frozen=True)
class Timed:
    samples_ns: Sequence[int]
    time_ns: int
    throttled: bool = False


def fit_screen_train(stopwatch: Stopwatch, number: int, best_ns: int | None) -> None:
    """Makes a train that is long enough to screen. Beside a best time that is as long, one product is enough."""
    if (best_ns is None or best_ns < SCREEN_TRAIN_NS) and (lone_ns := stopwatch.times([number]).get(number)):
        # Close rivals then have trains of about one length.
        stopwatch.fit_trains({number: max(best_ns, lone_ns // 4) if best_ns else lone_ns}, SCREEN_TRAIN_NS)


def screen(lap: Callable[[Sequence[int]], Lap], number: int, best_ns: int | None, *, gpu: bool) -> Timed:
    cheap_ns, screen_ns = (_CHEAP_NS, _SCREEN_NS) if gpu else (_CPU_SCREEN_NS, _CPU_SCREEN_NS)
    most_samples = _MOST_SCREEN_SAMPLES if gpu else _MOST_CPU_SCREEN_SAMPLES
    samples, last = _trusted(lap, [number])
    first = samples[0]
    if best_ns is None or first < cheap_ns or first <= _FAR_BEHIND * best_ns:
        more = min(max(1, screen_ns // (first + last.overhead_ns)), most_samples - 1)
        later, last = _trusted(lap, [number] * more)
        samples += later
    # Most of a CPU's samples may be disturbed, and that only makes them slower.
    return Timed(samples, statistics.median_low(samples) if gpu else min(samples), last.throttled)


def as_configured(stopwatch: Stopwatch, number: int, timing: Timing) -> Timed:
    """Follows Tensile's protocol: the mean of each repeat, and the best of those. A sync's launches are a train."""

    def run(launches: int) -> list[int]:
        """Returns a time for each launch, which is the mean of its train."""
        times: list[int] = []
        while launches:
            stopwatch.set_products(number, launches)
            products = stopwatch.products[number]
            times += [each for each in stopwatch.lap([number]).times_ns if each] * products
            launches -= products
        return times

    samples: list[int] = []
    means = []
    for _ in range(timing.repeats):
        run(timing.warmups)
        total = count = 0
        for _ in range(timing.syncs):
            times = run(timing.launches_per_sync)
            total, count = total + sum(times), count + len(times)
            samples += times[: MAX_SAMPLES - len(samples)]
            rest_seconds = sum(times) * timing.sleep_percent / 100e9
            announce(number, rest_seconds + 60)
            time.sleep(rest_seconds)
        if count:
            means.append(total / count)
    if not means:
        raise NoUsableTime
    return Timed(samples, round(min(means)))


def _trusted(lap: Callable[[Sequence[int]], Lap], order: Sequence[int]) -> tuple[list[int], Lap]:
    """Tries again after throttled or impossible times. Throttled ones are the last resort."""
    found = None
    for _ in range(_ATTEMPTS):
        result = lap(order)
        if times := [each for each in result.times_ns if each]:
            found = times, result
            if not result.throttled:
                break
    if not found:
        raise NoUsableTime
    return found
