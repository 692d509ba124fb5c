"""Times a baseline in the laps of a race, so that it meets the same code, memory, clock and heat as the entrants."""

import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from kernelfarm_worker.timing.standings import looks_like_noise
from kernelfarm_worker.timing.stopwatch import Lap, Runnable, Stopwatch

# A baseline's algorithms are numbered from here downwards. The first is the library's own choice.
FIRST_CHOICE = -1
_FEWEST_SAMPLES = 3
# The interval of fewer samples is their range, so one outlier makes them look like noise.
_SAMPLES_AGAINST_AN_OUTLIER = 12
_SELECTION_ROUNDS = 5
# An algorithm this far behind in the first round is not timed again.
_FAR_BEHIND = 1.3


@dataclass(frozen=True)
class Baseline:
    """A library's own ways to do the same work. The first is the one that it chooses by itself."""

    name: str
    algorithms: Sequence[Runnable]


def is_baseline(number: int | None) -> bool:
    return number is not None and number <= FIRST_CHOICE


def strongest_algorithms(stopwatch: Stopwatch, baseline: Baseline, train_ns: int) -> list[int]:
    """Adds the algorithms to the stopwatch, and returns the numbers of the first choice and of the fastest other one.

    The race times those afresh, so the luck of this selection is no part of the result.
    """
    numbers = [FIRST_CHOICE - place for place in range(len(baseline.algorithms))]
    for number, run in zip(numbers, baseline.algorithms, strict=True):
        stopwatch.add(number, run)
    if len(numbers) <= 2:
        return numbers
    stopwatch.fit_trains(stopwatch.times(numbers), train_ns)
    first = stopwatch.times(numbers[1:])
    samples = {number: [each] for number, each in first.items() if each <= _FAR_BEHIND * min(first.values())}
    if len(samples) > 1:
        order = list(samples) * _SELECTION_ROUNDS
        for number, each in zip(order, stopwatch.lap(order).times_ns, strict=True):
            samples[number] += [each] if each else []
    return [FIRST_CHOICE, *sorted(samples, key=lambda number: statistics.median(samples[number]))[:1]]


class BaselineTurns:
    """Mixes a baseline's algorithms into each lap. Past its first samples, each gets one entrant's time at most."""

    def __init__(self, lap: Callable[[Sequence[int]], Lap], products: dict[int, int], numbers: Sequence[int]) -> None:
        self._lap, self._products = lap, products
        self._samples: dict[int, list[int]] = {number: [] for number in numbers}
        self._allowed_ns = dict.fromkeys(numbers, 0.0)

    def times_ns(self) -> dict[int, int]:
        """Returns the median of each algorithm that has a sample."""
        return {number: statistics.median_low(times) for number, times in self.samples().items()}

    def samples(self) -> dict[int, list[int]]:
        return {number: times for number, times in self._samples.items() if times}

    def is_noise(self) -> bool:
        return any(map(looks_like_noise, self.samples().values()))

    def start_over(self) -> None:
        self._samples = {number: [] for number in self._samples}
        self._allowed_ns = dict.fromkeys(self._samples, 0.0)

    def lap(self, order: Sequence[int]) -> Lap:
        """Returns the entrants' part of the lap."""
        entrants, mixed = len(set(order)), list(order)
        for number in self._samples:
            for _ in range(self._turns(number, rounds=len(order) // entrants)):
                mixed.insert(random.randint(0, len(mixed)), number)
        result = self._lap(mixed)
        own = []
        for number, time_ns in zip(mixed, result.times_ns, strict=True):
            train_ns = (time_ns or 0) * self._products[number]
            if is_baseline(number):
                self._allowed_ns[number] -= train_ns
                # Throttled samples are the last resort, as they are for the entrants.
                if time_ns and not (result.throttled and self._samples[number]):
                    self._samples[number].append(time_ns)
            else:
                own.append(time_ns)
                for each in self._allowed_ns:
                    self._allowed_ns[each] += train_ns / entrants
        return Lap(own, result.throttled, result.overhead_ns)

    def _turns(self, number: int, rounds: int) -> int:
        samples = self._samples[number]
        if len(samples) < _FEWEST_SAMPLES:
            return 1
        least = int(len(samples) < _SAMPLES_AGAINST_AN_OUTLIER and looks_like_noise(samples))
        return max(least, min(rounds, int(self._allowed_ns[number] // (samples[-1] * self._products[number]))))
