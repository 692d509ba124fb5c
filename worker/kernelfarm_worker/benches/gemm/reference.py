"""What a kernel should have computed, and how far from it a correct one can be. It is all NumPy, in double."""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from kernelfarm_kinds.gemm.datatypes import Scalar
from kernelfarm_kinds.gemm.packing import BLOCK
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_shared.architectures import KernelPath
from kernelfarm_worker.benches.bench import WrongResult
from kernelfarm_worker.benches.gemm.cases import Case
from kernelfarm_worker.benches.gemm.patterns import Floats, Pattern
from kernelfarm_worker.benches.gemm.product import Product

# The device sums this many columns in float. With |D| < 2 ** 7 and weights below 2 ** 10, that is exact.
PROJECTED_COLUMNS = 128
_WEIGHTS = 512, 1024

_MOST_ELEMENTS_COMPARED = 1 << 16
_MOST_INPUTS_MULTIPLIED = 1 << 19
# NVIDIA's FP8 matrix units keep about this many bits of a running sum.
_FLOAT8_MATRIX_PRECISION = 13
# Rounding errors are random. These multiples of their scale leave a correct kernel about one chance in 10 ** 12.
_ACCUMULATOR_MARGIN = 8
_OUTPUT_MARGIN = 6


@dataclass(frozen=True)
class Reference:
    """Either all of D, by batch, column and row; or D times `weights`, by batch and row."""

    values: Floats
    weights: Floats | None
    # The root of the sum of the squares of the terms in each value.
    scale: Floats | None


def reference_for(case: Case, product: Product, seed: int) -> Reference:
    size, problem_type = product.size, product.problem_type
    weights = None
    if not _is_small(size):
        random = np.random.default_rng([seed, size.n])
        weights = random.integers(*_WEIGHTS, size.n) * random.choice([-1.0, 1.0], size.n)
    a = case.a.conjugated() if problem_type.conjugate_a else case.a
    b = case.b.conjugated() if problem_type.conjugate_b else case.b
    pairs = zip(a.unpacked(), b.unpacked(), strict=True) if problem_type.scalars.a is Scalar.INT8X4 else [(a, b)]
    scales = product.epilogue.row_scales, product.epilogue.column_scales
    ends = case.others["ends"].table if problem_type.grouped else None

    def multiplied(a: Pattern, b: Pattern, weights: Floats | None, power: int) -> Floats:
        if ends is not None:
            return _grouped_product(a, b, weights, ends)
        return _product(a, b, weights, *(each**power for each in scales))

    values = case.alpha * sum(multiplied(*pair, weights, 1) for pair in pairs)
    values = values + _added(case.c, case.beta, product.epilogue.addend, weights)
    if case.exact:
        return Reference(values, weights, None)
    squares = None if weights is None else weights**2
    variance = abs(case.alpha) ** 2 * multiplied(a.squared(), b.squared(), squares, 2)
    variance = variance + _added(case.c.squared(), abs(case.beta) ** 2, product.epilogue.addend**2, squares)
    return Reference(values, weights, np.sqrt(variance))


def compare(seen: Floats, reference: Reference, product: Product, path: KernelPath, check: str) -> None:
    tolerance = np.broadcast_to(_tolerance(reference, product, path), seen.shape)
    wrong = ~(np.abs(seen - reference.values) <= tolerance)
    if not wrong.any():
        return
    first = np.unravel_index(wrong.argmax(), wrong.shape)
    if reference.weights is None:
        what, where = "elements of D", f"row {first[2]}, column {first[1]}"
    else:
        what, where = "projected rows of D", f"row {first[1]}"
    raise WrongResult(
        f"{check}: {wrong.sum()} of {wrong.size} {what} are wrong. The first, {where} of batch {first[0]}, "
        f"is {seen[first]:.9g} and should be {reference.values[first]:.9g} ± {tolerance[first]:.3g}"
    )


def _is_small(size: Size) -> bool:
    return (
        size.batch * size.m * size.n <= _MOST_ELEMENTS_COMPARED
        and size.batch * size.k * (size.m + size.n) <= _MOST_INPUTS_MULTIPLIED
    )


def _product(a: Pattern, b: Pattern, weights: Floats | None, row_scales: Floats, column_scales: Floats) -> Floats:
    if weights is None:
        return np.asarray(b.lines().transpose(0, 2, 1) @ a.lines() * np.outer(column_scales, row_scales))
    return np.asarray(a.sum_of_lines(b.dot_each_line(weights * column_scales)) * row_scales)


def _grouped_product(a: Pattern, b: Pattern, weights: Floats | None, ends: Floats) -> Floats:
    parts = []
    for expert, (begin, end) in enumerate(itertools.pairwise([0, *ends])):
        if begin < end:
            own_a, own_b = replace(a, starts=a.starts[expert, None]), Pattern(b.table, b.starts + begin, end - begin)
            own_weights = None if weights is None else weights[begin:end]
            parts.append(_product(own_a, own_b, own_weights, np.ones(a.length), np.ones(end - begin)))
    return np.concatenate(parts, axis=1) if weights is None else np.asarray(sum(parts))


def _added(c: Pattern, beta: complex, addend: Floats, weights: Floats | None) -> Floats:
    if weights is None:
        return addend + beta * c.lines() if beta else addend
    addend = addend * weights.sum()
    return np.asarray(addend + beta * c.sum_of_lines(np.broadcast_to(weights, c.starts.shape)) if beta else addend)


def _tolerance(reference: Reference, product: Product, path: KernelPath) -> Floats | float:
    if reference.scale is None:
        return 0.0
    scalars, k = product.problem_type.scalars, product.size.k
    if product.problem_type.block_scales and path is not KernelPath.VECTOR:
        # The matrix units sum one block at a time. Adding the blocks in float loses far less.
        k = min(k, BLOCK)
    # Beside the K additions, alpha and beta round a few times.
    roundings = math.sqrt(k + 4)
    precision = scalars.compute.precision
    if path is not KernelPath.VECTOR and (scalars.a.bytes < 4 or product.problem_type.xfloat32):
        # On narrow inputs, matrix units cut their sum off after each step instead of rounding it. Those errors add up.
        roundings += k / (8 if scalars.a.bytes == 4 else 16)
        precision = _FLOAT8_MATRIX_PRECISION if scalars.a.is_float8 else max(precision, Scalar.FLOAT.precision)
    relative = _ACCUMULATOR_MARGIN * roundings * 2.0**-precision
    if product.problem_type.weight_bits and path is not KernelPath.VECTOR:
        # Each scaled weight may be rounded to the type of B.
        relative += _OUTPUT_MARGIN * 2.0**-scalars.b.precision
    output_rounding = 2.0**-scalars.dest.precision
    # Half has so few exponents that small products lose bits, in the accumulator as in the output.
    underflow = float(product.limits(scalars.dest).smallest_subnormal)
    if scalars.compute is Scalar.HALF:
        underflow *= 4
    if reference.weights is not None:
        projection = Scalar.DOUBLE if scalars.dest.precision == Scalar.DOUBLE.precision else Scalar.FLOAT
        relative += _OUTPUT_MARGIN * output_rounding
        relative += _ACCUMULATOR_MARGIN * math.sqrt(PROJECTED_COLUMNS) * 2.0**-projection.precision
        underflow *= _OUTPUT_MARGIN * float(np.linalg.norm(reference.weights))
    return relative * reference.scale + 2 * output_rounding * np.abs(reference.values) + underflow
