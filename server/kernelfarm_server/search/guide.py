"""Bayesian optimisation, a batch at a time: fit, draw candidates, shortlist, choose."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from kernelfarm_server.search.acquisition import choose_batch, log_expected_improvement
from kernelfarm_server.search.arrays import Floats, Points, as_rows
from kernelfarm_server.search.candidates import Candidates
from kernelfarm_server.search.evidence import Evidence, relative_speeds
from kernelfarm_server.search.features import Encoded, Features
from kernelfarm_server.search.history import History
from kernelfarm_server.search.surrogate import Settings, Surrogate, learn_settings, single_threaded
from kernelfarm_shared.spaces import Axis, Point

PARENTS = 16
SHORTLIST_PER_POOL = 80
LATEST_PENDING = 120
FEWEST_POINTS_FOR_SETTINGS = 8
MOST_POINTS_FOR_SETTINGS = 80
GROWTH_BEFORE_NEW_SETTINGS = 1.15
# Each axis on which a point differs from an earlier winner divides its worth by exp(PULL / points so far).
PULL = 10
# An earlier winner that runs below this share of the best speed here has misled, and loses its pull.
TRUSTED_SPEED = 0.5
# A smooth model misses cliffs, so one choice in this many is a hill climb's: it changes one axis of a fastest point.
CHOICES_PER_CLIMB = 4
# The fastest of fewer points is not yet worth climbing from.
FEWEST_POINTS_FOR_CLIMBS = 8
# This outweighs any log expected improvement.
CLIMB_BONUS = 1e4


class Guide:
    """Chooses points by a model. It fits one for each batch and keeps none, as a job may hold thousands of searches."""

    def __init__(self, axes: Sequence[Axis], candidates: Candidates, history: History) -> None:
        self._axes = axes
        self._candidates = candidates
        self._history = history
        self._settings: Settings | None = None
        self._told_at_last_settings = 0

    def choose(self, costs: Mapping[Point, float | None], pending: Sequence[Point], count: int) -> list[Point]:
        """New admissible points. Fewer than `count` if no more turned up, which does not prove that none are left."""
        speeds = relative_speeds(costs)
        evidence = Evidence.sample(speeds, len(self._axes))
        anchors = self._rows([point for point in self._history.winners if speeds.get(point, 1) >= TRUSTED_SPEED])
        parents = np.vstack([evidence.points[:1], anchors, evidence.points[1:PARENTS]])
        seen = [*costs, *pending]

        def pull(points: Points) -> Floats:
            if not len(anchors):
                return np.zeros(len(points))
            return np.asarray(-PULL / len(seen) * (points[:, None] != anchors).sum(axis=2).min(axis=1))

        with single_threaded():
            encode = self._encoder()
            targets = evidence.targets
            best = float(targets.max(initial=0))
            surrogate = self._fit(encode, evidence.points, targets, len(costs))

            in_flight = self._rows(pending[-LATEST_PENDING:])
            shortlists = [in_flight]
            for pool in self._candidates.pools(parents, self._rows(self._history.leaders), seen):
                worth = log_expected_improvement(*surrogate.mean_and_variance(encode(pool)), best) + pull(pool)
                shortlists.append(self._candidates.admit(pool[np.argsort(-worth, kind="stable")], SHORTLIST_PER_POOL))
            shortlist = np.vstack(shortlists)
            if len(shortlist) == len(in_flight):
                return []

            usual = pull(shortlist)
            climbing = usual.copy()
            if len(costs) >= FEWEST_POINTS_FOR_CLIMBS:
                climbing[len(in_flight) :][: len(shortlists[1])] += CLIMB_BONUS
            bonuses = [usual if (len(seen) + place) % CHOICES_PER_CLIMB else climbing for place in range(count)]
            mean, covariance = surrogate.mean_and_covariance(encode(shortlist))
            rows = choose_batch(mean, covariance, bonuses, best=best, noise=surrogate.noise, pending=len(in_flight))
        return [tuple(point) for point in shortlist[rows].tolist()]

    def _encoder(self) -> Callable[[Points], Encoded]:
        """Returns what turns points into features. History's predicted speed is one, so the model learns its worth."""
        features = Features(self._axes)
        past = self._history.evidence
        if not len(past.points):
            return features.encode
        past_surrogate = Surrogate(features.encode(past.points), past.speeds)

        def encode(points: Points) -> Encoded:
            own = features.encode(points)
            return Encoded(np.column_stack([own.features, past_surrogate.mean(own)]), own.magnitudes)

        return encode

    def _fit(self, encode: Callable[[Points], Encoded], points: Points, targets: Floats, told: int) -> Surrogate:
        if told >= max(FEWEST_POINTS_FOR_SETTINGS, GROWTH_BEFORE_NEW_SETTINGS * self._told_at_last_settings):
            rows = np.linspace(0, len(targets) - 1, min(len(targets), MOST_POINTS_FOR_SETTINGS)).round().astype(int)
            self._settings = learn_settings(encode(points[rows]), targets[rows], self._settings)
            self._told_at_last_settings = told
        return Surrogate(encode(points), targets, self._settings)

    def _rows(self, points: Sequence[Point]) -> Points:
        return as_rows(points, len(self._axes))
