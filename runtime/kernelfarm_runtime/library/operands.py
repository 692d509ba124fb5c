"""Checks the arguments of `Library.gemm`, and describes them to a catalogue."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernelfarm_kinds.gemm.operands import OPERANDS
from kernelfarm_kinds.gemm.packing import BLOCK
from kernelfarm_kinds.gemm.tiling import ceil_div
from kernelfarm_kinds.releases.catalogue import Matrices, Request
from kernelfarm_runtime.library.packed_weights import PackedWeights, WeightsLayout
from kernelfarm_shared.errors import InputError

_COUNTERPARTS = {each.name: each.counterpart or each.name for each in OPERANDS}
_PLAN_NAMES, _SWAPPED_PLAN_NAMES = tuple(_COUNTERPARTS), tuple(_COUNTERPARTS.values())


def plan_names(*, swapped: bool) -> tuple[str, ...]:
    """Returns what a launch plan calls each field of `Operands`. A swapped kernel computes the transposed product."""
    return _SWAPPED_PLAN_NAMES if swapped else _PLAN_NAMES


def batch_of_product(a: Sequence[int], b: Sequence[int]) -> tuple[int, ...]:
    """Returns the batch dimensions of `a @ b`, from the two shapes. Raises InputError if they do not match."""
    a, b = tuple(a), tuple(b)
    if not a or not b:
        raise InputError(f"cannot multiply {a} by {b}: {'b' if a else 'a'} is a scalar. Give it as alpha")
    if a[-1] != (depth := b[-2:][0]):
        columns, rows = "columns" if a[1:] else "elements", "rows" if b[1:] else "elements"
        raise InputError(f"cannot multiply {a} by {b}: a has {a[-1]} {columns}, and b has {depth} {rows}")
    try:
        return np.broadcast_shapes(a[:-2], b[:-2])
    except ValueError:
        raise InputError(f"cannot multiply {a} by {b}: the batches {a[:-2]} and {b[:-2]} do not broadcast") from None


class View(NamedTuple):
    """Where an array's elements lie in a buffer. Strides and the offset are in bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class Operands(NamedTuple):
    """Arrays of one kind, or what stands for tensors. The fields are in the order of the table of operands."""

    a: Any
    b: Any
    c: Any
    out: Any
    bias: Any
    scale_a: Any
    scale_b: Any
    ends: Any = None

    @property
    def result_shape(self) -> tuple[int, ...]:
        batch = np.broadcast_shapes(self.a.shape[:-2], self.b.shape[:-2]) if self.ends is None else ()
        return *batch, self.a.shape[-2], self.b.shape[-1]

    def as_numpy(self) -> "Operands":
        arrays = (None if each is None else np.asarray(each) for each in self[:5])
        # Only packed weights have a scale_b alone, and theirs is no float32.
        dtype = None if self.scale_a is None else np.float32
        scale_a, scale_b = (None if each is None else np.asarray(each, dtype) for each in (self.scale_a, self.scale_b))
        ends = None if self.ends is None else np.asarray(self.ends)
        return Operands._make((*arrays, scale_a, scale_b, ends))

    def with_plain_arrays(self) -> tuple["Operands", WeightsLayout | None]:
        """Puts the codes of packed weights in the place of b, and their scales in that of scale_b."""
        if isinstance(self.a, PackedWeights):
            raise InputError("packed weights go second: gemm(x, weights) computes x @ weights.T")
        if not isinstance(weights := self.b, PackedWeights):
            return self, None
        if self.scale_a is not None or self.scale_b is not None:
            raise InputError("packed weights have their own scales. Leave out scale_a and scale_b")
        return self._replace(b=weights.codes, scale_b=weights.scales), weights.layout

    def as_matrices(self, weights: WeightsLayout | None) -> "Operands":
        """Returns operands whose b has the shape and the type of the matrix that packed weights stand for."""
        if weights is None:
            return self
        if len(self.a.shape) != 2:
            raise InputError(f"a has the shape {self.a.shape}. With packed weights, reshape it to tokens by inputs")
        codes, scales = self.b, self.scale_b
        is_whole = all(
            each.shape == (length,) and each.strides == (each.dtype.itemsize,) and not getattr(each, "offset", 0) % 16
            for each, length in zip((codes, scales), weights.lengths, strict=True)
        )
        if not is_whole or codes.dtype != np.int32:
            raise InputError("the codes and scales of these packed weights do not lie as pack made them. Pack again")
        steps = scales.dtype.itemsize, scales.dtype.itemsize * weights.inputs
        return self._replace(b=View((weights.inputs, weights.outputs), steps, scales.dtype), scale_b=None)

    def request(self, alpha: complex, beta: complex, weights: WeightsLayout | None = None, **options: Any) -> Request:
        self.check_shapes()
        if not isinstance(letters := options["letters"], str | None):
            raise InputError(f"type is {letters!r}. Give letters as --type takes them, such as 'HHS'")
        a, b, c, out = (None if each is None else _matrices(each) for each in self[:4])
        assert a and b
        if out and out.batch > 1 and not out.batch_step:
            raise InputError("out is broadcast, so its matrices overlap. Give it memory of its own")
        axis = None if self.bias is None else int(self.bias.shape == self.result_shape[-1:])
        scalings = (weights.scaling,) if weights else self._scalings()
        if self.ends is not None:
            scalings = tuple(f"+grouped{each}" for each in scalings)
        return Request(a, b, c, out, alpha, beta, bias_axis=axis, scalings=scalings, **options)

    def check_shapes(self) -> None:
        if self.ends is not None:
            self._check_experts()
        batch_of_product(self.a.shape, self.b.shape)
        *_, m, n = shape = self.result_shape
        allowed = {"c": [shape, (m, n)], "out": [shape], "bias": [(n,), (m, 1)]}
        for name, shapes in allowed.items():
            if (array := getattr(self, name)) is not None and array.shape not in shapes:
                raise InputError(f"{name} has the shape {array.shape}. Give {' or '.join(map(str, set(shapes)))}")

    def _check_experts(self) -> None:
        a, b, ends = self.a, self.b, self.ends
        if len(a.shape) != 2 or len(b.shape) != 3 or not b.shape[0]:
            raise InputError(
                f"with ends, a is rows by inputs and b is experts by inputs by outputs, not {a.shape} and {b.shape}"
            )
        is_readable = isinstance(ends, np.ndarray) or _is_packed(ends, 1)
        if ends.shape != b.shape[:1] or ends.dtype != np.int32 or not is_readable:
            raise InputError(f"ends must be a contiguous array of {b.shape[0]} int32, one for each expert")

    def _scalings(self) -> tuple[str, ...]:
        """Returns the kinds of scales that the shapes of scale_a and scale_b fit."""
        a, b = scales = self.scale_a, self.scale_b
        if a is None and b is None:
            return ("",)
        (m, k), n = self.a.shape[-2:], self.b.shape[-1]
        blocks = ceil_div(k, BLOCK)
        shapes = {"+rowscales": ((m, 1), (1, n)), "+blockscales": ((m, blocks), (blocks, ceil_div(n, BLOCK)))}
        fitting = []
        if all(each is not None and each.dtype == np.float32 for each in scales):
            fitting += ["+scales"] if a.size == b.size == 1 else []
            fitting += [name for name, each in shapes.items() if each == (a.shape, b.shape)]
        if not fitting:
            rows, blockwise = (" and ".join(map(str, each)) for each in shapes.values())
            raise InputError(
                f"give both scale_a and scale_b, each as one float32; or as {rows} for rows and columns; "
                f"or as {blockwise} for blocks"
            )
        if not isinstance(a, np.ndarray) and not (_is_packed(a, 1) and _is_packed(b, -1)):
            raise InputError("on a device, scale_a and the transpose of scale_b must be contiguous")
        return tuple(fitting)

    def refuse_overlap(self, buffer_of: Callable[[Any], Any], view_of: Callable[[Any], View]) -> None:
        """Only a c that lies exactly as out does may share its memory."""
        buffer = buffer_of(self.out)
        for name, operand in zip(self._fields, self, strict=True):
            is_out = operand is self.out and name in ("c", "out")
            if operand is None or is_out or buffer_of(operand) != buffer:
                continue
            each, out = view_of(operand), view_of(self.out)
            is_same = (each.shape, each.strides, each.offset) == (out.shape, out.strides, out.offset)
            if not (name == "c" and is_same) and _overlap(out, each):
                raise InputError(f"out overlaps {name}. Give it memory of its own")


def host_orders(operands: Operands, request: Request) -> Iterator[tuple[int, Request]]:
    """NumPy arrays are copied anyway, so each may go in either order. With each comes the count of those reordered."""
    for a, b, c in itertools.product((False, True), repeat=3):
        arrays = operands.a, operands.b, operands.c
        moved = [
            by_columns != _is_by_columns(x) for x, by_columns in zip(arrays, (a, b, c), strict=True) if x is not None
        ]
        # A result always arrives packed, so `out` says only which type it has.
        out = request.out and _packed(request.out, c)
        packed = {"a": _packed(request.a, a), "b": _packed(request.b, b), "c": request.c and _packed(request.c, c)}
        yield sum(moved), request._replace(out=out, **packed)  # type: ignore[arg-type]


def packed_like(array: Any, matrices: Matrices) -> Any:
    """Its elements in the order that `matrices` describes."""
    return np.ascontiguousarray(array if matrices.column_step == 1 else array.mT, dtype=array.dtype.newbyteorder("="))


def _is_packed(array: Any, direction: int) -> bool:
    """Whether the elements have no gaps, in the order of rows for a direction of 1, and of columns for -1."""
    reach = array.dtype.itemsize
    for side, stride in list(zip(array.shape, array.strides, strict=True))[::-direction]:
        if side > 1 and stride != reach and array.size:
            return False
        reach *= side
    return True


def _is_by_columns(array: Any) -> bool:
    return bool(abs(array.strides[-2]) < abs(array.strides[-1]))


def _packed(matrices: Matrices, by_columns: bool) -> Matrices:
    dtype, batch, rows, columns, *_ = matrices
    steps = (1, rows) if by_columns else (columns, 1)
    return Matrices.of(dtype, (batch, rows, columns), (rows * columns, *steps))


def _matrices(array: Any) -> Matrices:
    size = array.dtype.itemsize
    offset = getattr(array, "offset", 0)
    if not isinstance(array, np.ndarray) and any(each % size for each in (*array.strides, offset)):
        raise InputError("the strides and offset of a device array must be whole elements")
    if not isinstance(array, np.ndarray) and not array.dtype.isnative:
        raise InputError("a device array must have this machine's byte order")
    return Matrices.of(array.dtype.name, array.shape, [each // size for each in array.strides], offset // size)


def _overlap(first: Any, second: Any) -> bool:
    """Of two arrays in one buffer. Blocks of a matrix that lie side by side do not overlap."""

    def stand_in(array: Any) -> Any:
        # Only its addresses are looked at.
        interface = {"shape": array.shape, "strides": array.strides, "typestr": f"|V{array.dtype.itemsize}"}
        return np.asarray(type("View", (), {"__array_interface__": interface | {"data": (array.offset + 64, True)}})())

    return bool(first.size and second.size and np.shares_memory(stand_in(first), stand_in(second)))
