"""Chooses the points to time while there are too few costs for a model."""

from collections.abc import Sequence

import numpy as np

from kernelfarm_server.search.arrays import Floats, Points, as_rows
from kernelfarm_server.search.candidates import Candidates
from kernelfarm_server.search.features import roundest_values
from kernelfarm_shared.spaces import Axis, Point

SHORTLIST = 64


def choose_starts(axes: Sequence[Axis], candidates: Candidates, seen: Sequence[Point], count: int) -> list[Point]:
    """Returns up to `count` new admissible points made of powers of two, which differ from each other and from `seen`.

    Warps, cache lines and vectors come in powers of two, so such points are likelier to be fast than others.
    """
    drawn = candidates.among([roundest_values(axis.values) for axis in axes], seen)
    shortlist = candidates.admit(drawn, SHORTLIST)
    shared = _values_shared(shortlist, as_rows(seen, len(axes)))
    starts = []
    for _ in range(min(count, len(shortlist))):
        row = shared.argmin()
        starts.append(tuple(shortlist[row].tolist()))
        shared += _values_shared(shortlist, shortlist[[row]])
        shared[row] = np.inf
    return starts


def _values_shared(points: Points, others: Points) -> Floats:
    return np.asarray((points[:, None] == others).sum(axis=(1, 2)), float)
