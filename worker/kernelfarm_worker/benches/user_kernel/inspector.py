"""Compares arrays that are on the device. The host judges, and a GPU spares it the arrays that are surely right."""

from collections.abc import Iterable, Iterator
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
# A quick comparison has coarser arithmetic than the exact one, so it passes only what is well within the tolerance.
_MARGIN = 0.999

# The place of its first element, and the elements that are seen and expected.
_Piece = tuple[int, NDArray[Any], NDArray[Any]]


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
        return any((first != second).any() for _, first, second in self._pieces(seen, expected, size, np.uint8))

    def mismatch(self, seen: Buffer, expected: Buffer, count: int, dtype: np.dtype[Any], check: Check) -> str | None:
        """Describes how an array fails its check, if it does."""
        if (
            self._on_device
            and count * dtype.itemsize > _SMALL_BYTES
            and self._is_surely_right(seen, expected, count, dtype, check)
        ):
            return None
        pieces = self._pieces(seen, expected, count, dtype)
        return _summed_mismatch(pieces, check) if check.method == "sum" else _first_mismatch(pieces, count, check)

    def _pieces(self, seen: Buffer, expected: Buffer, count: int, dtype: Any) -> Iterator[_Piece]:
        """Pieces stay in the host's cache, and the first that differs spares the reading of the rest."""
        for start in range(0, count, _PIECE):
            place = min(_PIECE, count - start), dtype, start * np.dtype(dtype).itemsize
            yield start, self.read(seen, *place), self.read(expected, *place)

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


def _summed_mismatch(pieces: Iterable[_Piece], check: Check) -> str | None:
    total = sum(float(_errors(seen[seen != right], right[seen != right]).sum()) for _, seen, right in pieces)
    return f"its errors add up to {total:g}, and {check.atol:g} is allowed" if total > check.atol else None


def _first_mismatch(pieces: Iterable[_Piece], count: int, check: Check) -> str | None:
    for start, seen, expected in pieces:
        # A relative tolerance would let a large count be off by one.
        rtol = 0 if seen.dtype.kind in "biu" else check.rtol
        doubtful = _doubtful(seen, expected, check)
        sizes = np.nan_to_num(np.abs(_widened(expected[doubtful])), posinf=0)
        if len(far := doubtful[_errors(seen[doubtful], expected[doubtful]) > check.atol + rtol * sizes]):
            bound = "at least " if start + len(seen) < count else ""
            return (
                f"{bound}{len(far):,} of its {count:,} elements are wrong. Element {start + far[0]} is {seen[far[0]]} "
                f"and should be {expected[far[0]]} (atol {check.atol:g}, rtol {rtol:g})"
            )
    return None


def _doubtful(seen: NDArray[Any], expected: NDArray[Any], check: Check) -> NDArray[np.intp]:
    """Returns the places of all elements but those that are surely right. It is far quicker than `_errors`."""
    differs = seen != expected
    if seen.dtype in (np.float32, np.float64):
        with np.errstate(all="ignore"):
            differs &= ~(np.abs(seen - expected) < _MARGIN * (check.atol + check.rtol * np.abs(expected)))
    return np.flatnonzero(differs)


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
