"""Compares arrays that are on the device. The host judges, and a GPU spares it the arrays that are surely right."""

from functools import cached_property
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelfarm_kinds.user_kernels.definition import Check
from kernelfarm_runtime.backend import Backend, Buffer, Program
from kernelfarm_shared.kernel import Argument, Launch, LaunchPlan

_THREADS, _CHUNK = 64, 4096
# The host compares this much sooner than a kernel starts.
_SMALL_BYTES = 256 << 10
_PIECE = 1 << 20
# The device's arithmetic is coarser than the host's, so it passes only what is well within the tolerance.
_MARGIN = 0.999


class Inspector:
    def __init__(self, backend: Backend, *, on_device: bool) -> None:
        self._backend, self._on_device = backend, on_device

    def read(self, buffer: Buffer, count: int, dtype: Any = np.uint8, offset: int = 0) -> NDArray[Any]:
        content = np.empty(count, dtype)
        if count:
            self._backend.read(buffer, content, offset)
        return content

    def differ(self, seen: Buffer, expected: Buffer, size: int) -> bool:
        """Says whether any of the first `size` bytes differ."""
        if self._on_device and size > _SMALL_BYTES:
            return self._flags("differ", seen, expected, size, {})
        return not np.array_equal(self.read(seen, size), self.read(expected, size))

    def mismatch(self, seen: Buffer, expected: Buffer, count: int, dtype: np.dtype[Any], check: Check) -> str | None:
        """Describes how an array fails its check, if it does."""
        if (
            self._on_device
            and count * dtype.itemsize > _SMALL_BYTES
            and self._is_surely_right(seen, expected, count, dtype, check)
        ):
            return None
        return _mismatch(self.read(seen, count, dtype), self.read(expected, count, dtype), check)

    def _is_surely_right(self, seen: Buffer, expected: Buffer, count: int, dtype: np.dtype[Any], check: Check) -> bool:
        has_double = "cl_khr_fp64" in self._backend.listing.extensions
        number = {"float16": "float32", "bfloat16": "float32", "float32": "float32"}.get(dtype.name)
        number = "float64" if dtype.name == "float64" and has_double else number
        if number is None or check.method != "each":
            return not self.differ(seen, expected, count * dtype.itemsize)
        tolerances = {"atol": _MARGIN * check.atol, "rtol": _MARGIN * check.rtol}
        return not self._flags(f"far_{dtype.name}", seen, expected, count, tolerances, number)

    def _flags(
        self, function: str, seen: Buffer, expected: Buffer, count: int, scalars: dict[str, float], number: str = ""
    ) -> bool:
        types = {"seen": "buffer", "expected": "buffer", "count": "int64", "flag": "buffer"}
        types |= dict.fromkeys(scalars, number)
        arguments = tuple(Argument.model_validate({"name": name, "type": kind}) for name, kind in types.items())
        launch = Launch(function=function, groups=-(-count // _CHUNK), threads=_THREADS, arguments=arguments)
        launcher = self._backend.bind(self._program, LaunchPlan(launches=(launch,)), {"count": count})
        self._backend.fill(self._flag, bytes(4))
        launcher.launch({"seen": seen, "expected": expected, "flag": self._flag}, scalars)
        return bool(self.read(self._flag, 1, np.int32)[0])

    @cached_property
    def _program(self) -> Program:
        source = files(__package__).joinpath("inspector.cl").read_text()
        return self._backend.build(f"#define THREADS {_THREADS}\n#define CHUNK {_CHUNK}\n{source}")

    @cached_property
    def _flag(self) -> Buffer:
        return self._backend.allocate(4)


def _mismatch(seen: NDArray[Any], expected: NDArray[Any], check: Check) -> str | None:
    is_integer = seen.dtype.kind in "biu"
    # A relative tolerance would let a large count be off by one.
    rtol = 0 if is_integer else check.rtol
    wrong, first, total = 0, 0, 0.0
    for start in range(0, len(seen), _PIECE):
        differing = start + np.flatnonzero(seen[start : start + _PIECE] != expected[start : start + _PIECE])
        errors = _errors(seen[differing], expected[differing])
        total += float(errors.sum())
        sizes = np.nan_to_num(np.abs(_widened(expected[differing])), posinf=0)
        far = differing[errors > check.atol + rtol * sizes]
        first = int(far[0]) if len(far) and not wrong else first
        wrong += len(far)
    if check.method == "sum":
        return f"its errors add up to {total:g}, and {check.atol:g} is allowed" if total > check.atol else None
    if not wrong:
        return None
    return (
        f"{wrong:,} of its {len(seen):,} elements are wrong. Element {first} is {seen[first]} and should be "
        f"{expected[first]} (atol {check.atol:g}, rtol {rtol:g})"
    )


def _errors(seen: NDArray[Any], expected: NDArray[Any]) -> NDArray[np.float64]:
    """Returns how far apart elements are that differ. A NaN is right only where a NaN is expected."""
    is_integer = seen.dtype.kind in "biu"
    seen, expected = _widened(seen), _widened(expected)
    with np.errstate(all="ignore"):
        errors = np.nan_to_num(np.abs(seen - expected), nan=np.inf, posinf=np.inf)
    # Two large integers may round to the same double.
    return np.asarray(np.where(np.isnan(seen) & np.isnan(expected), 0, np.maximum(errors, is_integer)))


def _widened(elements: NDArray[Any]) -> NDArray[Any]:
    with np.errstate(invalid="ignore"):
        return elements.astype(np.complex128 if elements.dtype.kind == "c" else np.float64)
