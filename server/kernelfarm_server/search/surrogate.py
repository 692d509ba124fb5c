"""A Gaussian process that predicts speed from features. Importing it takes seconds, so do that late."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager

import numpy as np
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import ConstantKernel, Kernel, Matern, WhiteKernel
from threadpoolctl import ThreadpoolController

from kernelfarm_server.search.arrays import Floats

# Log-normal priors keep a few dozen points from deciding that a feature means everything or nothing.
USUAL_LENGTH_SCALE = 1.5
USUAL_NOISE = 0.002
LENGTH_SCALE_SPREAD = 0.4
VARIANCE_SPREAD = 1.0
LIKELIHOOD_EVALUATIONS = 8

_thread_pools = ThreadpoolController()


def single_threaded() -> AbstractContextManager[object]:
    """Limits BLAS to one thread. On matrices this small, more would only take cores from the compilers."""
    limits: AbstractContextManager[object] = _thread_pools.limit(limits=1, user_api="blas")
    return limits


class Surrogate:
    """A fitted Gaussian process. `settings` come from `learn_settings`; without them, all features count alike."""

    def __init__(self, features: Floats, targets: Floats, settings: Floats | None = None) -> None:
        kernel = _kernel(features.shape[1], settings)
        self.noise = float(kernel.k2.noise_level)
        self._process = GaussianProcessRegressor(kernel, optimizer=None)
        if len(targets):
            self._process.fit(features, targets)

    def mean(self, features: Floats) -> Floats:
        return np.asarray(self._process.predict(features)).reshape(-1)

    def mean_and_variance(self, features: Floats) -> tuple[Floats, Floats]:
        mean, deviation = self._process.predict(features, return_std=True)
        return mean.reshape(-1), deviation.reshape(-1) ** 2 - self.noise

    def mean_and_covariance(self, features: Floats) -> tuple[Floats, Floats]:
        mean, covariance = self._process.predict(features, return_cov=True)
        return mean.reshape(-1), covariance - self.noise * np.eye(len(features))


def learn_settings(features: Floats, targets: Floats, start: Floats | None) -> Floats:
    """Takes a few steps towards the most probable amplitude, length scales and noise, as logarithms."""
    width = features.shape[1]
    usual = _kernel(width, None).theta
    spread = np.array([VARIANCE_SPREAD, *[LENGTH_SCALE_SPREAD] * width, VARIANCE_SPREAD])

    def optimise(
        misfit: Callable[[Floats], tuple[float, Floats]], settings: Floats, bounds: Floats
    ) -> tuple[Floats, float]:
        def misfit_with_prior(settings: Floats) -> tuple[float, Floats]:
            value, gradient = misfit(settings)
            surprise = (settings - usual) / spread
            return value + surprise @ surprise / 2, gradient + surprise / spread

        result = minimize(
            misfit_with_prior,
            settings,
            jac=True,
            method="L-BFGS-B",
            bounds=[(low, high) for low, high in bounds],
            options={"maxfun": LIKELIHOOD_EVALUATIONS},
        )
        return result.x, result.fun

    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        process = GaussianProcessRegressor(_kernel(width, start), optimizer=optimise).fit(features, targets)
    return np.asarray(process.kernel_.theta)


def _kernel(width: int, settings: Floats | None) -> Kernel:
    shape = ConstantKernel(1.0, (0.01, 100)) * Matern(np.full(width, USUAL_LENGTH_SCALE), (0.05, 50), nu=2.5)
    unknown_mean = ConstantKernel(1.0, "fixed")
    kernel = shape + unknown_mean + WhiteKernel(USUAL_NOISE, (1e-4, 1))
    if settings is not None:
        kernel.theta = settings
    return kernel
