"""Times a baseline between the laps of a race, so that it meets the same clock and heat as the entrants."""

import statistics
from collections.abc import Callable, Sequence

from kernelfarm_worker.benches.bench import Baseline
from kernelfarm_worker.processes import announce
from kernelfarm_worker.timing.stopwatch import Lap

# In place of an entrant's number, for the blame.
BASELINE = -1
_FEWEST_SAMPLES = 3
_MOST_IN_TURN = 16


class Escort:
    """A baseline gets no more time than one entrant, so a slow one does not lengthen the race."""

    def __init__(self, lap: Callable[[Sequence[int]], Lap], baseline: Baseline, deadline_seconds: float) -> None:
        self._lap, self._baseline, self._deadline_seconds = lap, baseline, deadline_seconds
        self.name = baseline.name
        self._samples: list[int] = []
        self._allowed_ns = 0.0

    @property
    def time_ns(self) -> int:
        if not self._samples:
            self._take_turn(1)
        return statistics.median_low(self._samples)

    def start_over(self) -> None:
        self._samples, self._allowed_ns = [], 0

    def lap(self, order: Sequence[int]) -> Lap:
        result, entrants = self._lap(order), len(set(order))
        self._allowed_ns += sum(filter(None, result.times_ns)) / entrants
        if not result.throttled and (self._allowed_ns > 0 or len(self._samples) < _FEWEST_SAMPLES):
            self._take_turn(min(len(order) // entrants, _MOST_IN_TURN))
        return result

    def _take_turn(self, runs: int) -> None:
        announce(BASELINE, self._deadline_seconds)
        times = [max(each, 1) for each in self._baseline.times_ns(runs)]
        announce(None, self._deadline_seconds)
        self._samples += times
        self._allowed_ns -= sum(times)
