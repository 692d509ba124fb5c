"""Launches the kernels that fill and inspect matrices on the device."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelfarm_kinds.gemm.size import Layout
from kernelfarm_runtime.backend import Backend, Buffer, upload
from kernelfarm_shared.kernel import Argument, Launch, LaunchPlan
from kernelfarm_worker.benches.gemm.patterns import Floats
from kernelfarm_worker.benches.gemm.product import part_of

# No NaN, so that a kernel that copies poison from its inputs into a guard band changes it.
GUARD_BYTE = 0xA5
_THREADS = 64
_WORDS_PER_THREAD = 16
_FILLED_COLUMNS = 16
_REMEMBERED_LAUNCHERS = 256
_SHAPE = "rows", "columns", "leading", "batch_stride", "offset"
_TYPES = dict.fromkeys((*_SHAPE, "count"), "int64") | dict.fromkeys(("width", "lines_are_rows"), "int32")


class Checkers:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        definitions = {
            "THREADS": _THREADS,
            "WORDS_PER_THREAD": _WORDS_PER_THREAD,
            "GUARD": f"0x{f'{GUARD_BYTE:02x}' * 8}UL",
        }
        source = "".join(f"#define {name} {value}\n" for name, value in definitions.items())
        self._program = backend.build(source + files(__package__).joinpath("checkers.cl").read_text())
        self._launchers: dict[tuple[str, int], Any] = {}
        self._decoded = cache(lambda dtype: upload(backend, _every_value(dtype)))
        self._place = upload(backend, np.array([-1], np.int64))

    def fill(
        self, matrix: Buffer, layout: Layout, size: int, table: Buffer, starts: Buffer, lines_are_rows: bool
    ) -> None:
        rest = {"table": table, "starts": starts, "lines_are_rows": lines_are_rows}
        self._over_matrix(f"fill_{size}", matrix, layout, _FILLED_COLUMNS, rest)

    def project(
        self, matrix: Buffer, layout: Layout, dtype: np.dtype[Any], weights: Buffer, width: int, sums: Buffer
    ) -> Floats:
        """Returns weighted sums over `width` columns each, by batch, strip and row. Leaves the guard value behind."""
        if dtype.kind == "c":
            rows, columns, batch, *steps = layout
            parts = Layout(2 * rows, columns, batch, *(2 * each for each in steps))
            return self.project(matrix, parts, part_of(dtype), weights, width, sums).view(np.complex128)
        name, sum_type = ("integers", "i8") if dtype.kind == "i" else (dtype.itemsize, f"f{max(dtype.itemsize, 4)}")
        rest = {"decoded": self._decoded(dtype), "weights": weights, "sums": sums}
        self._over_matrix(f"project_{name}", matrix, layout, width, rest)
        result = np.empty((layout.batch, -(-layout.columns // width), layout.rows), sum_type)
        self.backend.read(sums, result)
        return result.astype(np.float64)

    def stray_write(self, buffer: Buffer) -> int | None:
        """Returns the offset of some eight bytes that are not the guard value."""
        words = buffer.size // 8
        groups = -(-words // (_THREADS * _WORDS_PER_THREAD))
        self._launch("find_stray_write", groups, {"words": buffer, "count": words, "place": self._place})
        self.backend.read(self._place, place := np.empty(1, np.int64))
        if place[0] < 0:
            return None
        self.backend.write(self._place, np.array([-1], np.int64))
        return 8 * int(place[0])

    def _over_matrix(self, name: str, matrix: Buffer, layout: Layout, width: int, rest: Mapping[str, Any]) -> None:
        if groups := -(-layout.rows // _THREADS) * -(-layout.columns // width) * layout.batch:
            shape = {each: getattr(layout, each) for each in _SHAPE}
            self._launch(name, groups, {"matrix": matrix, **shape, "width": width, **rest})

    def _launch(self, function: str, groups: int, values: Mapping[str, Any]) -> None:
        """`values` are in the order of the function's parameters."""
        if (function, groups) not in self._launchers:
            if len(self._launchers) >= _REMEMBERED_LAUNCHERS:
                self._launchers.clear()
            arguments = tuple(
                Argument.model_validate({"name": each, "type": _TYPES.get(each, "buffer")}) for each in values
            )
            plan = LaunchPlan(
                launches=(Launch(function=function, groups=groups, threads=_THREADS, arguments=arguments),)
            )
            self._launchers[function, groups] = self.backend.bind(self._program, plan, {})
        self._launchers[function, groups].launch(values, {name: values[name] for name in values.keys() & _TYPES})


def _every_value(dtype: np.dtype[Any]) -> NDArray[np.float32]:
    """Returns NumPy's reading of each bit pattern of a narrow type, so that the checkers need no conversions."""
    if dtype.itemsize > 2:
        return np.zeros(0, np.float32)
    with np.errstate(invalid="ignore"):
        return np.arange(256**dtype.itemsize, dtype=f"u{dtype.itemsize}").view(dtype).astype(np.float32)
