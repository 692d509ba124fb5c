"""Draws the few thousand points that the model scores for one batch, and tests the best of them for admission."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from kernelfarm_server.search.arrays import Points, as_rows
from kernelfarm_server.search.grid import Grid
from kernelfarm_shared.spaces import Point

DRAWS_PER_POOL = 1000
# The rules cost more per point than the model does, and may pass only a few points in a hundred.
CHECKS_PER_POOL = 200
REMEMBERED_REJECTIONS = 4096


class Candidates:
    def __init__(self, grid: Grid, admissible: Callable[[Point], bool], seed: int) -> None:
        self._shape = np.array(grid.shape)
        self._varying_axes = np.flatnonzero(self._shape > 1)
        self._admissible = admissible
        self._random = np.random.default_rng(seed % 2**64)
        self._hash_weights = self._random.integers(2**63, size=len(grid.shape))
        # Unexplored points attract the model, and rejected ones stay unexplored: it would test them at every ask.
        self._rejected = np.empty(0, np.int64)

    def pools(self, parents: Points, suggested: Points, seen: Sequence[Point]) -> list[Points]:
        """Returns four pools of points, of which none is seen or comes twice.

        They lie one step from the first parent that has such points left, one step from any parent, a few steps from
        one, and anywhere. The pools stay apart because far fewer points are admissible in the last than in the first.
        """
        excluded = self._excluded(seen)
        neighbours = self._distinct(self._neighbours(parents), excluded)
        is_adjacent = (neighbours != parents[:, None]).sum(axis=2) == 1
        nearest = next((neighbours[rows] for rows in is_adjacent if rows.any()), neighbours)
        pools = []
        for points in (nearest, np.vstack([suggested, neighbours]), self._offspring(parents), self._anywhere()):
            pools.append(self._distinct(points, excluded))
            excluded = np.append(excluded, self._hashes(pools[-1]))
        return pools

    def among(self, choices: Sequence[Sequence[int]], seen: Sequence[Point]) -> Points:
        """Returns points that are not seen, in random order, whose index on each axis is one of that axis's choices."""
        drawn = np.column_stack([self._random.choice(indices, DRAWS_PER_POOL) for indices in choices])
        return self._random.permutation(self._distinct(drawn, self._excluded(seen)))

    def admit(self, ranked: Points, count: int) -> Points:
        """The first `count` admissible points, or as many as turn up within the allowed checks."""
        admitted: list[int] = []
        rejected: list[int] = []
        for row, point in enumerate(ranked[:CHECKS_PER_POOL].tolist()):
            (admitted if self._admissible(tuple(point)) else rejected).append(row)
            if len(admitted) == count:
                break
        self._rejected = np.append(self._rejected[-REMEMBERED_REJECTIONS:], self._hashes(ranked[rejected]))
        return ranked[admitted]

    def _excluded(self, seen: Sequence[Point]) -> NDArray[np.int64]:
        return np.append(self._rejected, self._hashes(as_rows(seen, len(self._shape))))

    def _distinct(self, points: Points, excluded: NDArray[np.int64]) -> Points:
        hashes, rows = np.unique(self._hashes(points), return_index=True)
        return points[rows[~np.isin(hashes, excluded)]]

    def _hashes(self, points: Points) -> NDArray[np.int64]:
        return points @ self._hash_weights

    def _neighbours(self, parents: Points) -> Points:
        """Returns every change of one axis, for as many parents as fit."""
        axes = np.repeat(np.arange(len(self._shape)), self._shape)
        indices = np.concatenate([np.arange(length) for length in self._shape])
        changes = self._random.permutation(len(axes))[:DRAWS_PER_POOL]
        parents = parents[: DRAWS_PER_POOL // len(changes)]
        points = np.repeat(parents, len(changes), axis=0)
        changes = np.tile(changes, len(parents))
        points[np.arange(len(points)), axes[changes]] = indices[changes]
        return points

    def _offspring(self, parents: Points) -> Points:
        """Breeds points, mostly from early parents.

        Half take axes from a second parent, and all get a few mutations.
        """
        if not len(parents):
            return parents
        first, second = parents[(len(parents) * self._random.random((2, DRAWS_PER_POOL)) ** 3).astype(int)]
        crossed = self._random.random(first.shape) < self._random.choice([0, 0.5], (DRAWS_PER_POOL, 1))
        points: Points = np.where(crossed, second, first)
        rows = np.arange(DRAWS_PER_POOL)
        for chance in (1, 1, 0.6, 0.3):
            mutated = rows[self._random.random(DRAWS_PER_POOL) < chance]
            axes = self._random.choice(self._varying_axes, len(mutated))
            points[mutated, axes] = self._random.integers(self._shape[axes])
        return points

    def _anywhere(self) -> Points:
        return self._random.integers(self._shape, size=(DRAWS_PER_POOL, len(self._shape)))
