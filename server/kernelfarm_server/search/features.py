"""Turns points into numbers between 0 and 1, so that similar values lie close together."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kernelfarm_server.search.arrays import Floats, Points
from kernelfarm_shared.spaces import Axis

# The model learns a length scale per column, so more categories than this share columns.
MOST_ONE_HOT_CATEGORIES = 12

# Where a scalar sits inside an axis value: the keys and positions that lead to it.
Place = tuple[object, ...]


class Encoded(NamedTuple):
    """Points as the model sees them, one per row."""

    features: Floats
    # How large a point's numbers are, all taken together: in standard deviations from the mean of the space.
    magnitudes: Floats


class Features:
    def __init__(self, axes: Sequence[Axis]) -> None:
        self._tables = [_table(axis.values) for axis in axes]
        # The axes vary independently, so their variances add up.
        self._magnitude_deviation = math.sqrt(sum(table.magnitudes.var() for table in self._tables)) or 1.0

    def encode(self, points: Points) -> Encoded:
        columns = list(zip(self._tables, points.T, strict=True))
        features = np.hstack([table.features[indices] for table, indices in columns])
        magnitudes = np.sum([table.magnitudes[indices] for table, indices in columns], axis=0)
        return Encoded(features, magnitudes / self._magnitude_deviation)


def roundest_values(values: Sequence[object]) -> list[int]:
    """Returns the indices of the values that hold the fewest sizes which are not powers of two."""
    counts = [sum(_is_unround(scalar) for _, scalar in _scalars(value, ())) for value in values]
    fewest = min(counts)
    return [index for index, count in enumerate(counts) if count == fewest]


def _is_unround(scalar: object) -> bool:
    """Says whether this is a positive integer that is not a power of two."""
    return isinstance(scalar, int) and scalar > 0 and scalar.bit_count() > 1


def _table(values: Sequence[object]) -> Encoded:
    """Returns a row for each value of an axis."""
    flattened = [dict(_scalars(value, ())) for value in values]
    levels: list[Floats] = []
    classes: list[Floats] = []
    for place in dict.fromkeys(place for scalars in flattened for place in scalars):
        # None stands for a value that lacks this scalar.
        scalars = [scalars.get(place) for scalars in flattened]
        levels.append(_levels(scalars))
        # A size that is a power of two often behaves unlike its neighbours, and like other powers of two.
        classes.append(np.array([_is_unround(scalar) for scalar in scalars], float))
        classes += _category_columns(["" if isinstance(scalar, int | float) else repr(scalar) for scalar in scalars])
    magnitudes = sum(_scaled(levels), np.zeros(len(values)))
    columns = _scaled(levels + classes) or [np.zeros(len(values))]
    return Encoded(np.column_stack(columns), magnitudes - magnitudes.mean())


def _scaled(columns: Sequence[Floats]) -> list[Floats]:
    """Scales columns to lie between 0 and 1. Those that never change, or that repeat another, are left out."""
    distinct: dict[bytes, Floats] = {}
    for column in columns:
        if spread := np.ptp(column):
            scaled = (column - column.min()) / spread
            distinct.setdefault(scaled.round(9).tobytes(), scaled)
    return list(distinct.values())


def _scalars(value: object, place: Place) -> Iterator[tuple[Place, object]]:
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from _scalars(part, (*place, key))
    elif isinstance(value, list | tuple):
        for position, part in enumerate(value):
            yield from _scalars(part, (*place, position))
        if all(isinstance(part, int) and part > 0 for part in value):
            # The area of a shape often matters more than any of its sides.
            yield (*place, "product"), math.prod(value)
    else:
        yield place, value


def _levels(scalars: Sequence[object]) -> Floats:
    """Places numbers on a line, and everything else at its middle."""
    numbers = sorted({scalar for scalar in scalars if isinstance(scalar, int | float)})
    if not numbers:
        return np.zeros(len(scalars))
    # Tuning parameters act by ratio. Zero and negatives have no logarithm, so there the order must do.
    levels = [math.log(number) for number in numbers] if numbers[0] > 0 else range(len(numbers))
    level_of: dict[object, float] = dict(zip(numbers, levels, strict=True))
    middle = (levels[0] + levels[-1]) / 2
    return np.array([level_of[scalar] if isinstance(scalar, int | float) else middle for scalar in scalars], float)


def _category_columns(labels: Sequence[str]) -> Iterator[Floats]:
    categories, codes = np.unique(labels, return_inverse=True)
    if 2 < len(categories) <= MOST_ONE_HOT_CATEGORIES:
        yield from ((codes == code).astype(float) for code in range(len(categories)))
    else:
        yield from ((codes >> bit & 1).astype(float) for bit in range((len(categories) - 1).bit_length()))
