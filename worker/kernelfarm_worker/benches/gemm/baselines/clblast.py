"""CLBlast's whole GEMM call, with its built-in parameters, on the buffers that the kernels use."""

import ctypes
from collections.abc import Mapping
from typing import Any

from kernelfarm_kinds.clblast.precisions import precision_named
from kernelfarm_runtime.backend import Buffer, Commands
from kernelfarm_worker.benches.clblast.library import clblast_on, scalar
from kernelfarm_worker.benches.clblast.routines import COLUMN_MAJOR, PLAIN, TRANSPOSED
from kernelfarm_worker.benches.gemm.baselines.call import Algorithm, Call, Unavailable

_OPERATIONS = {"N": PLAIN, "T": TRANSPOSED, "C": ctypes.c_int(113)}


class ClblastGemm:
    """Implements `VendorGemm`."""

    name = "CLBlast"
    works_in_place = True
    # The host takes far longer to queue a call than a kernel of ours.
    longest_train = 16

    def __init__(self, call: Call) -> None:
        problem_type, size = call.product.problem_type, call.product.size
        half = "cl_khr_fp16" in call.backend.listing.extensions
        if problem_type.letters not in ("S", "D", "C", "Z", *["H"] * half) or problem_type.bias or not size.k:
            raise Unavailable
        if call.beta and size.c != size.d:
            raise Unavailable
        self._call, self._precision = call, precision_named(problem_type.letters)
        self._clblast = clblast_on(call.backends)
        self._clblast.override(self._precision, {})
        self.algorithms: list[Algorithm] = [self._queue_product]
        self._operations = [_OPERATIONS[each] for each in call.operations]

    def _queue_product(self, buffers: Mapping[str, Buffer]) -> Commands:
        call, size = self._call, self._call.product.size
        batched = size.batch > 1

        def matrix(name: str) -> list[Any]:
            layout = getattr(size, name)
            steps = (layout.offset, layout.leading, layout.batch_stride)[: 3 if batched else 2]
            return [ctypes.c_void_p(buffers[name].int_ptr), *map(ctypes.c_size_t, steps)]

        arguments = [
            *(COLUMN_MAJOR, *self._operations, *map(ctypes.c_size_t, (size.m, size.n, size.k))),
            *(scalar(call.alpha, self._precision), *matrix("a"), *matrix("b")),
            *(scalar(call.beta, self._precision), *matrix("d")),
            *([ctypes.c_size_t(size.batch)] if batched else []),
        ]
        # The library's event covers only its last command.
        start = call.backends.opencl.mark()
        return [start, self._clblast.call("gemmStridedBatched" if batched else "gemm", self._precision, arguments)]
