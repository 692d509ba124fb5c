"""Launches the kernels that fill and inspect matrices on the device."""

from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from kernelfarm_kinds.gemm.size import Layout
from kernelfarm_worker.benches.gemm.patterns import Floats
from kernelfarm_worker.benches.gemm.product import part_of

# No NaN, so that a kernel that copies poison from its inputs into a guard band changes it.
GUARD_BYTE = 0xA5
_THREADS = 64
_WORDS_PER_THREAD = 16
_FILLED_COLUMNS = 16


class Checkers:
    def __init__(self, queue: cl.CommandQueue) -> None:
        self.queue = queue
        definitions = {
            "THREADS": _THREADS,
            "WORDS_PER_THREAD": _WORDS_PER_THREAD,
            "GUARD": f"0x{f'{GUARD_BYTE:02x}' * 8}UL",
        }
        source = "".join(f"#define {name} {value}\n" for name, value in definitions.items())
        program = cl.Program(queue.context, source + files(__package__).joinpath("checkers.cl").read_text()).build()
        self._function = cache(lambda name: cl.Kernel(program, name))
        self._decoded = cache(lambda dtype: self.upload(_every_value(dtype)))
        self._place = self.upload(np.array([-1], np.int64))

    def upload(self, array: NDArray[Any]) -> cl.Buffer:
        content = np.ascontiguousarray(array).view(np.uint8) if array.size else np.zeros(8, np.uint8)
        return cl.Buffer(self.queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=content)

    def fill(
        self, matrix: cl.Buffer, layout: Layout, size: int, table: cl.Buffer, starts: cl.Buffer, lines_are_rows: bool
    ) -> None:
        self._over_matrix(f"fill_{size}", matrix, layout, _FILLED_COLUMNS, table, starts, np.int32(lines_are_rows))

    def project(
        self, matrix: cl.Buffer, layout: Layout, dtype: np.dtype[Any], weights: cl.Buffer, width: int, sums: cl.Buffer
    ) -> Floats:
        """Weighted sums over `width` columns each, by batch, strip and row. Leaves the guard value in the matrix."""
        if dtype.kind == "c":
            rows, columns, batch, *steps = layout
            parts = Layout(2 * rows, columns, batch, *(2 * each for each in steps))
            return self.project(matrix, parts, part_of(dtype), weights, width, sums).view(np.complex128)
        name, sum_type = ("integers", "i8") if dtype.kind == "i" else (dtype.itemsize, f"f{max(dtype.itemsize, 4)}")
        self._over_matrix(f"project_{name}", matrix, layout, width, self._decoded(dtype), weights, sums)
        shape = layout.batch, -(-layout.columns // width), layout.rows
        result = np.empty(shape, sum_type)
        cl.enqueue_copy(self.queue, result, sums)
        return result.astype(np.float64)

    def stray_write(self, buffer: cl.Buffer) -> int | None:
        """The offset of some eight bytes that are not the guard value."""
        words = buffer.size // 8
        groups = -(-words // (_THREADS * _WORDS_PER_THREAD))
        self._launch("find_stray_write", groups, buffer, np.int64(words), self._place)
        place = np.empty(1, np.int64)
        cl.enqueue_copy(self.queue, place, self._place)
        if place[0] < 0:
            return None
        self._place = self.upload(np.array([-1], np.int64))
        return 8 * int(place[0])

    def _over_matrix(self, name: str, matrix: cl.Buffer, layout: Layout, width: int, *rest: Any) -> None:
        if groups := -(-layout.rows // _THREADS) * -(-layout.columns // width) * layout.batch:
            shape = map(np.int64, (layout.rows, layout.columns, layout.leading, layout.batch_stride, layout.offset))
            self._launch(name, groups, matrix, *shape, np.int32(width), *rest)

    def _launch(self, name: str, groups: int, *arguments: Any) -> None:
        function = self._function(name)
        for position, argument in enumerate(arguments):
            function.set_arg(position, argument)
        cl.enqueue_nd_range_kernel(self.queue, function, (groups * _THREADS,), (_THREADS,))


def _every_value(dtype: np.dtype[Any]) -> NDArray[np.float32]:
    """NumPy's reading of each bit pattern of a narrow type, so that the checkers need no conversions of their own."""
    if dtype.itemsize > 2:
        return np.zeros(0, np.float32)
    with np.errstate(invalid="ignore"):
        return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(np.float32)
