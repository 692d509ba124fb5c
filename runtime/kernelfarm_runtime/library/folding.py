"""Brings vectors and several batch dimensions into the shapes that kernels take, as `numpy.matmul` does."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pyopencl.array import Array

from kernelfarm_runtime.library.operands import Operands, batch_of_product
from kernelfarm_runtime.library.packed_weights import PackedWeights
from kernelfarm_shared.errors import InputError


def needs_folding(a: Any, b: Any) -> bool:
    if isinstance(a, PackedWeights) or isinstance(b, PackedWeights):
        return False
    try:
        return not (1 < a.ndim < 4 and 1 < b.ndim < 4)
    except AttributeError:
        # Nested lists have no shape until they are folded.
        return True


def folded(operands: Operands) -> tuple[Operands, Callable[[Any], Any]]:
    """Returns matrices with at most one batch dimension, and a function that gives their product the caller's shape."""
    given_out = operands.out
    if len({_is_on_device(each) for each in operands[:5] if each is not None}) > 1:
        raise InputError("give NumPy arrays, pyopencl arrays or CUDA tensors, not some of each")
    if not _is_on_device(operands.a):
        operands = operands.as_numpy()
    a, b, c, out, bias, *scales = operands
    batch = batch_of_product(a.shape, b.shape)
    rows, columns = tuple(a.shape[-2:-1]), tuple(b.shape[-1:]) if b.ndim > 1 else ()
    shape = *batch, *rows, *columns
    for name, array, shapes in (("c", c, {shape, (*rows, *columns)}), ("out", out, {shape})):
        if array is not None and tuple(array.shape) not in shapes:
            raise InputError(f"{name} has the shape {tuple(array.shape)}. Give {' or '.join(map(str, shapes))}")

    def as_result(array: Any, name: str) -> Any:
        if array is None:
            return None
        array = array if columns else _with_axis(array, 0)
        return _one_batch(array if rows else _with_axis(array, 1), batch, name)

    flat_out = as_result(out, "out")
    flat = Operands(
        _one_batch(a if rows else _with_axis(a, 1), batch, "a"),
        _one_batch(b if columns else _with_axis(b, 0), batch, "b"),
        flat_out if c is out else as_result(c, "c"),
        flat_out,
        _with_axis(bias, 0) if bias is not None and bias.ndim == 1 and not columns else bias,
        *scales,
    )

    def unfolded(result: Any) -> Any:
        *batch_step, row_step, column_step = _strides(result)
        steps = [batch_step[0] * math.prod(batch[at + 1 :]) for at in range(len(batch))]
        result = _view(result, shape, [*steps, *[row_step][: len(rows)], *[column_step][: len(columns)]])
        if given_out is None:
            return result
        # Folding may have copied a NumPy array.
        if not _is_on_device(out):
            given_out[...] = result
        return given_out

    return flat, unfolded


def _one_batch(array: Any, batch: tuple[int, ...], name: str) -> Any:
    if array.ndim == 2 or len(batch) < 2:
        return array
    *own, rows, columns = array.shape
    count = math.prod(batch) if math.prod(own) != 1 else 1
    if not _is_on_device(array):
        whole = np.broadcast_to(array, (*batch, rows, columns)) if math.prod(own) != count else array
        return whole.reshape(count, rows, columns)
    *steps, row_step, column_step = _strides(array)
    moving = [(step, math.prod(own[at + 1 :])) for at, step in enumerate(steps) if own[at] > 1]
    batch_step = moving[-1][0] if moving else 0
    if count and (math.prod(own) != count or any(step != batch_step * inner for step, inner in moving)):
        raise InputError(
            f"the matrices of {name}, {tuple(array.shape)}, are not evenly spaced over the batch {batch}, and arrays "
            "on a device are not copied. Give a contiguous copy with the whole batch"
        )
    return _view(array, (count, rows, columns), (batch_step, row_step, column_step))


def _with_axis(array: Any, from_end: int) -> Any:
    shape, strides, at = list(array.shape), list(_strides(array)), array.ndim - from_end
    # It gets the stride that it would have in a contiguous array.
    step = strides[at] * shape[at] if from_end else 1 if _is_tensor(array) else array.dtype.itemsize
    return _view(array, (*shape[:at], 1, *shape[at:]), (*strides[:at], step, *strides[at:]))


def _is_tensor(array: Any) -> bool:
    return hasattr(array, "as_strided")


def _is_on_device(array: Any) -> bool:
    return isinstance(array, Array) or _is_tensor(array)


def _strides(array: Any) -> Sequence[int]:
    """Returns them in the unit that `_view` takes for such an array."""
    return tuple(array.stride() if _is_tensor(array) else array.strides)


def _view(array: Any, shape: tuple[int, ...], strides: Sequence[int]) -> Any:
    if _is_tensor(array):
        return array.as_strided(shape, tuple(strides))
    if isinstance(array, Array):
        return Array(
            array.queue,
            shape,
            array.dtype,
            allocator=array.allocator,
            data=array.base_data,
            offset=array.offset,
            strides=tuple(strides),
            events=array.events,
        )
    # NumPy's own tricks with strides do not keep the types of ml_dtypes.
    return array.reshape(shape)
