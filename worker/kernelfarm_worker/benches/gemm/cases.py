"""The inputs on which kernels are checked."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from kernelfarm_kinds.gemm.datatypes import Scalar
from kernelfarm_kinds.gemm.experts import Ends
from kernelfarm_kinds.gemm.size import Layout
from kernelfarm_worker.benches.gemm.patterns import Floats, Integers, Pattern, rounded
from kernelfarm_worker.benches.gemm.product import Product

# A table is a random half followed by its negative, and a line starts at one of this many places in either.
_STARTS = 1024
_ALPHA, _BETA = 2, -3
_MOST_UNCANCELLED = 32
# The bits of a float that xfloat32 keeps.
_XFLOAT32_BITS = 0xFFFFE000
# Half counts exactly to 2048, and FP8 matrix units beyond that. A sum of this many random signs has a standard
# deviation of 181, so that limit lies 11 of them away, in whatever order the terms are added.
_MOST_TERMS_IN_NARROW_SUM = 1 << 15


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    a: Pattern
    b: Pattern
    c: Pattern
    alpha: complex
    beta: complex
    exact: bool = False
    # C and D are one buffer.
    in_place: bool = False
    # The other operands that change from case to case, by their names.
    others: Mapping[str, Pattern] = field(default_factory=dict)

    @property
    def patterns(self) -> dict[str, Pattern]:
        return {"a": self.a, "b": self.b, "c": self.c, **self.others}


def exact_case(product: Product, seed: int) -> Case:
    """Every term is 1 or -1, so that a single lost one shows, and every partial sum is exact.

    All but a few k come in pairs, at random places, whose terms cancel. So D stays small enough to be exact even in
    8 bits, as projections need. The last k is always among the few.
    """
    size, scalars = product.size, product.problem_type.scalars
    random = np.random.default_rng([seed, size.m, size.n, size.k])
    if scalars.a.is_integer:
        return _integer_case(product, seed, random)
    units: list[complex]
    alpha: complex
    beta: complex
    units, alpha, beta, most = [-1.0, 1.0], _ALPHA, _BETA, _MOST_UNCANCELLED
    if scalars.a.is_complex:
        units, alpha, beta, most = [-1 - 1j, -1 + 1j, 1 - 1j, 1 + 1j], _ALPHA + 1j, _BETA + 2j, _MOST_UNCANCELLED // 2
    uncancelled = min(size.k, most, (2**scalars.dest.precision - abs(_BETA)) // _ALPHA)
    uncancelled -= (size.k - uncancelled) % 2
    first, second = random.permutation(max(size.k - 1, 0))[: size.k - uncancelled].reshape(2, -1)

    def signs(lines: int, length: int, layout: Layout) -> Pattern:
        return _mirrored(random.choice(np.array(units), _STARTS + length), lines, length, layout, random)

    a, b, c = signs(size.k, size.m, size.a), signs(size.k, size.n, size.b), signs(size.n, size.m, size.c)
    a.starts[:, second] = a.starts[:, first]
    b.starts[:, second] = (b.starts[:, first] + len(b.table) // 2) % len(b.table)
    if scalars.compute is Scalar.HALF or scalars.a.is_float8:
        spare = slice(_MOST_TERMS_IN_NARROW_SUM // 2, None)
        a = _with_zero_lines(a, np.concatenate([first[spare], second[spare]]))
    return Case(f"exact check (seed {seed})", a, b, c, alpha, beta * product.problem_type.use_beta, exact=True)


def _integer_case(product: Product, seed: int, random: np.random.Generator) -> Case:
    """Integers are exact anyway, so A and B take every value."""
    size, limit = product.size, 1 << (8 * product.problem_type.scalars.a.bytes - 1)

    def whole(limit: int, lines: int, length: int, layout: Layout) -> Pattern:
        table = random.integers(-limit, limit, 2 * _STARTS + length).astype(np.float64)
        starts = random.integers(2 * _STARTS, size=(layout.batch if layout.batch_stride else 1, lines))
        return Pattern(table, np.broadcast_to(starts, (layout.batch, lines)), length)

    a, b = whole(limit, size.k, size.m, size.a), whole(limit, size.k, size.n, size.b)
    c, beta = whole(1 << 26, size.n, size.m, size.c), _BETA * product.problem_type.use_beta
    return Case(f"exact check (seed {seed})", a, b, c, _ALPHA, beta, exact=True)


def real_case(product: Product, seed: int) -> Case:
    """Normal values. Alpha brings D near 1, which is in the range of every output type."""
    size, scalars = product.size, product.problem_type.scalars
    random = np.random.default_rng([seed, size.m, size.n, size.k, 1])
    if scalars.a.is_integer:
        return _integer_case(product, seed + 100, random)
    turn = 1 + 0.5j if scalars.a.is_complex else 1

    def normal(scalar: Scalar, lines: int, length: int, layout: Layout) -> Pattern:
        values = random.standard_normal((_STARTS + length) * (1 + scalar.is_complex))
        if product.problem_type.xfloat32:
            values = (values.astype(np.float32).view(np.uint32) & _XFLOAT32_BITS).view(np.float32).astype(np.float64)
        half = rounded(values.view(np.complex128) if scalar.is_complex else values, product.dtype(scalar))
        return _mirrored(half, lines, length, layout, random)

    return Case(
        f"real check (seed {seed})",
        normal(scalars.a, size.k, size.m, size.a),
        normal(scalars.b, size.k, size.n, size.b),
        normal(scalars.dest, size.n, size.m, size.c),
        alpha=1.375 * turn * 2.0 ** -(size.k.bit_length() // 2),
        beta=-0.625 * turn * product.problem_type.use_beta,
    )


def with_ends(case: Case, ends: Ends) -> Case:
    """Spreads the columns of a grouped product over its experts."""
    return replace(case, others={"ends": Pattern(ends, np.zeros((1, 1), np.int64), len(ends))})


def without_c(case: Case) -> Case:
    """What most callers ask for. With beta = 0, C must not be read."""
    poisoned = replace(case.c, table=np.full_like(case.c.table, math.nan))
    return replace(case, name="check with beta = 0 and NaN in C", c=poisoned, alpha=1, beta=0)


def in_place(case: Case) -> Case:
    return replace(case, name="check with C and D in one buffer", in_place=True)


def extreme_cases(product: Product, exact: Case) -> Iterator[Case]:
    """The exact case, scaled by powers of two to the ends of each input's range. Alpha scales it back."""
    scalars = product.problem_type.scalars
    if scalars.a.is_integer:
        return
    compute = product.limits(scalars.compute)
    # Sums of up to 2 ** 11 terms, and alpha, must stay normal numbers of the compute type.
    lowest, highest = compute.minexp + 2, compute.maxexp - 13

    def ends(scalar: Scalar) -> tuple[int, int]:
        limits = product.limits(scalar)
        return limits.minexp, math.frexp(float(limits.max))[1] - 1

    for end_a in ends(scalars.a):
        for end_b in ends(scalars.b):
            excess = end_a + end_b - min(max(end_a + end_b, lowest), highest)
            power_a, power_b = end_a - excess // 2, end_b - (excess - excess // 2)
            yield replace(
                exact,
                name=f"check with A = ±2^{power_a} and B = ±2^{power_b}",
                a=exact.a.scaled(2.0**power_a),
                b=exact.b.scaled(2.0**power_b),
                alpha=exact.alpha * 2.0 ** -(power_a + power_b),
            )


def _mirrored(half: Floats, lines: int, length: int, layout: Layout, random: np.random.Generator) -> Pattern:
    shape = layout.batch, lines
    starts = random.integers(_STARTS, size=shape) + len(half) * random.integers(2, size=shape)
    if layout.batch_stride == 0:
        starts[:] = starts[0]
    return Pattern(np.concatenate([half, -half]), starts, length)


def _with_zero_lines(pattern: Pattern, lines: Integers) -> Pattern:
    if not len(lines):
        return pattern
    starts = pattern.starts.copy()
    starts[:, lines] = len(pattern.table)
    return Pattern(np.concatenate([pattern.table, np.zeros(pattern.length)]), starts, pattern.length)
