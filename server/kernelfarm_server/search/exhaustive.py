"""Every point, in the order of the axes."""

from collections.abc import Callable, Sequence

from kernelfarm_server.search.grid import Grid
from kernelfarm_server.search.proposals import Search
from kernelfarm_shared.spaces import Point


class ExhaustiveSearch(Search):
    def __init__(self, grid: Grid, admissible: Callable[[Point], bool], first_points: Sequence[Point]) -> None:
        super().__init__(grid, admissible, first_points)
        self._walk = grid.in_order()

    def _propose(self, count: int) -> list[Point]:
        return self._take(self._walk, count)
