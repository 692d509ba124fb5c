"""Matrices that cost almost nothing to make, whatever their size."""

from dataclasses import dataclass, replace
from typing import Any, Self

import ml_dtypes  # noqa: F401 - teaches NumPy the names of bfloat16 and the 8-bit floats
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

# Doubles, or complex doubles.
Floats = NDArray[Any]
Integers = NDArray[np.int64]

# Below this many lines, multiplying them out is quicker than correlating the whole table.
_FEW_LINES = 512


@dataclass(frozen=True)
class Pattern:
    """A batch of matrices whose lines are windows of one short table.

    Element i of line j in batch b is `table[starts[b, j] + i]`. A line of A or B is all that one k touches, and a line
    of C is a column, so a pattern holds for every transpose. The host converts and uploads only the table.
    """

    table: Floats
    starts: Integers
    length: int

    def lines(self) -> Floats:
        """Indexed by batch, line and position."""
        return self._windows[self.starts]

    def dot_each_line(self, vector: Floats) -> Floats:
        """Indexed by batch and line."""
        if self.starts.size < _FEW_LINES:
            return self.lines() @ vector
        return np.correlate(self.table, vector)[self.starts]

    def sum_of_lines(self, weights: Floats) -> Floats:
        """Takes weights by batch and line, and is indexed by batch and position."""
        windows = self._windows
        return np.array(
            [
                each @ windows[starts]
                if len(starts) < _FEW_LINES
                else np.correlate(self.table, _totals_by_start(starts, each, len(windows)).conj())
                for starts, each in zip(self.starts, weights, strict=True)
            ]
        )

    def scaled(self, factor: float) -> Self:
        return replace(self, table=self.table * factor)

    def squared(self) -> Self:
        return replace(self, table=np.abs(self.table) ** 2)

    def conjugated(self) -> Self:
        return replace(self, table=self.table.conj())

    def unpacked(self) -> list[Self]:
        """Of a table of 4xi8 elements: one pattern for each of their bytes."""
        lanes = self.table.astype(np.int32).view(np.int8).reshape(-1, 4).T
        return [replace(self, table=each.astype(np.float64)) for each in lanes]

    @property
    def _windows(self) -> Floats:
        return sliding_window_view(self.table, self.length)


def rounded(values: Floats, dtype: np.dtype[Any]) -> Floats:
    return values.astype(dtype).astype(np.complex128 if np.dtype(dtype).kind == "c" else np.float64)


def _totals_by_start(starts: Integers, weights: Floats, count: int) -> Floats:
    totals = np.bincount(starts, weights.real, count)
    return totals + 1j * np.bincount(starts, weights.imag, count) if np.iscomplexobj(weights) else totals
