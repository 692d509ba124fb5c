"""The four matrices of a product on the device, each between guard bands."""

import math
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pyopencl as cl

from kernelfarm_kinds.gemm.size import Layout
from kernelfarm_runtime.opencl.addresses import device_address
from kernelfarm_worker.benches.bench import Unfit, WrongResult
from kernelfarm_worker.benches.gemm.cases import Case
from kernelfarm_worker.benches.gemm.checkers import GUARD_BYTE, Checkers
from kernelfarm_worker.benches.gemm.patterns import Floats, Pattern
from kernelfarm_worker.benches.gemm.product import Product, part_of, stored
from kernelfarm_worker.benches.gemm.reference import PROJECTED_COLUMNS

_BAND_BYTES = 1 << 16
# The rest is left to the driver, the compilers' contexts and split-K scratch.
_USABLE_MEMORY = 0.8


@dataclass(frozen=True)
class _Matrix:
    layout: Layout
    dtype: np.dtype[Any]
    lines_are_rows: bool
    whole: cl.Buffer
    inner: cl.Buffer


class Matrices:
    """NaN surrounds the inputs and fills the gaps between their columns, so a stray read spoils the result."""

    def __init__(self, checkers: Checkers, product: Product) -> None:
        self._checkers = checkers
        size, problem_type, scalars = product.size, product.problem_type, product.problem_type.scalars
        plans = {
            "a": (size.a, product.dtype(scalars.a), problem_type.transpose_a),
            "b": (size.b, product.dtype(scalars.b), not problem_type.transpose_b),
            "c": (size.c, product.dtype(scalars.dest), False),
            "d": (size.d, product.dtype(scalars.dest), False),
        }
        _check_layouts({name: layout for name, (layout, _, _) in plans.items()})
        _check_memory([_whole_bytes(layout, dtype) for layout, dtype, _ in plans.values()], checkers.queue.device)
        self._matrices = {name: self._allocate(*plan) for name, plan in plans.items()}
        self._d = self._matrices["d"]
        self._nan = checkers.upload(stored(np.full(size.m, math.nan), self._d.dtype))
        self._zero_starts = checkers.upload(np.zeros(size.batch * size.n, np.int64))
        self._uploads: WeakKeyDictionary[Case, dict[str, tuple[cl.Buffer, cl.Buffer]]] = WeakKeyDictionary()
        self._sums: cl.Buffer | None = None
        self.restore_guards()
        self._arguments = {
            name: matrix.inner if problem_type.strided_batched else self._addresses(matrix)
            for name, matrix in self._matrices.items()
        }
        if problem_type.bias:
            self._arguments["bias"] = checkers.upload(stored(np.append(product.bias, [math.nan] * 8), self._d.dtype))
        if problem_type.scaled:
            for name, scale in zip(("scale_a", "scale_b"), product.scales, strict=True):
                self._arguments[name] = checkers.upload(np.array([scale], np.float32))

    def buffers(self, case: Case) -> dict[str, cl.Buffer]:
        return self._arguments | {"c": self._arguments["d"]} if case.in_place else self._arguments

    def restore_guards(self) -> None:
        """Needed again only after a kernel has misbehaved."""
        for matrix in self._matrices.values():
            nan = stored(np.full(8 // part_of(matrix.dtype).itemsize, math.nan), part_of(matrix.dtype))
            word = (np.full(8, GUARD_BYTE, np.uint8) if matrix is self._d else nan).view(np.uint64)
            cl.enqueue_fill_buffer(self._checkers.queue, matrix.whole, word, 0, matrix.whole.size)

    def load(self, case: Case) -> None:
        """Writes the inputs afresh, and poisons the output."""
        if case not in self._uploads:
            patterns = {"a": case.a, "b": case.b, "c": case.c}
            self._uploads[case] = {name: self._upload(each, self._matrices[name]) for name, each in patterns.items()}
        uploads = self._uploads[case]
        for name, upload in (
            uploads | {"d": uploads["c"] if case.in_place else (self._nan, self._zero_starts)}
        ).items():
            matrix = self._matrices[name]
            self._checkers.fill(matrix.inner, matrix.layout, matrix.dtype.itemsize, *upload, matrix.lines_are_rows)

    def take_result(self, weights: Floats | None, check: str) -> Floats:
        """D, or D times the weights. Raises WrongResult if anything beside D's elements was written."""
        d = self._d
        width = 1 if weights is None else PROJECTED_COLUMNS
        if self._sums is None:
            count = d.layout.batch * -(-d.layout.columns // width) * d.layout.rows
            self._sums = cl.Buffer(self._checkers.queue.context, cl.mem_flags.READ_WRITE, 16 * count)
        factors = self._checkers.upload((np.ones(d.layout.columns) if weights is None else weights).astype(np.float32))
        sums = self._checkers.project(d.inner, d.layout, d.dtype, factors, width, self._sums)
        if (offset := self._checkers.stray_write(d.whole)) is not None:
            element = (offset - _BAND_BYTES) // d.dtype.itemsize - d.layout.offset
            raise WrongResult(
                f"{check}: the kernel wrote outside D, near element {element} of a buffer of {d.layout.elements} "
                f"with {d.layout.rows} rows and a leading dimension of {d.layout.leading}"
            )
        with np.errstate(invalid="ignore"):
            return sums if weights is None else sums.sum(axis=1)

    def _allocate(self, layout: Layout, dtype: np.dtype[Any], lines_are_rows: bool) -> _Matrix:
        whole = cl.Buffer(self._checkers.queue.context, cl.mem_flags.READ_WRITE, _whole_bytes(layout, dtype))
        inner = whole.get_sub_region(_BAND_BYTES, max(layout.offset + layout.elements, 1) * dtype.itemsize)
        return _Matrix(layout, dtype, lines_are_rows, whole, inner)

    def _upload(self, pattern: Pattern, matrix: _Matrix) -> tuple[cl.Buffer, cl.Buffer]:
        return self._checkers.upload(stored(pattern.table, matrix.dtype)), self._checkers.upload(pattern.starts)

    def _addresses(self, matrix: _Matrix) -> cl.Buffer:
        """Last batch first, so that a kernel which steps on from the first address goes astray."""
        steps = np.arange(matrix.layout.batch, dtype=np.uint64)[::-1] * matrix.layout.batch_stride
        return self._checkers.upload(device_address(self._checkers.queue, matrix.inner) + steps * matrix.dtype.itemsize)


def _whole_bytes(layout: Layout, dtype: np.dtype[Any]) -> int:
    return 2 * _BAND_BYTES + -(-(layout.offset + layout.elements) * dtype.itemsize // 8) * 8


def _check_layouts(layouts: dict[str, Layout]) -> None:
    if not layouts["d"].elements:
        raise Unfit("D has no elements, so there is nothing to time")
    for name, layout in layouts.items():
        if why := layout.overlap(may_broadcast=name != "d"):
            raise Unfit(f"the elements of {name.upper()} overlap: {why}")


def _check_memory(sizes: list[int], device: cl.Device) -> None:
    usable = int(_USABLE_MEMORY * device.global_mem_size)
    if sum(sizes) > usable:
        raise Unfit(
            f"the matrices need {sum(sizes) >> 20:,} MiB, and the device can spare {usable >> 20:,} "
            f"of its {device.global_mem_size >> 20:,} MiB"
        )
    if max(sizes) > device.max_mem_alloc_size:
        raise Unfit(
            f"one matrix needs {max(sizes) >> 20:,} MiB, "
            f"and the device's largest buffer is {device.max_mem_alloc_size >> 20:,} MiB"
        )
