"""Makes the content of an array on the host."""

from collections.abc import Mapping
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelfarm_kinds.numpy_types import dtype_named
from kernelfarm_kinds.user_kernels.definition import Array, Fill
from kernelfarm_kinds.user_kernels.formulas import FUNCTIONS, FormulaError, evaluate, names_in, whole_number
from kernelfarm_worker.benches.bench import Unfit

# A formula gets all values of `i` in a piece at once.
_PIECE = 1 << 20
_ELEMENTWISE = {
    **FUNCTIONS,
    **{name: getattr(np, name) for name in ("abs", "ceil", "floor", "gcd", "log2", "round", "sqrt", "sin", "cos")},
    "int": np.trunc,
    "float": np.float64,
    "min": lambda *values: reduce(np.minimum, values),
    "max": lambda *values: reduce(np.maximum, values),
}


def dtype_of(array: Array) -> np.dtype[Any]:
    return dtype_named(array.type)


def bytes_of(array: Array, size: Mapping[str, int]) -> int:
    return whole_number(array.count, size) * dtype_of(array).itemsize


def content_of(array: Array, fill: Fill, size: Mapping[str, int], files: Mapping[str, Path]) -> NDArray[Any]:
    """Returns the array as this fill makes it. Raises Unfit."""
    dtype, count = dtype_of(array), whole_number(array.count, size)
    if fill.method == "file":
        path = files[fill.digests[0]]
        if (found := path.stat().st_size) != count * dtype.itemsize:
            raise Unfit(f"{array.name} has {count:,} {array.type} elements, but its file has {found:,} bytes")
        return np.fromfile(path, dtype)
    content = np.empty(count, dtype)
    # Arrays with the same seed must still differ, or a kernel that mixes them up would pass.
    random = np.random.default_rng([fill.seed, *array.name.encode()])
    for start in range(0, count, _PIECE):
        piece = content[start : start + _PIECE]
        if fill.method == "formula":
            _fill_by_formula(piece, start, array, fill, size)
        elif dtype.kind == "c":
            piece[:] = _drawn(random, fill, len(piece)) + 1j * _drawn(random, fill, len(piece))
        else:
            drawn = _drawn(random, fill, len(piece))
            piece[:] = np.floor(drawn) if dtype.kind in "biu" else drawn
    return content


def _drawn(random: np.random.Generator, fill: Fill, count: int) -> NDArray[np.float64]:
    return random.uniform(fill.low, fill.high, count) if fill.method == "uniform" else random.standard_normal(count)


def _fill_by_formula(piece: NDArray[Any], start: int, array: Array, fill: Fill, size: Mapping[str, int]) -> None:
    indices = {"i": np.arange(start, start + len(piece))} if "i" in names_in(fill.formula) else {}
    try:
        with np.errstate(divide="raise", invalid="raise"):
            piece[:] = evaluate(fill.formula, {**size, **indices}, _ELEMENTWISE)
    except (FormulaError, ArithmeticError, TypeError, ValueError) as error:
        raise Unfit(f"{array.name} cannot be filled: {error}") from None
