"""Times trains of back-to-back products on a device, and leaves out the samples that cannot be trusted."""

import math
import statistics
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kernelfarm_runtime.backend import Backend, Commands, Train
from kernelfarm_worker.processes import announce
from kernelfarm_worker.timing.sensors import Sensors

LONGEST_TRAIN = 256
# This is twice what the fastest matrix unit of today does per nanosecond.
_MOST_OPERATIONS_PER_NS_AND_UNIT = 1 << 16
# The host's clock and the device's are not the same clock.
_HOST_CLOCK_SLACK = 1.1
_LOWEST_CLOCK_SHARE = 0.75
# A lap may take this many times as long as its trains did before, besides the deadline of one product.
_LAP_ALLOWANCE = 10
# A GPU reads all of its cache in less time, so a longer product depends little on what it finds there.
_CACHE_BOUND_NS = 20_000


class NoUsableTime(Exception):
    """The device's timer gave only impossible figures."""


@dataclass(frozen=True)
class Runnable:
    """A kernel or a baseline that is ready to be timed."""

    # It is given the product's place in its train, by which cold operands rotate.
    queue_product: Callable[[int], Commands]
    longest_train: int = LONGEST_TRAIN
    # Queues untimed work that restores what the last train has overwritten.
    before_train: Callable[[], None] | None = None


@dataclass(frozen=True)
class Lap:
    """The samples of some trains that ran one after another. Each is the time of one product, or None if impossible."""

    times_ns: Sequence[int | None]
    throttled: bool
    # What a sample cost on average besides its time: the rest of its train, and the eviction of a cold cache.
    overhead_ns: int = 0


class _Step(NamedTuple):
    """One train of a lap."""

    number: int
    evicts: bool
    is_timed: bool


class Stopwatch:
    """Times the runs of one screen or race. Callers name each by its number.

    With `pipelined`, a lap is queued whole. That keeps a GPU under steady load, but a fault then has no one to blame.

    `evict` empties the device's caches. With `cold` that precedes every train. Without, it precedes an untimed train
    of a short product, which then finds in the cache only what it can keep there itself. A kernel with evict-first
    loads would otherwise live on what its rivals have loaded, and take up to 1.4 times as long in an application.
    """

    def __init__(
        self,
        backend: Backend,
        *,
        operations: int | None,
        deadline_seconds: float,
        sensors: Sensors,
        evict: Callable[[], None] | None,
        cold: bool,
        pipelined: bool,
        clock_ns: Callable[[], int] = time.perf_counter_ns,
    ) -> None:
        self._backend, self.sensors, self._pipelined = backend, sensors, pipelined
        self._deadline_seconds, self._clock_ns = deadline_seconds, clock_ns
        self._evict, self._cold = evict, cold
        self.operations_per_unit = (operations or 0) // backend.listing.compute_units
        self._shortest_ns = max(1, self.operations_per_unit // _MOST_OPERATIONS_PER_NS_AND_UNIT)
        self._runs: dict[int, Runnable] = {}
        self._trains: dict[int, Train] = {}
        self._last_ns: dict[int, int] = {}
        self._cache_bound: set[int] = set()
        self._clocks: list[int] = []
        # The length of each run's train.
        self.products: dict[int, int] = {}

    @property
    def clock_mhz(self) -> int | None:
        return statistics.median_low(self._clocks) if self._clocks else None

    def forget_clocks(self) -> None:
        self._clocks.clear()

    def add(self, number: int, run: Runnable) -> None:
        self._runs[number], self.products[number] = run, 1
        self._trains.pop(number, None)

    def set_products(self, number: int, wanted: int) -> None:
        products = max(1, min(wanted, self._runs[number].longest_train))
        if products != self.products[number]:
            self.products[number] = products
            self._trains.pop(number, None)

    def fit_trains(self, times_ns: Mapping[int, int], train_ns: int) -> None:
        """Makes trains of about `train_ns`. Close rivals get equal lengths, so a train's start costs each the same."""
        for number, time_ns in times_ns.items():
            self.set_products(number, math.ceil(train_ns / max(min(times_ns.values()), time_ns / 2)))

    def times(self, numbers: Sequence[int]) -> dict[int, int]:
        """Returns the possible times of one lap, by run."""
        return {number: each for number, each in zip(numbers, self.lap(numbers).times_ns, strict=True) if each}

    def lap(self, order: Sequence[int]) -> Lap:
        for number in set(order) - self._trains.keys():
            announce(number, self._deadline_seconds)
            self._trains[number] = self._backend.train(self._runs[number].queue_product, self.products[number])
        started = self._clock_ns()
        parts = [order] if self._pipelined or len(set(order)) == 1 else [[number] for number in order]
        laps = [self._queued_together(part) for part in parts]
        times = [each for lap in laps for each in lap.times_ns]
        overhead_ns = max(0, self._clock_ns() - started - sum(filter(None, times))) // len(order)
        return Lap(times, any(lap.throttled for lap in laps), overhead_ns)

    def _queued_together(self, order: Sequence[int]) -> Lap:
        expected_seconds = sum(self._last_ns.get(number, 0) for number in order) / 1e9
        announce(order[0] if len(set(order)) == 1 else None, self._deadline_seconds + _LAP_ALLOWANCE * expected_seconds)
        started = self._clock_ns()
        steps = list(self._steps(order))
        wait = self._backend.queue_lap([self._trains[each.number] for each in steps], self._before_each(steps))
        # The sensors are asked now, while the device still works.
        throttled = self._is_throttled()
        trains_ns = [each for each, step in zip(wait(), steps, strict=True) if step.is_timed]
        longest_ns = _HOST_CLOCK_SLACK * (self._clock_ns() - started)
        times: list[int | None] = []
        for number, train_ns in zip(order, trains_ns, strict=True):
            time_ns = round(train_ns / self.products[number])
            is_possible = self._shortest_ns <= time_ns and train_ns <= longest_ns
            times.append(time_ns if is_possible else None)
            if is_possible:
                self._last_ns[number] = train_ns
                if time_ns < _CACHE_BOUND_NS:
                    self._cache_bound.add(number)
        return Lap(times, throttled)

    def _steps(self, order: Sequence[int]) -> Iterator[_Step]:
        for place, number in enumerate(order):
            fills_cache = self._evict and not self._cold and number in self._cache_bound and self.products[number] > 1
            if fills_cache and (place == 0 or order[place - 1] != number):
                yield _Step(number, evicts=True, is_timed=False)
            yield _Step(number, evicts=self._cold, is_timed=True)

    def _before_each(self, steps: Sequence[_Step]) -> Callable[[int], None] | None:
        """Returns what prepares the train at a place in the lap, if any needs that."""
        if not any(each.evicts or self._runs[each.number].before_train for each in steps):
            return None

        def prepare(place: int) -> None:
            # The caches are emptied last, as restoring fills them.
            if restore := self._runs[steps[place].number].before_train:
                restore()
            if self._evict and steps[place].evicts:
                self._evict()

        return prepare

    def _is_throttled(self) -> bool:
        clock = self.sensors.clock_mhz()
        if not clock:
            return False
        self._clocks.append(clock)
        return self.sensors.throttled() or clock < _LOWEST_CLOCK_SHARE * statistics.median(self._clocks)
