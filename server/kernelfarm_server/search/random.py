"""Every point, in an order that the seed decides."""

from collections.abc import Callable, Sequence

from kernelfarm_server.search.grid import Grid
from kernelfarm_server.search.proposals import Search
from kernelfarm_shared.spaces import Point


class RandomSearch(Search):
    def __init__(
        self, grid: Grid, admissible: Callable[[Point], bool], first_points: Sequence[Point], seed: int
    ) -> None:
        super().__init__(grid, admissible, first_points)
        self._walk = grid.shuffled(seed)

    def _propose(self, count: int) -> list[Point]:
        return self._take(self._walk, count)
