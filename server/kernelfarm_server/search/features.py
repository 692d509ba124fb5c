"""Turns points into numbers between 0 and 1, so that similar values lie close together."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from kernelfarm_server.search.arrays import Floats, Points
from kernelfarm_shared.spaces import Axis

# The model learns a length scale per column, so more categories than this share columns.
MOST_ONE_HOT_CATEGORIES = 12

# Where a scalar sits inside an axis value: the keys and positions that lead to it.
Place = tuple[object, ...]


class Features:
    def __init__(self, axes: Sequence[Axis]) -> None:
        self._tables = [_table(axis.values) for axis in axes]

    def encode(self, points: Points) -> Floats:
        return np.hstack([table[points[:, axis]] for axis, table in enumerate(self._tables)])


def _table(values: Sequence[object]) -> Floats:
    """Returns a row of features for each value. Columns that never change, or that repeat another, are left out."""
    flattened = [dict(_scalars(value, ())) for value in values]
    columns: dict[bytes, Floats] = {}
    for place in dict.fromkeys(place for scalars in flattened for place in scalars):
        for column in _columns([scalars.get(place) for scalars in flattened]):
            if spread := np.ptp(column):
                scaled = (column - column.min()) / spread
                columns.setdefault(scaled.round(9).tobytes(), scaled)
    return np.column_stack(list(columns.values())) if columns else np.zeros((len(values), 1))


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


def _columns(scalars: Sequence[object]) -> Iterator[Floats]:
    """Yields the feature columns of one scalar. None stands for a value that lacks this scalar."""
    numbers = sorted({scalar for scalar in scalars if isinstance(scalar, int | float)})
    if numbers:
        # Tuning parameters act by ratio. Zero and negatives have no logarithm, so there the order must do.
        levels = [math.log(number) for number in numbers] if numbers[0] > 0 else range(len(numbers))
        level_of: dict[object, float] = dict(zip(numbers, levels, strict=True))
        middle = (levels[0] + levels[-1]) / 2
        yield np.array([level_of[scalar] if isinstance(scalar, int | float) else middle for scalar in scalars], float)
    yield from _category_columns(["" if isinstance(scalar, int | float) else repr(scalar) for scalar in scalars])


def _category_columns(labels: Sequence[str]) -> Iterator[Floats]:
    categories, codes = np.unique(labels, return_inverse=True)
    if 2 < len(categories) <= MOST_ONE_HOT_CATEGORIES:
        yield from ((codes == code).astype(float) for code in range(len(categories)))
    else:
        yield from ((codes >> bit & 1).astype(float) for bit in range((len(categories) - 1).bit_length()))
