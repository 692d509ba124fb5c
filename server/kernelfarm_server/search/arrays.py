"""The array types that the model's parts hand to each other."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kernelfarm_shared.spaces import Point

Floats = NDArray[np.float64]
# One point per row.
Points = NDArray[np.int64]


def as_rows(points: Sequence[Point], axis_count: int) -> Points:
    return np.array(points, np.int64).reshape(len(points), axis_count)
