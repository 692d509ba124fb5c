"""For each family, the call that reaches its kernel, and what NumPy says that it computes."""

from collections.abc import Callable, Mapping
from ctypes import c_int, c_size_t
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from kernelfarm_kinds.clblast.precisions import Precision
from kernelfarm_kinds.clblast.rules import Parameters
from kernelfarm_shared.spaces import SizeKey

Array = NDArray[Any]

ROW_MAJOR, COLUMN_MAJOR, PLAIN, TRANSPOSED, LOWER, NON_UNIT, CROSS_CORRELATION = map(
    c_int, (101, 102, 111, 112, 122, 131, 151)
)
# Every Xgemm tile divides this, so no padding kernel runs.
_WHOLE_TILES = 128
_MOST_MULTIPLIED_OUT = 1 << 27
# Cubed, this is above any product, and still fits 64 bits.
_ALWAYS_DIRECT = 1 << 21
# One program holds both kinds of GEMM kernel. The kind that is not launched gets these, which compile soonest.
_SMALLEST_XGEMM = (
    dict.fromkeys(("MWG", "NWG", "KWG", "MDIMA", "MDIMC", "NDIMB", "NDIMC"), 8)
    | dict.fromkeys(("KREG", "KWI", "VWM", "VWN"), 1)
    | dict.fromkeys(("GEMMK", "SA", "SB", "STRM", "STRN"), 0)
)
_SMALLEST_DIRECT = (
    dict.fromkeys(("WGD", "MDIMAD", "MDIMCD", "NDIMBD", "NDIMCD"), 8)
    | dict.fromkeys(("KWID", "VWMD", "VWND"), 1)
    | dict.fromkeys(("PADA", "PADB"), 0)
)
# The kernels in the program of a GEMM routine. The names of a batched routine's have its kind in place of the braces.
_DIRECT_KERNELS = tuple(f"XgemmDirect{{}}{transposes}" for transposes in ("NN", "NT", "TN", "TT"))
_INDIRECT_KERNELS = "Xgemm{}", "CopyMatrix{}", "CopyPadMatrix{}", "TransposeMatrix{}", "TransposePadMatrix{}"
_ALIGNED_COPY_KERNELS = "CopyMatrixFast", "TransposeMatrixFast"
_OTHER_ROUTINES_KERNELS = tuple(
    f"{kind}{half}ToSquared" for kind in ("Symm", "Herm", "Tria") for half in ("Lower", "Upper")
)


@dataclass(frozen=True)
class Routine:
    name: str
    # Numbers are sizes. Names are of buffers, or "alpha" and "beta".
    arguments: tuple[int | c_int | str, ...]
    # Of the buffers, in the order of their memory. The one named "out" is written, and may be read too.
    shapes: Mapping[str, tuple[int, ...]]
    # From alpha, beta and the buffers by name. It is linear in each, so squares give the size of its rounding errors.
    expected: Callable[..., Array]
    # Of each sum.
    terms: int = 1
    # If set, `expected` takes `weights`, and gives the output times them along its last axis.
    projected: bool = False
    # The library's event covers only its last command.
    one_kernel: bool = True
    # Elements before "a", which keep the library from its kernels for aligned matrices.
    offset: int = 0
    # Parameters of other families that steer the library to this one, or shorten its build.
    steering: Mapping[str, Parameters] = field(default_factory=dict)
    # Kernels in the routine's program that it never launches, given that steering.
    unused_kernels: tuple[str, ...] = ()

    def typed_arguments(self, named: Mapping[str, Any]) -> list[Any]:
        return [
            named[each] if isinstance(each, str) else c_size_t(each) if isinstance(each, int) else each
            for each in self.arguments
        ]


def routine_for(family_id: str, precision: Precision, size: SizeKey, parameters: Parameters) -> Routine:
    unconjugated = "u" * precision.is_complex
    match family_id:
        case "xaxpy":
            arguments = size[0], "alpha", "a", 0, 1, "out", 0, 1
            return Routine("axpy", arguments, {"a": size, "out": size}, lambda alpha, beta, a, out: alpha * a + out)
        case "xdot":
            return _dot(f"dot{unconjugated}", *size)
        case "xgemv" | "xgemv_fast" | "xgemv_fast_rot":
            return _gemv(size[0], size[1], row_major=family_id == "xgemv_fast_rot", offset=int(family_id == "xgemv"))
        case "xger":
            return _ger(f"ger{unconjugated}", *size)
        case "copy" | "pad" | "transpose" | "padtranspose":
            return _copy(size[0], size[1], transposed="transpose" in family_id, offset=int("pad" in family_id))
        case "xconvgemm":
            return _convolution(*size)
        case "trsv_routine":
            return _trsv(*size)
        case "invert":
            return _triple_product(*size)
    return _gemm_for(family_id, size, parameters)


def _dot(name: str, n: int) -> Routine:
    def expected(alpha: complex, beta: complex, a: Array, b: Array, out: Array) -> Array:
        return np.atleast_1d(a @ b)

    arguments = n, "out", 0, "a", 0, 1, "b", 0, 1
    return Routine(name, arguments, {"a": (n,), "b": (n,), "out": (1,)}, expected, terms=n, one_kernel=False)


def _gemv(m: int, n: int, *, row_major: bool, offset: int) -> Routine:
    def expected(alpha: complex, beta: complex, a: Array, b: Array, out: Array) -> Array:
        return np.asarray(alpha * (a @ b if row_major else b @ a) + beta * out)

    layout, shape = (ROW_MAJOR, (m, n)) if row_major else (COLUMN_MAJOR, (n, m))
    arguments = layout, PLAIN, m, n, "alpha", "a", offset, shape[1], "b", 0, 1, "beta", "out", 0, 1
    return Routine("gemv", arguments, {"a": shape, "b": (n,), "out": (m,)}, expected, terms=n, offset=offset)


def _ger(name: str, m: int, n: int) -> Routine:
    arguments = COLUMN_MAJOR, m, n, "alpha", "a", 0, 1, "b", 0, 1, "out", 0, m
    shapes = {"a": (m,), "b": (n,), "out": (n, m)}
    return Routine(name, arguments, shapes, lambda alpha, beta, a, b, out: alpha * np.outer(b, a) + out)


def _copy(m: int, n: int, *, transposed: bool, offset: int) -> Routine:
    how, shape = (TRANSPOSED, (m, n)) if transposed else (PLAIN, (n, m))
    arguments = COLUMN_MAJOR, how, m, n, "alpha", "a", offset, m, "out", 0, shape[1]
    shapes = {"a": (n, m), "out": shape}
    return Routine(
        "omatcopy", arguments, shapes, lambda alpha, beta, a, out: alpha * (a.T if transposed else a), offset=offset
    )


def _convolution(height: int, width: int, channels: int, filters: int, batch: int) -> Routine:
    def expected(alpha: complex, beta: complex, a: Array, b: Array, out: Array) -> Array:
        windows = (sliding_window_view(image, (3, 3), axis=(1, 2)) for image in a)
        return np.array([np.tensordot(b, each, axes=((1, 2, 3), (0, 3, 4))) for each in windows])

    window = 3, 3, 0, 0, 1, 1, 1, 1
    arguments = CROSS_CORRELATION, channels, height, width, *window, filters, batch, "a", 0, "b", 0, "out", 0
    shapes = {
        "a": (batch, channels, height, width),
        "b": (filters, channels, 3, 3),
        "out": (batch, filters, height - 2, width - 2),
    }
    return Routine("convgemm", arguments, shapes, expected, terms=9 * channels)


def _trsv(n: int) -> Routine:
    """Its `expected` is the product that it undoes."""
    arguments = ROW_MAJOR, LOWER, PLAIN, NON_UNIT, n, "a", 0, n, "out", 0, 1
    shapes = {"a": (n, n), "out": (n,)}
    return Routine("trsv", arguments, shapes, lambda alpha, beta, a, out: np.tril(a) @ out, terms=n, one_kernel=False)


def _triple_product(n: int, block: int, step: int) -> Routine:
    """The first step from inverted blocks of `step` on a diagonal to blocks of twice that, all column-major."""

    def expected(alpha: complex, beta: complex, a: Array, out: Array) -> Array:
        result = out.copy()
        for start in range(0, n, 2 * step):
            columns, within = slice(start, start + step), start % block
            below = a[columns, start + step : start + 2 * step]
            result[columns, within + step : within + 2 * step] = out[columns, within : within + step] @ below
        return result

    arguments = n, "a", 0, n, "out", step, n // (2 * step), block
    return Routine("invert", arguments, {"a": (n, n), "out": (n, block)}, expected, terms=step)


def _gemm_for(family_id: str, size: SizeKey, parameters: Parameters) -> Routine:
    m, n, batch, k = size

    def named(*kernels: str) -> tuple[str, ...]:
        kinds = ("", "StridedBatched") if batch > 1 else ("",)
        return (*(each.format(kind) for each in kernels for kind in kinds), *_OTHER_ROUTINES_KERNELS)

    if family_id == "xgemm":
        # The layout that the kernel reads without a transposition first.
        routine = _gemm(size, row_major=bool(parameters["GEMMK"]), transposed_b=not parameters["GEMMK"])
        one_kernel = batch == 1 and not any(side % _WHOLE_TILES for side in (m, n, k))
        steering = {"gemm_routine": {"XGEMM_MIN_INDIRECT_SIZE": 0}, "xgemm_direct": _SMALLEST_DIRECT}
        return replace(routine, one_kernel=one_kernel, steering=steering, unused_kernels=named(*_DIRECT_KERNELS))
    if family_id == "xgemm_direct":
        steering = {"gemm_routine": {"XGEMM_MIN_INDIRECT_SIZE": _ALWAYS_DIRECT}, "xgemm": _SMALLEST_XGEMM}
        other_transposes = (each for each in _DIRECT_KERNELS if not each.endswith("TN"))
        unused = *named(*other_transposes, *_INDIRECT_KERNELS), *_ALIGNED_COPY_KERNELS
        return replace(_gemm(size, row_major=True), steering=steering, unused_kernels=unused)
    return replace(_gemm(size, row_major=family_id == "gemm_routine"), one_kernel=False)


def _gemm(size: SizeKey, *, row_major: bool, transposed_b: bool = False) -> Routine:
    m, n, batch, k = size

    def expected(alpha: complex, beta: complex, a: Array, b: Array, out: Array, weights: Array | None = None) -> Array:
        b = b.swapaxes(1, 2) if transposed_b else b
        left, right = (a, b) if row_major else (b, a)
        if weights is None:
            return np.asarray(alpha * (left @ right) + beta * out)
        return np.asarray(alpha * (left @ (right @ weights)[..., None])[..., 0] + beta * (out @ weights))

    sides = {"a": (m, k), "b": (n, k) if transposed_b else (k, n), "out": (m, n)}
    shapes = {name: (batch, *(each if row_major else each[::-1])) for name, each in sides.items()}
    matrices: list[Any] = [(name, 0, each[2], *[each[1] * each[2]] * (batch > 1)) for name, each in shapes.items()]
    a, b, out = matrices
    layouts = ROW_MAJOR if row_major else COLUMN_MAJOR, PLAIN, TRANSPOSED if transposed_b else PLAIN
    arguments: tuple[Any, ...] = *layouts, m, n, k, "alpha", *a, *b, "beta", *out, *[batch] * (batch > 1)
    name = "gemmStridedBatched" if batch > 1 else "gemm"
    return Routine(name, arguments, shapes, expected, terms=k, projected=m * n * k * batch > _MOST_MULTIPLIED_OUT)
