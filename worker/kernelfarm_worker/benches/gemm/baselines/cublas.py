"""cuBLASLt's first choice for a product, on copies of the timed data. CUDA cannot use OpenCL's buffers."""

import ctypes
import importlib.util
from contextlib import ExitStack
from ctypes import byref, c_int8, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from functools import cache
from pathlib import Path
from typing import Any
from weakref import finalize

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from kernelfarm_kinds.gemm.datatypes import Scalar
from kernelfarm_kinds.gemm.size import Layout
from kernelfarm_runtime.cuda import driver as cuda
from kernelfarm_worker.benches.gemm.baselines.call import Call, Unavailable
from kernelfarm_worker.benches.gemm.baselines.cuda_timing import timed_runs
from kernelfarm_worker.timing.stopwatch import GPU_FLUSH_BYTES

_NAMES = "libcublasLt.so.13", "libcublasLt.so.12"
# What NVIDIA recommends for Hopper.
_WORKSPACE_BYTES = 32 << 20
# The enums of library_types.h, cublas_api.h and cublasLt.h.
_DATA_TYPES = {
    Scalar.FLOAT: 0,
    Scalar.DOUBLE: 1,
    Scalar.HALF: 2,
    Scalar.INT8: 3,
    Scalar.COMPLEX_FLOAT: 4,
    Scalar.COMPLEX_DOUBLE: 5,
    Scalar.INT32: 10,
    Scalar.BFLOAT16: 14,
    Scalar.FLOAT8: 28,
    Scalar.BFLOAT8: 29,
}
_COMPUTE_TYPES = {
    Scalar.HALF: 64,
    Scalar.FLOAT: 68,
    Scalar.COMPLEX_FLOAT: 68,
    Scalar.DOUBLE: 70,
    Scalar.COMPLEX_DOUBLE: 70,
    Scalar.INT32: 72,
}
_COMPUTE_TF32 = 77
_TRANSA, _TRANSB, _EPILOGUE, _BIAS_POINTER, _A_SCALE_POINTER, _B_SCALE_POINTER, _FAST_ACCUM = 3, 4, 7, 8, 17, 18, 25
_EPILOGUE_BIAS, _BATCH_COUNT, _BATCH_STRIDE, _MAX_WORKSPACE_BYTES = 4, 5, 6, 1
_NOT_SUPPORTED = 15


class CublasGemm:
    name = "cuBLAS"

    def __init__(self, call: Call) -> None:
        problem_type, size = call.product.problem_type, call.product.size
        layouts = {"a": size.a, "b": size.b, "c": size.c, "d": size.d}
        if "cl_nv_device_attribute_query" not in call.queue.device.extensions or not size.k:
            raise Unavailable
        if problem_type.scalars.a not in _DATA_TYPES or any(each.offset for each in layouts.values()):
            raise Unavailable
        library()
        self._call, self._held = call, ExitStack()
        finalize(self, _release, call.queue.device, self._held)
        with cuda.context_on(call.queue.device):
            self._memory = {name: self._copy(buffer, name) for name, buffer in call.buffers.items()}
            self._flushed = self._allocate(GPU_FLUSH_BYTES) if call.flusher else None
            self._arguments = self._matmul_arguments(layouts)
        self._last_ns = 0

    def first_column(self) -> NDArray[Any]:
        self.times_ns(1)
        column = self._call.empty_column()
        with cuda.context_on(self._call.queue.device):
            cuda.call("cuMemcpyDtoH_v2", c_void_p(column.ctypes.data), self._memory["d"], c_size_t(column.nbytes))
        return column

    def times_ns(self, runs: int) -> list[int]:
        with cuda.context_on(self._call.queue.device):
            times = timed_runs(lambda: _checked("Matmul", *self._arguments), runs, self._flushed, self._last_ns)
        self._last_ns = min(times)
        return times

    def _allocate(self, size: int) -> c_void_p:
        address = cuda.new_handle("cuMemAlloc_v2", c_size_t(size))
        self._held.callback(cuda.function("cuMemFree_v2"), address)
        return address

    def _copy(self, buffer: cl.Buffer, name: str) -> c_void_p:
        address = self._allocate(buffer.size)
        if name not in ("c", "d") or (name == "c" and self._call.beta):
            cl.enqueue_copy(self._call.queue, host := np.empty(buffer.size, np.uint8), buffer)
            cuda.call("cuMemcpyHtoD_v2", address, c_void_p(host.ctypes.data), c_size_t(host.nbytes))
        return address

    def _matmul_arguments(self, layouts: dict[str, Layout]) -> tuple[Any, ...]:
        call, memory, scalars = self._call, self._memory, self._call.product.problem_type.scalars
        handle, operation = _handle(call.queue.device), describe_operation(self._held, call, memory)
        a, b, c, d = (
            describe_matrix(self._held, scalar, layout)
            for scalar, layout in zip((*scalars[:3], scalars.dest), layouts.values(), strict=True)
        )
        preference = _made(self._held, "MatmulPreference")
        _set("MatmulPreference", preference, _MAX_WORKSPACE_BYTES, c_uint64(_WORKSPACE_BYTES))
        # A result of the heuristic takes 96 bytes, and begins with the algorithm.
        algorithm, found = (c_uint64 * 12)(), c_int32()
        _checked("MatmulAlgoGetHeuristic", handle, operation, a, b, c, d, preference, 1, algorithm, byref(found))
        if not found.value:
            raise Unavailable
        factors = (np.array(each, call.product.dtype(scalars.compute)).tobytes() for each in (call.alpha, call.beta))
        alpha, beta = (ctypes.create_string_buffer(each, 16) for each in factors)
        operands = alpha, memory["a"], a, memory["b"], b, beta, memory["c"], c, memory["d"], d
        workspace = self._allocate(_WORKSPACE_BYTES), c_size_t(_WORKSPACE_BYTES)
        return handle, operation, *operands, algorithm, *workspace, None


def describe_operation(held: ExitStack, call: Call, memory: dict[str, c_void_p]) -> c_void_p:
    problem_type, compute = call.product.problem_type, call.product.problem_type.scalars.compute
    arithmetic = _COMPUTE_TF32 if problem_type.xfloat32 else _COMPUTE_TYPES[compute]
    operation = _made(held, "MatmulDesc", arithmetic, _DATA_TYPES[compute])
    a, b = (c_int32("NTC".index(each)) for each in call.operations)
    attributes: dict[int, Any] = {_TRANSA: a, _TRANSB: b}
    if problem_type.bias:
        attributes |= {_EPILOGUE: c_int32(_EPILOGUE_BIAS), _BIAS_POINTER: memory["bias"]}
    if problem_type.scaled:
        attributes |= {_A_SCALE_POINTER: memory["scale_a"], _B_SCALE_POINTER: memory["scale_b"]}
    if problem_type.scalars.a.is_float8:
        # It then sums as our kernels do, and is faster.
        attributes[_FAST_ACCUM] = c_int8(1)
    for attribute, value in attributes.items():
        _set("MatmulDesc", operation, attribute, value)
    return operation


def describe_matrix(held: ExitStack, scalar: Scalar, layout: Layout) -> c_void_p:
    shape = c_uint64(layout.rows), c_uint64(layout.columns), c_int64(layout.leading)
    matrix = _made(held, "MatrixLayout", _DATA_TYPES[scalar], *shape)
    if layout.batch > 1:
        _set("MatrixLayout", matrix, _BATCH_COUNT, c_int32(layout.batch))
        _set("MatrixLayout", matrix, _BATCH_STRIDE, c_int64(layout.batch_stride))
    return matrix


@cache
def library() -> ctypes.CDLL:
    """The system's, or else that of the wheels which PyTorch brings."""
    package = importlib.util.find_spec("nvidia")
    folders = (package and package.submodule_search_locations) or ()
    in_wheels = (str(path) for folder in folders for name in _NAMES for path in Path(folder).glob(f"*/lib/{name}"))
    for name in (*_NAMES, *in_wheels):
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    raise Unavailable


@cache
def _handle(device: cl.Device) -> c_void_p:
    _checked("Create", byref(handle := c_void_p()))
    return handle


def _made(held: ExitStack, kind: str, *arguments: Any) -> c_void_p:
    _checked(f"{kind}Create", byref(made := c_void_p()), *arguments)
    held.callback(getattr(library(), f"cublasLt{kind}Destroy"), made)
    return made


def _set(kind: str, described: c_void_p, attribute: int, value: Any) -> None:
    _checked(f"{kind}SetAttribute", described, attribute, byref(value), c_size_t(ctypes.sizeof(value)))


def _checked(name: str, *arguments: Any) -> None:
    status = getattr(library(), f"cublasLt{name}")(*arguments)
    if status == _NOT_SUPPORTED:
        raise Unavailable
    if status:
        raise cuda.CudaError(f"cublasLt{name} failed with status {status}")


def _release(device: cl.Device, held: ExitStack) -> None:
    with cuda.context_on(device):
        held.close()
