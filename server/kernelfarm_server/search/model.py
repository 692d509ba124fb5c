"""The points that a model of the costs so far finds most promising."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from kernelfarm_server.search.candidates import Candidates
from kernelfarm_server.search.grid import Grid
from kernelfarm_server.search.history import History
from kernelfarm_server.search.proposals import Search
from kernelfarm_server.search.starts import choose_starts
from kernelfarm_shared.spaces import Axis, Point

if TYPE_CHECKING:
    from kernelfarm_server.search.guide import Guide

# With no earlier winner to start from, the model waits for this many costs.
STARTS = 8
# Before any cost is known, earlier experiments' runners-up get one place in this many.
PLACES_PER_RUNNER_UP = 4


class ModelSearch(Search):
    def __init__(
        self,
        axes: Sequence[Axis],
        admissible: Callable[[Point], bool],
        first_points: Sequence[Point],
        seed: int,
        history: Sequence[Mapping[Point, float]],
    ) -> None:
        super().__init__(Grid.of(axes), admissible, first_points)
        self._axes = axes
        self._seed = seed
        self._experiments = history
        self._walk = self._grid.shuffled(seed)

    def _propose(self, count: int) -> list[Point]:
        points = self._take(iter(self._history.winners), count)
        if not self._costs:
            points += self._take(iter(self._history.leaders), (count - len(points)) // PLACES_PER_RUNNER_UP)
        chosen = self._choose(count - len(points))
        self._pending.update(dict.fromkeys(chosen))
        points += chosen
        # The walk also finds the last points of a space, which random draws would miss.
        return points + self._take(self._walk, count - len(points))

    def _choose(self, count: int) -> list[Point]:
        seen_count = len(self._costs) + len(self._pending)
        if not 0 < count < self._grid.size - seen_count:
            return []
        if self._model_can_help():
            return self._guide.choose(self._costs, list(self._pending), count)
        if seen_count < STARTS:
            seen = [*self._costs, *self._pending]
            return choose_starts(self._axes, self._candidates, seen, min(count, STARTS - seen_count))
        return []

    def _model_can_help(self) -> bool:
        if self._history.winners:
            return True
        return len(self._costs) >= STARTS and any(cost is not None for cost in self._costs.values())

    @cached_property
    def _history(self) -> History:
        # A caller may stop admitting a point once it has been timed. It is no less a winner for that.
        return History.digest(
            self._experiments, self._grid, lambda point: not self._is_new(point) or self._admissible(point)
        )

    @cached_property
    def _candidates(self) -> Candidates:
        return Candidates(self._grid, self._admissible, self._seed)

    @cached_property
    def _guide(self) -> "Guide":
        # This brings in SciPy, which a job that never fits a model should not wait for.
        from kernelfarm_server.search.guide import Guide

        return Guide(self._axes, self._candidates, self._history)
