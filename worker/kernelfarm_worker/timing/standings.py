"""Decides a race from its samples. Kernels are compared within each round, so that drift cancels."""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kernelfarm_shared.protocol import Standing
from kernelfarm_shared.spaces import is_noise

# Kernels closer than this are equals.
TIE_MARGIN = 0.005
# Each end of an interval is wrong one time in 200.
_NORMAL_QUANTILE = 2.576

# Each kernel's times, one per round. One that was dropped from the race has the earlier rounds only.
Samples = Mapping[int, Sequence[int]]


@dataclass(frozen=True)
class Interval:
    low: float
    median: float
    high: float


def median_interval(values: Sequence[float]) -> Interval:
    """From the order of the values alone, so outliers cannot move it. Of a few values, it is their range."""
    ordered = sorted(values)
    outside = max(0, math.floor((len(ordered) - 1 - _NORMAL_QUANTILE * math.sqrt(len(ordered))) / 2))
    return Interval(ordered[outside], statistics.median(ordered), ordered[-1 - outside])


def looks_like_noise(times: Sequence[int]) -> bool:
    interval = median_interval(times)
    return is_noise(round(interval.low), round(interval.high))


def gaps(samples: Samples) -> dict[int, Interval]:
    """How much slower than the leader each kernel is: 0.03 is 3%."""
    rounds = max(map(len, samples.values()))
    running = [number for number, times in samples.items() if len(times) == rounds]
    typical = [statistics.geometric_mean(times) for times in zip(*(samples[each] for each in running), strict=True)]
    leader = min(running, key=lambda number: statistics.median(_excess(samples[number], typical)))
    return {number: median_interval(_excess(times, samples[leader])) for number, times in samples.items()}


def is_behind(gap: Interval) -> bool:
    return gap.low > TIE_MARGIN


def is_equal(gap: Interval) -> bool:
    return gap.high <= TIE_MARGIN


def standings(samples: Samples, names: Mapping[int, str]) -> dict[int, Standing]:
    """Among the leader and those within the margin of it, the first name wins, so noise does not pick the winner."""
    gap = gaps(samples)
    rounds = max(map(len, samples.values()))
    tied = {number for number in samples if len(samples[number]) == rounds and not is_behind(gap[number])}
    winner = min((number for number in tied if gap[number].median <= TIE_MARGIN), key=names.__getitem__)
    order = sorted(samples, key=lambda number: (number != winner, number not in tied, gap[number].median))
    return {number: standing(place, number in tied, samples[number]) for place, number in enumerate(order, 1)}


def standing(place: int, tied: bool, times: Sequence[int]) -> Standing:
    interval = median_interval(times)
    return Standing(place=place, tied_with_winner=tied, low_ns=int(interval.low), high_ns=int(interval.high))


def _excess(times: Sequence[float], others: Sequence[float]) -> list[float]:
    return [time / other - 1 for time, other in zip(times, others, strict=False)]
