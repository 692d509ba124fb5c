"""The data that a config asks to have timed."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import cast

import numpy as np

from kernelfarm_kinds.gemm.datatypes import Scalar
from kernelfarm_kinds.gemm.experts import typical_ends
from kernelfarm_kinds.gemm.size import Layout
from kernelfarm_kinds.gemm.timed_data import Fill, TimedData
from kernelfarm_worker.benches.gemm.cases import Case, with_ends
from kernelfarm_worker.benches.gemm.patterns import Floats, Pattern
from kernelfarm_worker.benches.gemm.product import Product, stored

_STARTS = 1 << 14
_RANDOM_RANGE = {Scalar.FLOAT: 100, Scalar.DOUBLE: 1000, Scalar.COMPLEX_FLOAT: 100, Scalar.COMPLEX_DOUBLE: 1000}
_CONSTANTS = {
    Fill.ZERO: 0,
    Fill.ONE: 1,
    Fill.TWO: 2,
    Fill.MINUS_ONE: -1,
    Fill.NAN: math.nan,
    Fill.BAD_INPUT: math.nan,
    Fill.INFINITY: math.inf,
    Fill.BAD_OUTPUT: math.inf,
}
_OF_ELEMENT_NUMBER: dict[Fill, Callable[[Floats], Floats]] = {
    Fill.SERIAL: np.positive,
    Fill.SINE: np.sin,
    Fill.COSINE: np.cos,
    Fill.ABSOLUTE_SINE: lambda numbers: np.abs(np.sin(numbers)),
    Fill.ABSOLUTE_COSINE: lambda numbers: np.abs(np.cos(numbers)),
}


def timed_case(product: Product, data: TimedData) -> Case:
    problem_type, size, scalars = product.problem_type, product.size, product.problem_type.scalars
    random = np.random.default_rng(0)

    def pattern(fill: Fill, scalar: Scalar, layout: Layout, lines_are_rows: bool) -> Pattern:
        lines, length = (layout.rows, layout.columns) if lines_are_rows else (layout.columns, layout.rows)
        zeros = Pattern(np.zeros(length), np.zeros((layout.batch, lines), np.int64), length)
        line = np.arange(lines) + zeros.starts
        if fill is Fill.IDENTITY:
            return Pattern(np.eye(1, lines + length, lines)[0], lines - line, length)
        if fill in (Fill.ROW, Fill.COLUMN):
            if (fill is Fill.COLUMN) == lines_are_rows:
                return replace(zeros, table=np.arange(length, dtype=np.float64))
            return Pattern(np.arange(lines, dtype=np.float64).repeat(length), line * length, length)
        if fill in _OF_ELEMENT_NUMBER:
            numbers = np.arange(line.size * length, dtype=np.float64).reshape(layout.batch, layout.columns, layout.rows)
            table = _OF_ELEMENT_NUMBER[fill]((numbers.transpose(0, 2, 1) if lines_are_rows else numbers).ravel())
            return Pattern(table, np.arange(line.size).reshape(line.shape) * length, length)
        table = _values(fill, scalar, _STARTS + length, product, random)
        return Pattern(table, random.integers(_STARTS, size=line.shape), length)

    def factor(fill: Fill) -> complex:
        value = _values(fill, scalars.compute, 1, product, random)
        return cast(complex, (stored(value, np.dtype(np.int32)) if scalars.compute.is_integer else value).item())

    def in_every_byte(operand: Pattern) -> Pattern:
        if scalars.a is not Scalar.INT8X4:
            return operand
        return replace(operand, table=stored(operand.table, np.dtype(np.int8)).repeat(4).view(np.int32))

    alpha, beta = factor(data.alpha), factor(data.beta)
    case = Case(
        "timed data",
        in_every_byte(pattern(data.a, scalars.a, size.a, problem_type.transpose_a)),
        in_every_byte(pattern(data.b, scalars.b, size.b, not problem_type.transpose_b)),
        pattern(data.c, scalars.dest, size.c, False),
        alpha,
        beta if problem_type.use_beta else 0,
        in_place=data.c_equals_d and size.c == size.d,
    )
    return with_ends(case, typical_ends(size.n, size.batch)) if problem_type.grouped else case


def _values(fill: Fill, scalar: Scalar, count: int, product: Product, random: np.random.Generator) -> Floats:
    """For the fills that do not depend on an element's place."""
    largest = _RANDOM_RANGE.get(scalar, 3)
    draws: dict[Fill, Callable[[int], Floats]] = {
        Fill.RANDOM: lambda count: random.integers(-largest, largest + 1, count).astype(np.float64),
        Fill.RANDOM_NARROW: lambda count: random.uniform(-1, 1, count) * (3 if scalar.is_integer else 1),
        Fill.NORMAL: lambda count: random.standard_normal(count) * (32 if scalar.is_integer else 1),
    }
    if fill in draws:
        return draws[fill](2 * count).view(np.complex128) if scalar.is_complex else draws[fill](count)
    if fill in _CONSTANTS:
        return np.full(count, _CONSTANTS[fill], np.float64)
    if scalar.is_integer:
        return np.full(count, math.inf if fill is Fill.LARGEST else 1.0)
    limits = product.limits(scalar)
    ends = {
        Fill.LARGEST: float(limits.max),
        Fill.SMALLEST_DENORMAL: float(limits.smallest_subnormal),
        Fill.LARGEST_DENORMAL: float(limits.smallest_normal) - float(limits.smallest_subnormal),
    }
    return np.full(count, ends[fill])
