"""Predicts a kernel's time on a size that was never tuned, from its times on those that were.

The time is a sum of costs that follow from the kernel's tile: rounds of work groups over the compute units, slabs of K,
bytes moved. Their weights are fitted to each kernel, and the fit's errors on nearby sizes then correct the sum.
The C export repeats `predict`, `costs` and `place`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.gemm.solution import Solution
from kernelfarm_kinds.gemm.tiling import ceil_div

Floats = NDArray[np.float64]

# How the time is shared among the costs where the measurements cannot tell, and how hard that pulls.
_USUAL_SHARES = np.array([0.1, 0.3, 0.2, 0.1, 0.1, 0.05, 0.1, 0.05])
_PULL = 0.1
# Distances are in doublings of the dimensions. A measurement this far off corrects half of its error.
REACH = 2.0
NEAR = 0.25
DOUBT_PER_DOUBLING = 0.04
# No kernel is expected to get through its tiles much faster than it has ever been seen to.
_BEST_CASE = 0.7


def costs(solution: Solution, size: Size, compute_units: int) -> list[float]:
    tile_m, tile_n = solution.macro_tile
    pieces = ceil_div(size.m, tile_m) * ceil_div(size.n, tile_n) * size.batch * solution.global_split_u
    slabs = max(ceil_div(size.k, solution.depth_u * solution.global_split_u), 1)
    rounds, even_share = ceil_div(pieces, compute_units), pieces * slabs / compute_units
    longest: list[float] = [rounds * slabs, ceil_div(rounds, 2) * slabs, slabs]
    if solution.stream_k:
        longest = [min(each, math.ceil(even_share)) for each in longest]
    return [
        1,
        even_share,
        *longest,
        rounds,
        (size.m + size.n) * (size.k + 1) * size.batch,
        size.m * size.n * size.batch,
    ]


def place(size: Size) -> list[float]:
    unaligned = (size.a.leading | size.b.leading) % 8 != 0
    return [*(math.log2(max(side, 1)) for side in (size.m, size.n, size.batch, size.k)), 2.0 * unaligned]


@dataclass(frozen=True)
class Estimate:
    solution: Solution
    weights: Floats
    # Nanoseconds for one slab on every compute unit.
    least_slab_ns: float
    places: Floats
    log_errors: Floats

    @classmethod
    def fit(cls, solution: Solution, timed: Sequence[tuple[Size, int]], compute_units: int) -> Self:
        from scipy.optimize import nnls

        relative = np.array([np.divide(costs(solution, size, compute_units), time) for size, time in timed])
        # In these units, a weight of 1 makes that cost the whole time of some size.
        units = 1 / relative.max(axis=0)
        system = np.vstack([relative * units, _PULL * np.eye(len(units))])
        weights = units * nnls(system, np.concatenate([np.ones(len(timed)), _PULL * _USUAL_SHARES]))[0]
        places = np.array([place(size) for size, _ in timed])
        return cls(solution, weights, _BEST_CASE * float(units[1]), places, -np.log(relative @ weights))

    def predict(self, size: Size, compute_units: int) -> float:
        own = costs(self.solution, size, compute_units)
        squares = np.square(self.places - place(size)).sum(axis=1)
        say = 1 / np.square(squares + NEAR)
        correction = say @ self.log_errors / (say.sum() + 1 / (REACH**2 + NEAR) ** 2)
        time = max(float(self.weights @ own) * math.exp(correction), self.least_slab_ns * own[1])
        return time * (1 + DOUBT_PER_DOUBLING * math.sqrt(squares.min()))
