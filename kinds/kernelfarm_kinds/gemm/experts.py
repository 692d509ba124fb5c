"""How the columns of a grouped product are spread over its experts. Only the device knows that in a real call."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.gemm.tiling import ceil_div

Ends = NDArray[np.int32]

# A token goes to a quarter of the experts, and to at most this many, as in Mixtral and Qwen3.
_MOST_CHOSEN = 8
# The standard deviation of the logarithm of an expert's popularity.
_SKEW = 0.3
# Beyond this many columns for each expert, it no longer matters that a token's experts differ.
_COLUMNS_BY_TOKEN = 8


@lru_cache(maxsize=4096)
def typical_ends(columns: int, experts: int) -> Ends:
    """Returns where each expert's columns end, if tokens choose at random among somewhat unequally popular experts."""
    random, chosen = np.random.default_rng(experts), min(max(experts // 4, 1), _MOST_CHOSEN)
    popularity = random.lognormal(0, _SKEW, experts)
    if columns > _COLUMNS_BY_TOKEN * experts or experts * columns > 1 << 22:
        counts = random.multinomial(columns, popularity / popularity.sum())
    else:
        waits = random.exponential(1 / popularity, (ceil_div(columns, chosen), experts))
        counts = np.bincount(waits.argsort()[:, :chosen].ravel()[:columns], minlength=experts)
    ends = counts.cumsum().astype(np.int32)
    ends.flags.writeable = False
    return ends


def uneven_ends(columns: int, experts: int, random: np.random.Generator) -> Ends:
    """One expert has about a third of the columns, and at least a third of the experts have none."""
    order = random.permutation(experts)
    shares = np.zeros(experts)
    shares[order[: max(2 * experts // 3, 1)]] = random.exponential(size=max(2 * experts // 3, 1))
    shares[order[0]] += shares.sum() / 2
    return random.multinomial(columns, shares / shares.sum()).cumsum().astype(np.int32)


def used_experts(size: Size) -> int:
    """Returns how many experts have any columns in the typical spread."""
    return int(np.count_nonzero(np.diff(typical_ends(size.n, size.batch), prepend=0)))


def as_batch(problem_type: ProblemType, size: Size) -> Size:
    """Returns a plain batch with about the same work, for estimates. Any other product's size stays as it is."""
    if not problem_type.grouped or 0 in (size.n, size.batch):
        return size
    used = used_experts(size)
    return size._replace(n=ceil_div(size.n, used), batch=used)
