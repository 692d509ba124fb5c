"""Points that earlier costs suggest."""

from collections.abc import Callable, Iterator, Mapping, Sequence

from kernelfarm_server.search.grid import Grid
from kernelfarm_server.search.proposals import Search
from kernelfarm_shared.spaces import Axis, Point


class ModelSearch(Search):
    """Spends half of each batch next to the best points so far, and the rest at random."""

    def __init__(
        self,
        axes: Sequence[Axis],
        admissible: Callable[[Point], bool],
        first_points: Sequence[Point],
        seed: int,
        history: Sequence[Mapping[Point, float]],
    ) -> None:
        super().__init__(Grid(tuple(len(axis.values) for axis in axes)), admissible, first_points)
        self._walk = self._grid.shuffled(seed)
        self._history = history

    def _propose(self, count: int) -> list[Point]:
        points = self._take(self._promising(), count // 2)
        return points + self._take(self._walk, count - len(points))

    def _promising(self) -> Iterator[Point]:
        for experiment in self._history:
            yield from sorted(experiment, key=experiment.__getitem__)[:5]
        for _, point in sorted((cost, point) for point, cost in self._costs.items() if cost is not None)[:5]:
            for axis, length in enumerate(self._grid.shape):
                yield from ((*point[:axis], index, *point[axis + 1 :]) for index in range(length))
