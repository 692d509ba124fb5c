"""Makes a search by the name of its strategy."""

from collections.abc import Callable, Mapping, Sequence
from enum import StrEnum

from kernelfarm_server.search.exhaustive import ExhaustiveSearch
from kernelfarm_server.search.grid import Grid
from kernelfarm_server.search.model import ModelSearch
from kernelfarm_server.search.proposals import Search
from kernelfarm_server.search.random import RandomSearch
from kernelfarm_shared.spaces import Axis, Point


class Strategy(StrEnum):
    EXHAUSTIVE = "exhaustive"
    RANDOM = "random"
    MODEL = "model"


def make_search(
    strategy: Strategy,
    axes: Sequence[Axis],
    *,
    seed: int,
    admissible: Callable[[Point], bool],
    first_points: Sequence[Point] = (),
    history: Sequence[Mapping[Point, float]] = (),
    to_the_end: bool = False,
) -> Search:
    """Makes a search, which does no work until it is first asked.

    `first_points` are proposed before any others. Each entry of `history` is one earlier experiment, with times on a
    scale of its own. It may be partial or misleading, and only the model reads it. Put the closest first.
    `to_the_end` says that no budget or count will cut the search short.
    """
    grid = Grid.of(axes)
    match Strategy(strategy):
        case Strategy.EXHAUSTIVE:
            return ExhaustiveSearch(grid, admissible, first_points, to_the_end=to_the_end)
        case Strategy.RANDOM:
            return RandomSearch(grid, admissible, first_points, seed)
        case Strategy.MODEL:
            return ModelSearch(axes, admissible, first_points, seed, history)
