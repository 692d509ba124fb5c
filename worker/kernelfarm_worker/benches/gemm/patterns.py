"""Matrices that cost almost nothing to make, whatever their size."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

# Doubles, or complex doubles.
Floats = NDArray[Any]
Integers = NDArray[np.int64]

# Below this many lines, multiplying them out is quicker than correlating the table.
_FEW_LINES = 128
_BAND_GAP = 64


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
        """Returns the elements by batch, line and position."""
        return self._windows[self.starts]

    def dot_each_line(self, vector: Floats) -> Floats:
        """Returns each line times a vector, by batch and line."""
        dots = np.zeros(len(self._windows), np.result_type(self.table, vector))
        for first, end in self._bands:
            dots[first:end] = np.correlate(self.table[first : end + self.length - 1], vector.conj())
        return dots[self.starts]

    def sum_of_lines(self, weights: Floats) -> Floats:
        """Takes weights by batch and line, and returns the weighted sum of the lines, by batch and position."""
        if self.starts.shape[1] < _FEW_LINES:
            return np.array([each @ self._windows[starts] for starts, each in zip(self.starts, weights, strict=True)])
        sums = np.zeros((len(self.starts), self.length), np.result_type(self.table, weights))
        for row, starts, each in zip(sums, self.starts, weights, strict=True):
            totals = _totals_by_start(starts, each, len(self._windows)).conj()
            for first, end in self._bands:
                row += np.correlate(self.table[first : end + self.length - 1], totals[first:end])
        return sums

    def scaled(self, factor: float) -> Self:
        return replace(self, table=self.table * factor)

    def squared(self) -> Self:
        return replace(self, table=np.abs(self.table) ** 2)

    def conjugated(self) -> Self:
        return replace(self, table=self.table.conj())

    def unpacked(self) -> list[Self]:
        """Returns one pattern for each byte of a table of 4xi8 elements."""
        lanes = self.table.astype(np.int32).view(np.int8).reshape(-1, 4).T
        return [replace(self, table=each.astype(np.float64)) for each in lanes]

    @cached_property
    def _bands(self) -> list[tuple[int, int]]:
        """The ranges of the table in which lines start. Between them lie long stretches that need no work."""
        used = np.unique(self.starts)
        bands = np.split(used, np.flatnonzero(np.diff(used) > _BAND_GAP) + 1)
        return [(int(each[0]), int(each[-1]) + 1) for each in bands if each.size]

    @property
    def _windows(self) -> Floats:
        return sliding_window_view(self.table, self.length)


def rounded(values: Floats, dtype: np.dtype[Any]) -> Floats:
    return values.astype(dtype).astype(np.complex128 if np.dtype(dtype).kind == "c" else np.float64)


def _totals_by_start(starts: Integers, weights: Floats, count: int) -> Floats:
    totals = np.bincount(starts, weights.real, count)
    return totals + 1j * np.bincount(starts, weights.imag, count) if np.iscomplexobj(weights) else totals
