"""Learns how fast a run's devices work, and from that how much goes into a batch."""

from collections.abc import Mapping, Sequence

from kernelfarm_server.scheduling.sweep import Sweep
from kernelfarm_server.scheduling.target import Target
from kernelfarm_server.store.batches import Work
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.protocol import TimeSpent

BATCH_SECONDS = 10.0
# A model learns only when a batch reports, so its rounds are shorter.
MODEL_ROUND_SECONDS = 4.0
SHORTEST_ROUND_SECONDS = 2.0
# A screen that was misjudged gives the rest of its work back after this long, so that other jobs get their turn.
LONGEST_SCREEN_SECONDS = 30.0
MOST_PAIRS = 1000
_MOST_KERNELS = 256
_MOST_KERNELS_FOR_MODEL = 64
_LAUNCHES_PER_ENTRANT = 40
# A GPU may be brought to its working temperature before a race, however few run in it. Short kernels do not heat it.
_GPU_HEATING_SECONDS, _GPU_RACE_SECONDS, _HEATING_NS = 1.5, 0.2, 40_000


class Pace:
    """Estimates how long screens and races take, from the batches that have ended."""

    def __init__(self, environment: Environment) -> None:
        # First guesses. A GPU's host compiles on many cores while the card times; a CPU does both itself.
        is_cpu = environment.device_type == "cpu"
        self._kernel_seconds = 1.0 if is_cpu else 0.05
        self._pair_seconds = 0.1 if is_cpu else 0.02
        self._is_cpu = is_cpu
        self._race_correction = 1.0

    def pair_seconds(self, sweep: Sweep) -> float:
        return sweep.pair_seconds or self._pair_seconds

    def screen_seconds(self, sweep: Sweep, kernels: float, pairs: float) -> float:
        return kernels * self._kernel_seconds + pairs * self.pair_seconds(sweep)

    def kernels_in_round(self, sweep: Sweep, share_seconds: float | None) -> int:
        """Chooses how many kernels a round takes. `share_seconds` is what a budget allows the whole round."""
        each = self.screen_seconds(sweep, 1, len(sweep.targets))
        # A round with many sizes is cut into batches by size. Inputs are made once for each, so it takes more kernels.
        count = max(BATCH_SECONDS / each, min(32, BATCH_SECONDS / 2 / self._kernel_seconds))
        if sweep.proposer.learns:
            count = min(count, _MOST_KERNELS_FOR_MODEL, max(8, MODEL_ROUND_SECONDS / each))
            if most := sweep.proposer.max_kernels:
                # However few kernels it may try, it needs several rounds to learn from.
                count = min(count, max(4, most // 8))
        if share_seconds is not None:
            # The light sizes of a workload are many, and together would use up the budget in their first rounds.
            shortest = SHORTEST_ROUND_SECONDS * min(1, 20 * (sweep.likely_share or 1))
            count = min(count, max(share_seconds, shortest) / each)
        return max(1, min(round(count), _MOST_KERNELS))

    def sizes_in_batch(self, sweep: Sweep) -> int:
        kernels = len(sweep.round)
        seconds = max(1.5 * BATCH_SECONDS - kernels * self._kernel_seconds, BATCH_SECONDS / 2)
        return max(1, min(int(seconds / self.pair_seconds(sweep)), MOST_PAIRS) // kernels)

    def race_seconds(self, target: Target, entrants: int) -> float:
        time_ns = target.best_time_ns or 0
        each = (0.1 if self._is_cpu else 0.03) + _LAUNCHES_PER_ENTRANT * time_ns / 1e9
        on_gpu = _GPU_HEATING_SECONDS if time_ns >= _HEATING_NS else _GPU_RACE_SECONDS
        return self._race_correction * ((0 if self._is_cpu else on_gpu) + entrants * each)

    def learn_from_screen(
        self, work: Sequence[Work], measured: set[tuple[int, int]], spent: TimeSpent, sweeps: Mapping[int, Sweep]
    ) -> None:
        kernels = {(work[task].sweep_id, work[task].solution_ids[position]) for task, position in measured}
        pair_seconds = max((spent.validating + spent.timing) / len(measured), 1e-4)
        self._kernel_seconds = _blend(self._kernel_seconds, max(spent.compiling / len(kernels), 1e-3))
        self._pair_seconds = _blend(self._pair_seconds, pair_seconds)
        for sweep in (sweeps[each] for each in {sweep_id for sweep_id, _ in kernels} if each is not None):
            sweep.pair_seconds = _blend(sweep.pair_seconds or pair_seconds, pair_seconds)

    def learn_from_race(self, expected_seconds: float, spent: TimeSpent) -> None:
        seconds = max(spent.compiling + spent.validating + spent.timing, 1e-3)
        self._race_correction = _blend(self._race_correction, self._race_correction * seconds / expected_seconds)


def _blend(old: float, new: float) -> float:
    return 0.4 * old + 0.6 * new
