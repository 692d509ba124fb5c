"""CLBlast's whole GEMM call, with its built-in parameters, on the buffers that the kernels use."""

import ctypes
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from kernelfarm_kinds.clblast.precisions import precision_named
from kernelfarm_worker.benches.clblast.library import library_on, scalar
from kernelfarm_worker.benches.clblast.routines import COLUMN_MAJOR, PLAIN, TRANSPOSED
from kernelfarm_worker.benches.gemm.baselines.call import Call, Unavailable

_OPERATIONS = {"N": PLAIN, "T": TRANSPOSED, "C": ctypes.c_int(113)}


class ClblastGemm:
    name = "CLBlast"

    def __init__(self, call: Call) -> None:
        problem_type, size = call.product.problem_type, call.product.size
        half = "cl_khr_fp16" in call.queue.device.extensions
        if problem_type.letters not in ("S", "D", "C", "Z", *["H"] * half) or problem_type.bias or not size.k:
            raise Unavailable
        # It has no D apart from C.
        if call.beta and size.c != size.d:
            raise Unavailable
        self._call, self._precision = call, precision_named(problem_type.letters)
        self._library = library_on(call.queue)
        self._library.override(self._precision, {})
        self._spare = cl.Buffer(call.queue.context, cl.mem_flags.READ_WRITE, 4)
        batched = size.batch > 1

        def matrix(name: str) -> list[Any]:
            layout = getattr(size, name)
            steps = layout.offset, layout.leading, *[layout.batch_stride] * batched
            return [ctypes.c_void_p(call.buffers[name].int_ptr), *map(ctypes.c_size_t, steps)]

        self._routine = "gemmStridedBatched" if batched else "gemm"
        self._arguments = [
            *(COLUMN_MAJOR, *(_OPERATIONS[each] for each in call.operations)),
            *map(ctypes.c_size_t, (size.m, size.n, size.k)),
            *(scalar(call.alpha, self._precision), *matrix("a"), *matrix("b")),
            *(scalar(call.beta, self._precision), *matrix("d")),
            *[ctypes.c_size_t(size.batch)] * batched,
        ]

    def first_column(self) -> NDArray[Any]:
        call = self._call
        column = call.empty_column()
        starts = [each.offset * column.itemsize for each in (call.product.size.c, call.product.size.d)]
        cl.enqueue_copy(call.queue, column.view(np.uint8), call.buffers["c"], src_offset=starts[0])
        cl.enqueue_copy(call.queue, call.buffers["d"], np.nan_to_num(column).view(np.uint8), dst_offset=starts[1])
        self.times_ns(1)
        return call.first_column()

    def times_ns(self, runs: int) -> list[int]:
        spans = [self._enqueue() for _ in range(runs)]
        self._call.queue.finish()
        return [last.profile.end - before.profile.end for before, last in spans]

    def _enqueue(self) -> tuple[cl.Event, cl.Event]:
        if self._call.flusher:
            self._call.flusher.flush()
        # The library's event covers only its last command, and not every runtime gives a marker a time.
        before = cl.enqueue_fill_buffer(self._call.queue, self._spare, np.zeros(4, np.uint8), 0, 4)
        return before, self._library.call(self._routine, self._precision, self._arguments)
