"""The promises that every strategy keeps."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from itertools import islice

from kernelfarm_server.search.evidence import is_time
from kernelfarm_server.search.grid import Grid
from kernelfarm_shared.spaces import Point


class Search(ABC):
    """Proposes points and learns their costs. The same seed and the same calls give the same points."""

    def __init__(self, grid: Grid, admissible: Callable[[Point], bool], first_points: Sequence[Point]) -> None:
        self._grid = grid
        self._admissible = admissible
        self._first_points = iter(first_points)
        self._costs: dict[Point, float | None] = {}
        # Asked and not yet told. A dict, because its order is the order of asking.
        self._pending: dict[Point, None] = {}

    def ask(self, count: int) -> list[Point]:
        """Returns admissible points that were never asked or told: `count` of them, or all that are left."""
        points = self._take(self._first_points, count)
        if len(points) < count:
            points += self._propose(count - len(points))
        return points

    def tell(self, point: Point, cost: float | None) -> None:
        """Learns a point's time, or None if it failed. The point need not have been asked."""
        if point not in self._grid:
            raise ValueError(f"{point} is not a point of a space whose axes have {self._grid.shape} values")
        self._pending.pop(point, None)
        self._costs[point] = cost if cost is not None and is_time(cost) else None

    @abstractmethod
    def _propose(self, count: int) -> list[Point]:
        """Returns the strategy's choice, once the first points are used up, and marks those points as pending."""

    def _is_new(self, point: Point) -> bool:
        return point not in self._costs and point not in self._pending

    def _take(self, points: Iterator[Point], count: int) -> list[Point]:
        """Marks the next `count` points that may be proposed as pending, and reads no further than the last of them."""
        open_points = (p for p in points if self._is_new(p) and p in self._grid and self._admissible(p))
        taken = []
        for point in islice(open_points, max(count, 0)):
            self._pending[point] = None
            taken.append(point)
        return taken
