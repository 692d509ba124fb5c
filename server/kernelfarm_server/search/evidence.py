"""Which timed points the model learns from, and on what scale."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from kernelfarm_server.search.arrays import Floats, Points, as_rows
from kernelfarm_shared.spaces import Point

# A Gaussian process costs the cube of its points, so it sees a sample of a long search.
FASTEST = 80
LATEST = 64
ACROSS_THE_REST = 48


def is_time(cost: float) -> bool:
    return 0 < cost < math.inf


def relative_speeds(costs: Mapping[Point, float | None]) -> dict[Point, float]:
    """Turns times into speeds, with 1 for the best point.

    Unlike time, speed spreads out the good points and bunches up the hopeless ones. A failure counts as the slowest
    success, so that the search turns away from it.
    """
    times = [cost for cost in costs.values() if cost is not None]
    if not times:
        return dict.fromkeys(costs, 0.0)
    best, worst = min(times), max(times)
    failed = best / worst if worst > best else 0.0
    return {point: failed if cost is None else best / cost for point, cost in costs.items()}


@dataclass(frozen=True)
class Evidence:
    """The timed points that the model learns from, the fastest first."""

    points: Points
    speeds: Floats

    @classmethod
    def sample(cls, speeds: Mapping[Point, float], axis_count: int) -> "Evidence":
        ranked = sorted(speeds, key=speeds.__getitem__, reverse=True)
        if len(ranked) > FASTEST + LATEST + ACROSS_THE_REST:
            rest = ranked[FASTEST:]
            kept = {*ranked[:FASTEST], *list(speeds)[-LATEST:], *rest[:: math.ceil(len(rest) / ACROSS_THE_REST)]}
            ranked = [point for point in ranked if point in kept]
        return cls(as_rows(ranked, axis_count), np.array([speeds[point] for point in ranked]))

    @property
    def targets(self) -> Floats:
        """What the model predicts: the speeds and their ranks in equal parts, with a mean of 0 and a deviation of 1.

        By speed alone, one lucky point would make all the others look alike. By rank alone, differences that are only
        noise would look large.
        """
        if not len(self.speeds):
            return self.speeds
        _, groups, ties = np.unique(self.speeds, return_inverse=True, return_counts=True)
        quantiles = (ties.cumsum() - ties / 2) / len(self.speeds)
        normal_scores = np.array([NormalDist().inv_cdf(quantile) for quantile in quantiles])[groups]
        return _standardised(_standardised(self.speeds) + normal_scores)


def _standardised(values: Floats) -> Floats:
    return np.asarray((values - values.mean()) / max(values.std(), 1e-6))
