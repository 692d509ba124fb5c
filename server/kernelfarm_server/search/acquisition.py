"""Decides which predicted points are worth timing."""

from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from kernelfarm_server.search.arrays import Floats


def log_expected_improvement(mean: Floats, variance: Floats, best: float) -> Floats:
    deviation = np.sqrt(np.maximum(variance, 1e-9))
    lead = (mean - best) / deviation
    improvement = deviation * (lead * ndtr(lead) + np.exp(-(lead**2) / 2) / np.sqrt(2 * np.pi))
    return np.asarray(np.log(np.maximum(improvement, 1e-300)))


def choose_batch(
    mean: Floats, covariance: Floats, bonuses: Sequence[Floats], *, best: float, noise: float, pending: int
) -> list[int]:
    """Returns rows to time while any are left: one for each of `bonuses`, which adds to the rows' log worth.

    The first `pending` rows are being timed already. Each choice is assumed to come out as predicted. That removes the
    doubt about points like it, and so spreads the batch out.
    """
    steps = min(pending + len(bonuses), len(mean))
    variance = covariance.diagonal().copy()
    explained = np.zeros((steps, len(mean)))
    chosen: list[int] = []
    for step in range(steps):
        row = step
        if step >= pending:
            worth = log_expected_improvement(mean, variance, best) + bonuses[step - pending]
            worth[chosen] = -np.inf
            row = int(worth.argmax())
        chosen.append(row)
        best = max(best, mean[row])
        explained[step] = (covariance[row] - explained[:, row] @ explained) / np.sqrt(max(variance[row], 0) + noise)
        variance -= explained[step] ** 2
    return chosen[pending:]
