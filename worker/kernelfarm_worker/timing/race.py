"""Times finalists interleaved, in random order, until each is known to be behind the leader or its equal."""

import math
import random
import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from kernelfarm_shared.protocol import MAX_SAMPLES
from kernelfarm_worker.timing.standings import gaps, is_behind, is_equal, looks_like_noise
from kernelfarm_worker.timing.stopwatch import Lap, NoUsableTime

# Nobody is dropped before this round, unless time runs out.
_FIRST_VERDICT_ROUND = 8
_FEWEST_ROUNDS = 3
_ENOUGH_ROUNDS = 1000
_ROUNDS_AGAINST_NOISE, _SECONDS_AGAINST_NOISE = 30, 0.5
# A lap holds several rounds of short kernels, so that a GPU seldom waits for the host.
_LAP_NS = 10_000_000
_MOST_RUNS_IN_LAP = 64
_MOST_LAPS_LOST_IN_A_ROW = 20
# Shorter kernels spend much of their time starting and ending, and do not slow a card's clock. The exceptions keep the
# matrix units busy, at a seventh of an H100's peak or more.
_HEATING_NS, _DENSE_OPERATIONS_PER_NS_AND_UNIT = 40_000, 1000
# Nor do kernels that mostly wait for memory: this is a tenth of what a unit's plain arithmetic can do.
_HEATING_OPERATIONS_PER_NS_AND_UNIT = 40
_SAFE_POWER_SHARE = 0.85
# This lets a CPU's idle cores join in. A kernel that takes longer hardly feels their delay.
_CPU_WARM_UP_SECONDS = 0.03
_STEADY_PARTS, _STEADY_SPREAD = 10, 1.02


@dataclass(frozen=True)
class RaceLength:
    """In seconds: the load before the first sample, and the least and most time spent on samples."""

    warm_up: float
    shortest: float
    longest: float
    # Makes the laps that many times as long. With 0, a lap is one round.
    stretch: int = 1


# A card that reaches its power limit shows it within a second. From then on its clock swings, on an H100 by a tenth
# and once a second, so only a whole second of samples gives a speed that repeats. The power that it saves in the
# pause after a lap raises its clock, so pauses are few.
HEATING = RaceLength(warm_up=0.3, shortest=1.0, longest=1.0, stretch=10)
COOL = RaceLength(warm_up=0.03, shortest=0.05, longest=0.3)
# Another process that touches the card changes the cost of a launch until the lap ends. Short kernels feel that, so
# their laps are many and short, and the median leaves the disturbed ones out.
BRIEF = RaceLength(warm_up=0.01, shortest=0.02, longest=0.2, stretch=0)
HURRIED = RaceLength(warm_up=0, shortest=0, longest=0)


@dataclass(frozen=True)
class RaceResult:
    samples: dict[int, list[int]]
    throttled: bool


def length_for(times_ns: Sequence[int | None], operations_per_unit: float, *, gpu: bool) -> RaceLength:
    shortest = min(filter(None, times_ns), default=0)
    is_dense = gpu and shortest and operations_per_unit / shortest >= _DENSE_OPERATIONS_PER_NS_AND_UNIT
    if shortest < _HEATING_NS and not is_dense:
        return BRIEF
    if not gpu:
        warm_up_seconds = _CPU_WARM_UP_SECONDS if shortest / 1e9 < _CPU_WARM_UP_SECONDS else 0
        return RaceLength(warm_up=warm_up_seconds, shortest=0.02, longest=min(1.0, 0.2 + shortest * 1e-7))
    return HEATING if operations_per_unit / shortest >= _HEATING_OPERATIONS_PER_NS_AND_UNIT else COOL


def hurried(length: RaceLength, *, gpu: bool) -> RaceLength:
    """Returns the shortest race that is still right on average, for a job whose budget is spent."""
    if length is HEATING:
        # Without the warm-up it would report the speed of a burst.
        return replace(length, shortest=0.2, longest=0.2)
    return replace(length, warm_up=0, shortest=0.06, longest=0.06) if gpu and length is BRIEF else HURRIED


def length_after_warm_up(length: RaceLength, power_share: Callable[[], float | None]) -> RaceLength:
    """A card that draws well below its power limit under the entrants will keep its clock, and needs no long race."""
    return COOL if length is HEATING and (power_share() or 1) < _SAFE_POWER_SHARE else length


def warm_up(lap: Callable[[Sequence[int]], Lap], first_times_ns: dict[int, int], seconds: float) -> None:
    """Loads the card with those who may win. A slow kernel draws less power, and would leave the clock high."""
    best = min(first_times_ns.values())
    order = [number for number, each in first_times_ns.items() if each <= 1.2 * best]
    end, count = time.monotonic() + seconds, 1
    while time.monotonic() < end:
        count = _rounds_in_lap([best + lap(order * count).overhead_ns] * len(order))


def steady_race(run: Callable[[], RaceResult], length: RaceLength) -> RaceResult:
    """If the card's speed changed during a heating race, that race was only the warm-up for a second one."""
    result = run()
    times = max(result.samples.values(), key=len)
    step = math.ceil(len(times) / _STEADY_PARTS)
    parts = [statistics.median(times[start : start + step]) for start in range(0, len(times), step)]
    return run() if length is HEATING and max(parts) > _STEADY_SPREAD * min(parts) else result


def kept_samples(times: Sequence[int], fewest: int) -> Sequence[int]:
    """Returns an even selection of a long race's samples, for the store."""
    return times[:: max(1, len(times) // max(fewest, _ENOUGH_ROUNDS))][:MAX_SAMPLES]


def race(
    lap: Callable[[Sequence[int]], Lap],
    entrants: Sequence[int],
    length: RaceLength,
    fewest_rounds: int = 1,
    seconds_left: float = math.inf,
    *,
    baseline_is_noise: Callable[[], bool] = lambda: False,
    clock: Callable[[], float] = time.monotonic,
    shuffle: Callable[[list[int]], None] = random.shuffle,
) -> RaceResult:
    samples: dict[int, list[int]] = {number: [] for number in entrants}
    running = list(entrants)
    fewest_rounds = min(max(fewest_rounds, _FEWEST_ROUNDS), MAX_SAMPLES - max(1, length.stretch * _MOST_RUNS_IN_LAP))
    next_verdict = max(fewest_rounds, _FIRST_VERDICT_ROUND)
    started = clock()
    rounds = laps_lost = overhead_ns = 0
    settled = keep_throttled = False
    # The rounds and the seconds after which the race had first had enough.
    ended: tuple[int, float] | None = None
    while True:
        count = _rounds_in_lap([samples[each][-1] + overhead_ns for each in running], length.stretch) if rounds else 1
        finished, overhead_ns = _run_rounds(lap, running, count, shuffle, keep_throttled)
        for times in finished:
            for number, each in times.items():
                samples[number].append(each)
        rounds += len(finished)

        laps_lost = 0 if finished else laps_lost + 1
        if laps_lost == _MOST_LAPS_LOST_IN_A_ROW:
            if keep_throttled:
                raise NoUsableTime
            # A card that is always throttled still treats everyone in a round alike.
            keep_throttled, laps_lost = True, 0

        # Judging leaves the card idle, so it is done ever more seldom.
        if rounds >= next_verdict and next_verdict <= max(_ENOUGH_ROUNDS, fewest_rounds):
            gap = gaps(samples)
            running = [each for each in running if not is_behind(gap[each]) or _needs_more_samples(samples[each])]
            settled = all(is_equal(gap[number]) for number in running)
            next_verdict = math.ceil(1.5 * rounds)
        elapsed = clock() - started
        enough = elapsed >= (length.shortest if settled or rounds >= _ENOUGH_ROUNDS else length.longest)
        # A budget comes before a config's count of samples.
        if enough and rounds >= (fewest_rounds if elapsed < seconds_left else _FEWEST_ROUNDS):
            ended = ended or (rounds, elapsed)
            # The interval of a few samples is their range, so one outlier would make a sound race look like noise.
            may_go_on = rounds < ended[0] + _ROUNDS_AGAINST_NOISE and elapsed < ended[1] + _SECONDS_AGAINST_NOISE
            if may_go_on and (baseline_is_noise() or any(looks_like_noise(samples[each]) for each in running)):
                continue
            return RaceResult(samples, keep_throttled)


def _needs_more_samples(times: Sequence[int]) -> bool:
    """A loser may be the kernel that the gain is taken over, so it stays while its interval is too wide for that."""
    return len(times) < _ROUNDS_AGAINST_NOISE and looks_like_noise(times)


def _run_rounds(
    lap: Callable[[Sequence[int]], Lap],
    running: list[int],
    count: int,
    shuffle: Callable[[list[int]], None],
    keep_throttled: bool,
) -> tuple[list[dict[int, int]], int]:
    """Returns the rounds in which every sample can be trusted, and the overhead of a sample."""
    order: list[int] = []
    for _ in range(count):
        shuffle(running)
        order += running
    result = lap(order)
    if result.throttled and not keep_throttled:
        return [], result.overhead_ns
    pairs = list(zip(order, result.times_ns, strict=True))
    rounds = (pairs[start : start + len(running)] for start in range(0, len(pairs), len(running)))
    usable = ({number: each for number, each in times if each} for times in rounds)
    return [times for times in usable if len(times) == len(running)], result.overhead_ns


def _rounds_in_lap(times_ns: Sequence[int], stretch: int = 1) -> int:
    runs = stretch * min(_MOST_RUNS_IN_LAP, _LAP_NS / statistics.fmean(times_ns))
    return max(1, math.ceil(runs / len(times_ns)))
