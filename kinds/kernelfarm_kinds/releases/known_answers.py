"""Products with exact results, which prove a kernel where the farm has not run it."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from kernelfarm_kinds.gemm.epilogue_data import epilogue_data
from kernelfarm_kinds.gemm.experts import uneven_ends
from kernelfarm_kinds.gemm.operands import operands_of
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.promises import broken_promise
from kernelfarm_kinds.gemm.quantised_data import exact_data
from kernelfarm_kinds.gemm.size import Layout, Size
from kernelfarm_kinds.gemm.solution import Solution
from kernelfarm_kinds.numpy_types import dtype_named
from kernelfarm_shared.architectures import Architecture

# This size has whole tiles and edges both ways, a whole slab of K and a tail, and odd leading dimensions.
CHECKED_SIZE = 35, 33, 2, 19
# Likewise, with several blocks of scales each way.
_QUANTISED_SIZE = 147, 33, 1, 275
# Likewise, with enough experts for two rounds of the search among them.
_GROUPED_SIZE = 35, 150, 18, 19
# An inner product has about this many terms other than 0. More would exceed what the narrow types hold exactly.
_TERMS = 24
# Tiles divide it, so a side that loses a multiple of it keeps its edge.
_PERIOD = 512


def known_answer(
    problem_type: ProblemType, architecture: Architecture, size: Size | None = None, alpha: int = 1, beta: int = 1
) -> tuple[Size, dict[str, NDArray[Any]]]:
    """Returns a size and the buffer of each operand, by its name. That of `d` holds the right answer.

    Between D's columns lies what C has there, or 0 if the two are laid out differently.
    """
    size, random = size or general_size(problem_type), np.random.default_rng(0)
    if problem_type.is_quantised:
        return size, _quantised_answer(problem_type, architecture, size, alpha, beta)
    a, b, c = (random.integers(0, 3, each.elements).astype(np.float32) for each in (size.a, size.b, size.c))
    a *= random.random(a.size) * size.k < _TERMS
    epilogue = epilogue_data(problem_type, size)
    left, right = _matrices(a, size.a, problem_type.transpose_a), _matrices(b, size.b, problem_type.transpose_b)
    d = c.copy() if size.c == size.d else np.zeros(size.d.elements, np.float32)
    ends = uneven_ends(size.n, size.batch, random)
    if problem_type.grouped:
        runs = zip(left, np.split(right[0], ends[:-1], axis=1), strict=True)
        product = np.hstack([weights @ tokens for weights, tokens in runs])
    else:
        product = left @ right
    product = epilogue.scale * alpha * product * np.outer(epilogue.row_scales, epilogue.column_scales)
    _matrices(d, size.d)[...] = product + beta * _matrices(c, size.c) + epilogue.addend[:, None]
    values: dict[str, NDArray[Any]] = {"a": a, "b": b, "c": c, "d": d, "ends": ends, **epilogue.values}
    return size, {
        each.name: values[each.name].astype(
            dtype_named(each.scalar(problem_type).dtype_name(architecture.float8_encoding))
        )
        for each in operands_of(problem_type)
    }


def _quantised_answer(
    problem_type: ProblemType, architecture: Architecture, size: Size, alpha: int, beta: int
) -> dict[str, NDArray[Any]]:
    random, encoding = np.random.default_rng(0), architecture.float8_encoding
    data, epilogue = exact_data(problem_type, size, encoding, random, _TERMS), epilogue_data(problem_type, size)
    operands = {each.name: each for each in operands_of(problem_type)}
    buffers = {}
    for name, (table, starts) in data.operands.items():
        layout = operands[name].layout(problem_type, size)
        buffers[name] = np.zeros(layout.elements, table.dtype)
        places = np.arange(layout.columns)[:, None] * layout.leading + np.arange(layout.rows)
        buffers[name][places] = table[starts[:, None] + np.arange(layout.rows)]
    c = random.integers(0, 3, size.c.elements).astype(np.float32)
    d = c.copy() if size.c == size.d else np.zeros(size.d.elements, np.float32)
    product = data.product[data.token_of].T
    _matrices(d, size.d)[...] = alpha * product + beta * _matrices(c, size.c) + epilogue.addend[:, None]
    dtype = dtype_named(problem_type.scalars.dest.dtype_name(encoding))
    results: dict[str, NDArray[Any]] = {"c": c, "d": d, **epilogue.values}
    return buffers | {name: each.astype(dtype) for name, each in results.items()}


def general_size(problem_type: ProblemType) -> Size:
    """Returns the size on which a general kernel is checked."""
    if problem_type.grouped:
        return Size.of(problem_type, _GROUPED_SIZE)
    return Size.of(problem_type, _QUANTISED_SIZE if problem_type.is_quantised else CHECKED_SIZE)


def size_to_check(problem_type: ProblemType, solution: Solution, called: Size) -> Size:
    """Returns a small size with several tiles and the edges of `called`, or `called` if the kernel needs that."""
    m, n, k = (min(side, _PERIOD + side % _PERIOD) for side in (called.m, called.n, called.k))
    dimensions = m, n, min(called.batch, _GROUPED_SIZE[2] if problem_type.grouped else 2), k
    leading = (-(-each.rows // 16) * 16 for each in Size.of(problem_type, dimensions)[4:])
    small = Size.of(problem_type, (*dimensions, *leading))
    return called.at_offsets(0, 0, 0, 0) if broken_promise(problem_type, solution, small) else small


def _matrices(buffer: NDArray[Any], layout: Layout, transposed: bool = False) -> NDArray[Any]:
    steps = [buffer.itemsize * each for each in (layout.batch_stride, 1, layout.leading)]
    view = as_strided(buffer, (layout.batch, layout.rows, layout.columns), steps)
    return view.mT if transposed else view
