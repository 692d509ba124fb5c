"""The algorithms that cuBLASLt's heuristic offers for a product, on the memory and the stream that our kernels use."""

import ctypes
import importlib.util
from collections.abc import Mapping
from contextlib import ExitStack
from ctypes import byref, c_int8, c_int32, c_int64, c_size_t, c_uint64, c_void_p
from functools import cache, partial
from pathlib import Path
from typing import Any, cast
from weakref import finalize

import numpy as np

from kernelfarm_kinds.gemm.datatypes import Scalar
from kernelfarm_kinds.gemm.size import Layout
from kernelfarm_runtime.backend import Commands
from kernelfarm_runtime.cuda import driver as cuda
from kernelfarm_runtime.cuda.backend import CudaBackend
from kernelfarm_worker.benches.gemm.baselines.call import Algorithm, Call, Unavailable
from kernelfarm_worker.timing.stopwatch import LONGEST_TRAIN

_MAJOR_VERSIONS = 13, 12
# What NVIDIA recommends for Hopper.
_WORKSPACE_BYTES = 32 << 20
# It offers 4 to 8.
_MOST_ALGORITHMS = 32
# A result of the heuristic takes 96 bytes, and begins with the algorithm.
_HeuristicResult = c_uint64 * 12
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
_A_SCALE_MODE, _B_SCALE_MODE, _OUTER_VECTOR = 31, 32, 3
_NOT_SUPPORTED = 15
# cuBLAS 12.9 brought scales for rows.
_FIRST_WITH_ROW_SCALES = 120900
_POINTERS = {"bias": _BIAS_POINTER, "scale_a": _A_SCALE_POINTER, "scale_b": _B_SCALE_POINTER}


class CublasGemm:
    """Implements `VendorGemm`."""

    name = "cuBLAS"
    works_in_place = False
    longest_train = LONGEST_TRAIN

    def __init__(self, call: Call) -> None:
        size, scalars = call.product.size, call.product.problem_type.scalars
        layouts = size.a, size.b, size.c, size.d
        if not size.k or scalars.a not in _DATA_TYPES or any(each.offset for each in layouts):
            raise Unavailable
        self._backend, held = cast(CudaBackend, call.backend), ExitStack()
        finalize(self, held.close)
        self._workspace = self._backend.allocate(_WORKSPACE_BYTES)
        factors = (np.array(each, call.product.dtype(scalars.compute)).tobytes() for each in (call.alpha, call.beta))
        self._factors = [ctypes.create_string_buffer(each, 16) for each in factors]
        with cuda.context_on(self._backend.card):
            self._handle, self._operation = _handle(self._backend.card), describe_operation(held, call)
            self._point_at(call.buffers)
            types = (*scalars[:3], scalars.dest)
            self._matrices = [describe_matrix(held, *each) for each in zip(types, layouts, strict=True)]
            self.algorithms: list[Algorithm] = [partial(self._queue_product, each) for each in self._offered(held)]
        if not self.algorithms:
            raise Unavailable

    def _offered(self, held: ExitStack) -> list[Any]:
        preference = _made(held, "MatmulPreference")
        _set("MatmulPreference", preference, _MAX_WORKSPACE_BYTES, c_uint64(_WORKSPACE_BYTES))
        results, found = (_HeuristicResult * _MOST_ALGORITHMS)(), c_int32()
        described = self._handle, self._operation, *self._matrices, preference
        _checked("MatmulAlgoGetHeuristic", *described, _MOST_ALGORITHMS, results, byref(found))
        return list(results[: found.value])

    def _queue_product(self, algorithm: Any, buffers: Mapping[str, int]) -> Commands:
        (alpha, beta), (a, b, c, d) = (
            self._factors,
            zip((c_void_p(buffers[x]) for x in "abcd"), self._matrices, strict=True),
        )
        room = c_void_p(self._workspace), c_size_t(_WORKSPACE_BYTES)
        self._point_at(buffers)
        with cuda.context_on(self._backend.card):
            stream = c_void_p(int(self._backend.stream()))
            _checked("Matmul", self._handle, self._operation, alpha, *a, *b, beta, *c, *d, algorithm, *room, stream)
        return ()

    def _point_at(self, buffers: Mapping[str, int]) -> None:
        for name in _POINTERS.keys() & buffers.keys():
            _set("MatmulDesc", self._operation, _POINTERS[name], c_void_p(buffers[name]))


def describe_operation(held: ExitStack, call: Call) -> c_void_p:
    problem_type, compute = call.product.problem_type, call.product.problem_type.scalars.compute
    arithmetic = _COMPUTE_TF32 if problem_type.xfloat32 else _COMPUTE_TYPES[compute]
    operation = _made(held, "MatmulDesc", arithmetic, _DATA_TYPES[compute])
    a, b = (c_int32("NTC".index(each)) for each in call.operations)
    attributes: dict[int, Any] = {_TRANSA: a, _TRANSB: b}
    if problem_type.bias:
        attributes[_EPILOGUE] = c_int32(_EPILOGUE_BIAS)
    if problem_type.row_scales:
        if library().cublasLtGetVersion() < _FIRST_WITH_ROW_SCALES:
            raise Unavailable
        attributes |= dict.fromkeys((_A_SCALE_MODE, _B_SCALE_MODE), c_int32(_OUTER_VECTOR))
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
    """Loads the system's, or else that of the wheels which PyTorch brings."""
    # A library of a later major version than the driver's loads, and then fails.
    newest = cuda.call("cuDriverGetVersion") // 1000
    names = [f"libcublasLt.so.{major}" for major in _MAJOR_VERSIONS if major <= newest]
    package = importlib.util.find_spec("nvidia")
    folders = (package and package.submodule_search_locations) or ()
    in_wheels = (str(path) for folder in folders for name in names for path in Path(folder).glob(f"*/lib/{name}"))
    for name in (*names, *in_wheels):
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    raise Unavailable


def cublas_version() -> str:
    """Raises Unavailable if the library is not installed."""
    major, rest = divmod(library().cublasLtGetVersion(), 10_000)
    return f"{major}.{rest // 100}.{rest % 100}"


@cache
def _handle(card: str | int) -> c_void_p:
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
