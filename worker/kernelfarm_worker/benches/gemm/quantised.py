"""The cases and references of products with integer weights or block scales."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from kernelfarm_kinds.gemm.operands import operands_of
from kernelfarm_kinds.gemm.quantised_data import QuantisedData, exact_data, real_data
from kernelfarm_worker.benches.gemm.cases import Case, without_c
from kernelfarm_worker.benches.gemm.patterns import Floats, Pattern, rounded
from kernelfarm_worker.benches.gemm.product import Product
from kernelfarm_worker.benches.gemm.reference import PROJECTED_COLUMNS, Reference

_BETA = -2
# Alpha keeps the product below 2 to this power, which half holds.
_LARGEST_POWER = 13
# Without C to cancel it, a sum of more terms would be too large to project exactly.
_TERMS_WITHOUT_C = 256
_MOST_ELEMENTS_COMPARED = 1 << 16
_LARGEST_WEIGHT = 1023
# Scaled this far either way, sums of bfloat16 still fit a float.
_FARTHEST_POWER = 90


def exact_check(product: Product, seed: int, *, reads_c: bool = True) -> tuple[Case, Reference]:
    """C cancels the leading bits of the product. What is left fits D exactly, so that a single lost term shows."""
    size, random = product.size, _random(product, seed)
    data = exact_data(product.problem_type, size, product.encoding, random, None if reads_c else _TERMS_WITHOUT_C)
    alpha = 2.0 ** min(_LARGEST_POWER - int(np.abs(data.product).max()).bit_length(), -1) if reads_c else 1
    dtype = product.dtype(product.problem_type.scalars.dest)
    c = rounded(alpha * data.product / -_BETA + random.choice([-1.0, 1.0], size.m), dtype)
    case = _case(f"exact check (seed {seed})", product, data, c, alpha, _BETA, exact=True)
    case = case if reads_c else without_c(case)
    d = rounded(alpha * data.product + case.beta * c + product.epilogue.addend, dtype)
    if size.m * size.n <= _MOST_ELEMENTS_COMPARED:
        return case, Reference(d[None, data.token_of], None, None)
    # Every element is a multiple of alpha, and the device's sums of them must stay exact in float.
    most = 2**24 * alpha / (min(size.n, PROJECTED_COLUMNS) * max(float(np.abs(d).max()), 1))
    weights = _weights(size.n, min(int(most), _LARGEST_WEIGHT), random)
    return case, Reference((np.bincount(data.token_of, weights) @ d)[None], weights, None)


def real_check(product: Product, seed: int) -> tuple[Case, Reference]:
    size, random = product.size, _random(product, seed + 100)
    data = real_data(product.problem_type, size, product.encoding, random)
    assert data.squares is not None
    dtype = product.dtype(product.problem_type.scalars.dest)
    c = rounded(random.standard_normal(data.product.shape, np.float32), dtype)
    alpha = 1.375 * 2.0 ** -(size.k.bit_length() // 2)
    case = _case(f"real check (seed {seed})", product, data, c, alpha, -0.625, exact=False)
    d = alpha * data.product + case.beta * c + product.epilogue.addend
    variance = alpha**2 * data.squares + abs(case.beta) ** 2 * c**2 + product.epilogue.addend**2
    if size.m * size.n <= _MOST_ELEMENTS_COMPARED:
        return case, Reference(d[None, data.token_of], None, np.sqrt(variance)[None, data.token_of])
    weights = _weights(size.n, _LARGEST_WEIGHT, random)
    # Equal tokens have equal errors, so their weights add before they are squared.
    totals = np.bincount(data.token_of, weights)
    squares = np.maximum(totals**2, np.bincount(data.token_of, weights**2))
    return case, Reference((totals @ d)[None], weights, np.sqrt(squares @ variance)[None])


def timed_case(product: Product) -> Case:
    data = real_data(product.problem_type, product.size, product.encoding, _random(product, 0))
    return _case("timed data", product, data, np.zeros_like(data.product), 1, 0, exact=False)


def extreme_cases(product: Product, exact: Case) -> Iterator[Case]:
    """The exact case, with B and then the scales of A near the ends of their ranges. Alpha scales it back."""
    operands = {each.name: each.scalar(product.problem_type) for each in operands_of(product.problem_type)}
    # Weights reach 2 ** 10 times the least scale. Zero points lie among the scales, and cannot be scaled with them.
    headroom = {"b": 1} if product.problem_type.zeros else {"b": 1, "scale_a": 11}
    for name, bits in headroom.items():
        limits = product.limits(operands[name])
        highest = math.frexp(float(limits.max))[1] - bits
        for power in (max(limits.minexp, -_FARTHEST_POWER), min(highest, _FARTHEST_POWER)):
            patterns = exact.patterns
            table = np.asarray(patterns[name].table, np.float64) * 2.0**power
            patterns[name] = replace(patterns[name], table=table)
            yield replace(
                exact,
                name=f"check with {'B' if name == 'b' else 'scales'} times 2^{power}",
                b=patterns["b"],
                others={each: patterns[each] for each in exact.others},
                alpha=exact.alpha * 2.0**-power,
            )


def _case(name: str, product: Product, data: QuantisedData, c: Floats, alpha: float, beta: float, exact: bool) -> Case:
    """`c` has a column for each distinct token."""
    problem_type, size = product.problem_type, product.size
    rows = {each.name: each.layout(problem_type, size).rows for each in operands_of(problem_type)}
    patterns = {name: Pattern(table, starts[None], rows[name]) for name, (table, starts) in data.operands.items()}
    a, b, c_pattern = patterns.pop("a"), patterns.pop("b"), Pattern(c.ravel(), data.token_of[None] * size.m, size.m)
    return Case(name, a, b, c_pattern, alpha, beta * problem_type.use_beta, exact, others=patterns)


def _weights(count: int, largest: int, random: np.random.Generator) -> Floats:
    magnitudes = random.integers(largest // 2, max(largest, 1), count) + 1
    return np.asarray(magnitudes * random.choice([-1.0, 1.0], count))


def _random(product: Product, seed: int) -> np.random.Generator:
    return np.random.default_rng([seed, product.size.m, product.size.n, product.size.k])
