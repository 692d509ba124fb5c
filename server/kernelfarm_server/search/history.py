"""What earlier experiments say about a space: where their winners were, and roughly what was fast."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from heapq import nsmallest
from itertools import zip_longest
from statistics import fmean

from kernelfarm_server.search.evidence import Evidence, is_time
from kernelfarm_server.search.grid import Grid
from kernelfarm_shared.spaces import Point

MOST_EXPERIMENTS = 8
LEADERS_PER_EXPERIMENT = 24
# Of a long experiment, this many of the fastest points are read, and as many again across all of it.
POINTS_PER_EXPERIMENT = 200


@dataclass(frozen=True)
class History:
    # Each experiment's fastest point that is admissible here.
    winners: Sequence[Point]
    # The fastest points, taken from each experiment in turn.
    leaders: Sequence[Point]
    # Speeds as a share of their experiment's best, averaged where experiments overlap.
    evidence: Evidence

    @classmethod
    def digest(
        cls, experiments: Sequence[Mapping[Point, float]], grid: Grid, admissible: Callable[[Point], bool]
    ) -> "History":
        winners: dict[Point, None] = {}
        rankings: list[list[Point]] = []
        shares: defaultdict[Point, list[float]] = defaultdict(list)
        for times in experiments:
            if len(rankings) == MOST_EXPERIMENTS:
                break
            ranking = _ranked_sample(times, grid)
            if not ranking:
                continue
            rankings.append(ranking[:LEADERS_PER_EXPERIMENT])
            if (winner := next(filter(admissible, ranking), None)) is not None:
                winners[winner] = None
            for point in ranking:
                shares[point].append(times[ranking[0]] / times[point])
        leaders = dict.fromkeys(point for place in zip_longest(*rankings) for point in place if point is not None)
        speeds = {point: fmean(point_shares) for point, point_shares in shares.items()}
        return cls(list(winners), list(leaders), Evidence.sample(speeds, len(grid.shape)))


def _ranked_sample(times: Mapping[Point, float], grid: Grid) -> list[Point]:
    timed = [point for point, time in times.items() if is_time(time)]
    fastest = nsmallest(POINTS_PER_EXPERIMENT, timed, key=times.__getitem__)
    sample = dict.fromkeys(fastest + timed[:: len(timed) // POINTS_PER_EXPERIMENT + 1])
    return sorted((point for point in sample if point in grid), key=times.__getitem__)
