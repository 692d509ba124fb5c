"""Every point. A search that may be cut short takes them in the order of the axes."""

from collections.abc import Callable, Sequence

from kernelfarm_server.search.grid import Grid
from kernelfarm_server.search.proposals import Search
from kernelfarm_shared.spaces import Point


class ExhaustiveSearch(Search):
    def __init__(
        self, grid: Grid, admissible: Callable[[Point], bool], first_points: Sequence[Point], *, to_the_end: bool
    ) -> None:
        super().__init__(grid, admissible, first_points)
        # Values are usually listed from small to large, and large tiles compile longest. If those came last, most
        # compilers would idle while a few finish.
        self._walk = grid.backwards() if to_the_end else grid.in_order()

    def _propose(self, count: int) -> list[Point]:
        return self._take(self._walk, count)
