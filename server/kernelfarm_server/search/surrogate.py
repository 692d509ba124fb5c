"""A Gaussian process that predicts speed from features. Importing SciPy is slow, so import this module late.

Its covariance is a Matérn 5/2 kernel with a length scale for each feature, plus a straight line along the points'
magnitude, plus noise.
"""

from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
from scipy.linalg import cho_solve, cholesky, solve_triangular
from scipy.optimize import Bounds, minimize
from scipy.spatial.distance import cdist
from threadpoolctl import ThreadpoolController

from kernelfarm_server.search.arrays import Floats
from kernelfarm_server.search.features import Encoded

# Log-normal priors keep a few dozen points from deciding that a feature means everything or nothing.
USUAL_LENGTH_SCALE = 1.5
USUAL_NOISE = 0.03
LENGTH_SCALE_SPREAD = 0.4
VARIANCE_SPREAD = 1.0
MOST_SPREADS_FROM_USUAL = 6
LIKELIHOOD_EVALUATIONS = 8
# The line may rise or fall: only the timed points say whether larger values are faster.
SLOPE_VARIANCE = 0.3

_thread_pools = ThreadpoolController()


def single_threaded() -> AbstractContextManager[object]:
    """Limits BLAS to one thread. On matrices this small, more would only take cores from the compilers."""
    limits: AbstractContextManager[object] = _thread_pools.limit(limits=1, user_api="blas")
    return limits


@dataclass(frozen=True)
class Settings:
    amplitude: float
    length_scales: Floats
    noise: float

    @classmethod
    def usual(cls, feature_count: int) -> "Settings":
        return cls(1.0, np.full(feature_count, USUAL_LENGTH_SCALE), USUAL_NOISE)

    @classmethod
    def from_logarithms(cls, logarithms: Floats) -> "Settings":
        values = np.exp(logarithms)
        return cls(values[0], values[1:-1], values[-1])

    @property
    def logarithms(self) -> Floats:
        return np.log([self.amplitude, *self.length_scales, self.noise])


class Surrogate:
    """A fitted Gaussian process. `settings` come from `learn_settings`; without them, all features count alike."""

    def __init__(self, points: Encoded, targets: Floats, settings: Settings | None = None) -> None:
        self._points = points
        self._settings = settings or Settings.usual(points.features.shape[1])
        self.noise = self._settings.noise
        identity = np.eye(len(targets))
        factor = cholesky(self._covariance(points, points) + self.noise * identity, lower=True)
        self._whitening = solve_triangular(factor, identity, lower=True).T
        self._weights = self._whitening @ (targets @ self._whitening)

    def mean(self, points: Encoded) -> Floats:
        return np.asarray(self._covariance(points, self._points) @ self._weights)

    def mean_and_variance(self, points: Encoded) -> tuple[Floats, Floats]:
        mean, explained = self._condition(points)
        prior = self._settings.amplitude + _line(points.magnitudes**2)
        return mean, prior - (explained**2).sum(axis=1)

    def mean_and_covariance(self, points: Encoded) -> tuple[Floats, Floats]:
        mean, explained = self._condition(points)
        return mean, self._covariance(points, points) - explained @ explained.T

    def _condition(self, points: Encoded) -> tuple[Floats, Floats]:
        covariance = self._covariance(points, self._points)
        return covariance @ self._weights, covariance @ self._whitening

    def _covariance(self, left: Encoded, right: Encoded) -> Floats:
        scales = self._settings.length_scales
        curve = _matern(cdist(left.features / scales, right.features / scales))
        return self._settings.amplitude * curve + _line(np.outer(left.magnitudes, right.magnitudes))


def learn_settings(points: Encoded, targets: Floats, start: Settings | None) -> Settings:
    """Takes a few steps towards the most probable settings."""
    feature_count = points.features.shape[1]
    usual = Settings.usual(feature_count).logarithms
    spread = np.array([VARIANCE_SPREAD, *[LENGTH_SCALE_SPREAD] * feature_count, VARIANCE_SPREAD])

    def misfit_with_prior(logarithms: Floats) -> tuple[float, Floats]:
        value, gradient = misfit(points, targets, Settings.from_logarithms(logarithms))
        surprise = (logarithms - usual) / spread
        return value + surprise @ surprise / 2, gradient + surprise / spread

    result = minimize(
        misfit_with_prior,
        start.logarithms if start else usual,
        jac=True,
        method="L-BFGS-B",
        bounds=Bounds(usual - MOST_SPREADS_FROM_USUAL * spread, usual + MOST_SPREADS_FROM_USUAL * spread),
        options={"maxfun": LIKELIHOOD_EVALUATIONS},
    )
    return Settings.from_logarithms(result.x)


def misfit(points: Encoded, targets: Floats, settings: Settings) -> tuple[float, Floats]:
    """Returns the targets' negative log likelihood, less a constant, and its gradient by the settings' logarithms."""
    scaled = points.features / settings.length_scales
    distances = cdist(scaled, scaled)
    curve = settings.amplitude * _matern(distances)
    identity = np.eye(len(targets))
    line = _line(np.outer(points.magnitudes, points.magnitudes))
    factor = cholesky(curve + line + settings.noise * identity, lower=True)
    precision = cho_solve((factor, True), identity)
    weights = precision @ targets
    value = targets @ weights / 2 + np.log(factor.diagonal()).sum()

    by_covariance = (precision - np.outer(weights, weights)) / 2
    by_squared_distance = by_covariance * settings.amplitude * _matern_slope(distances)
    # For each feature, this sums -2 (a - b)² over all pairs without building the pairs' differences.
    by_length_scale = 4 * (
        ((by_squared_distance @ scaled) * scaled).sum(axis=0) - by_squared_distance.sum(axis=1) @ scaled**2
    )
    return value, np.array([(by_covariance * curve).sum(), *by_length_scale, by_covariance.trace() * settings.noise])


def _line(magnitude_products: Floats) -> Floats:
    """The covariance of a straight line whose height and slope are unknown."""
    return 1 + SLOPE_VARIANCE * magnitude_products


def _matern(distances: Floats) -> Floats:
    reach = np.sqrt(5) * distances
    return np.asarray((1 + reach + reach**2 / 3) * np.exp(-reach))


def _matern_slope(distances: Floats) -> Floats:
    """The derivative of `_matern` by the squared distance."""
    reach = np.sqrt(5) * distances
    return np.asarray(-5 / 6 * (1 + reach) * np.exp(-reach))
