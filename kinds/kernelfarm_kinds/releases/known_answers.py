"""Products whose every sum is exact, which prove a kernel where the farm has not run it."""

from typing import Any

import ml_dtypes  # noqa: F401  (gives NumPy the narrow types)
import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.promises import broken_promise
from kernelfarm_kinds.gemm.size import Layout, Size
from kernelfarm_kinds.gemm.solution import Solution
from kernelfarm_shared.architectures import Architecture

# Whole tiles and edges both ways, a whole slab of K and a tail, and odd leading dimensions.
CHECKED_SIZE = 35, 33, 2, 19
# More terms other than 0 would pass what the narrow types can hold.
_TERMS = 24
# Tiles divide it, so a side that loses a multiple of it keeps its edge.
_PERIOD = 512


def known_answer(
    table_type: ProblemType, architecture: Architecture, size: Size | None = None, alpha: int = 1, beta: int = 1
) -> tuple[Size, dict[str, NDArray[Any]]]:
    """The buffers of a product, and under `d` what it must give. Between D's columns lies what C has there, or 0."""
    size, random = size or Size.of(table_type, CHECKED_SIZE), np.random.default_rng(0)
    a, b, c = (random.integers(0, 3, each.elements).astype(np.float32) for each in (size.a, size.b, size.c))
    a *= random.random(a.size) * size.k < _TERMS
    bias = random.integers(0, 3, size.m).astype(np.float32) * table_type.bias
    left, right = _matrices(a, size.a, table_type.transpose_a), _matrices(b, size.b, table_type.transpose_b)
    d = c.copy() if size.c == size.d else np.zeros(size.d.elements, np.float32)
    _matrices(d, size.d)[...] = alpha * left @ right + beta * _matrices(c, size.c) + bias[:, None]
    of_a, of_b, of_d, _ = (each.dtype_name(architecture.float8_encoding) for each in table_type.scalars)
    typed = {"a": (a, of_a), "b": (b, of_b), "c": (c, of_d), "d": (d, of_d), "bias": (bias, of_d)}
    buffers = {name: values.astype(dtype) for name, (values, dtype) in typed.items()}
    return size, buffers | {"scale_a": np.array([2], np.float32), "scale_b": np.array([0.5], np.float32)}


def size_to_check(problem_type: ProblemType, solution: Solution, called: Size) -> Size:
    """A small one with several tiles and the edges of `called`, unless the kernel's promises forbid it."""
    m, n, k = (min(side, _PERIOD + side % _PERIOD) for side in (called.m, called.n, called.k))
    dimensions = m, n, min(called.batch, 2), k
    leading = (-(-each.rows // 16) * 16 for each in Size.of(problem_type, dimensions)[4:])
    small = Size.of(problem_type, (*dimensions, *leading))
    return called.at_offsets(0, 0, 0, 0) if broken_promise(problem_type, solution, small) else small


def _matrices(buffer: NDArray[Any], layout: Layout, transposed: bool = False) -> NDArray[Any]:
    steps = [buffer.itemsize * each for each in (layout.batch_stride, 1, layout.leading)]
    view = as_strided(buffer, (layout.batch, layout.rows, layout.columns), steps)
    return view.mT if transposed else view
