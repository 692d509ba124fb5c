"""The distinct kernels of a space, in the order that its searches propose them."""

import itertools
import math
import time
from collections import Counter, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from kernelfarm_server.scheduling.target import Target
from kernelfarm_server.search import Search, Strategy, make_search
from kernelfarm_shared.canonical import Json, digest
from kernelfarm_shared.spaces import Point, Rejection, Space

# A model belongs to one size. A space with more sizes than this is searched for some, spread over its list.
_MOST_MODELS = 32
_MODELS_PER_DRAW = 4
# After this long a draw returns what it has, so that a space of nearly all rejects cannot hold up other jobs.
_DRAW_SECONDS = {Strategy.EXHAUSTIVE: 0.5, Strategy.RANDOM: 0.5, Strategy.MODEL: 5.0}


@dataclass(frozen=True)
class Guidance:
    strategy: Strategy
    seed: int
    compute_units: int
    history: Callable[[Space, Target], Sequence[Mapping[Point, float]]]
    scores: Callable[[Target], Iterable[tuple[str, float | None]]]
    # How many kernels of each space the job may try.
    max_kernels: int | None
    # No budget or count will cut the search short.
    to_the_end: bool


class Proposer:
    """Asks a space's searches for points, and turns them into kernels that it has not proposed before."""

    def __init__(self, space: Space, targets: Sequence[Target], guidance: Guidance) -> None:
        self.space = space
        self._guidance = guidance
        count = min(len(targets), _MOST_MODELS if guidance.strategy is Strategy.MODEL else 1)
        self._turns = deque(targets[index * len(targets) // count] for index in range(count))
        self._searches: dict[Target, Search] = {}
        self._deadline = 0.0
        self._points_tried = self._kernels_found = 0
        self.point_count = math.prod(len(axis.values) for axis in space.axes)
        self.points: dict[str, Point] = {}
        self.rejections: Counter[str] = Counter()
        self.remedies: dict[str, str] = {}
        self.used_up = not (targets and space.axes)
        self.contest = space.contest
        # For a space whose points must qualify: those that did, with the ids of their solutions.
        self.listed: dict[Point, str | None] = {}
        self.is_waiting = space.contest.qualify is not None

    @property
    def learns(self) -> bool:
        return self._guidance.strategy is Strategy.MODEL and not self.contest.qualify

    @property
    def max_kernels(self) -> int | None:
        return self._guidance.max_kernels

    @property
    def _kernels_allowed(self) -> float:
        return (self.max_kernels or math.inf) - len(self.points)

    @property
    def kernels_left(self) -> float:
        """Estimates how many kernels are yet to come, from the share of points that have given a new one so far."""
        if self.used_up:
            return 0
        if self.contest.qualify:
            return max(1, len(set(self.listed.values())) - len(self.points))
        share = (self._kernels_found + 1) / (self._points_tried + 1)
        left = self.point_count - len(self.points) if self.learns else (self.point_count - self._points_tried) * share
        return min(max(1.0, left), self._kernels_allowed)

    def open(self, speeds: Mapping[Point, float]) -> None:
        for point in self.contest.qualify(speeds) if self.contest.qualify else ():
            solution = self._counted(point)
            self.listed[point] = None if solution is None else digest(solution)
        self.is_waiting = False

    def draw(self, count: int) -> dict[str, Json]:
        """Returns at most `count` solutions that it has not proposed before, by their ids."""
        drawn: dict[str, Json] = {}
        if self.contest.qualify:
            new = (point for point, key in self.listed.items() if key and key not in self.points)
            for point in itertools.islice(new, count):
                self._enter(point, drawn)
            self.used_up = next(new, None) is None
            return drawn
        count = int(min(count, self._kernels_allowed))
        askers = min(count, len(self._turns), _MODELS_PER_DRAW)
        for left in range(askers, 0, -1):
            search = self._search_for(self._turns[0])
            self._turns.rotate(-1)
            wanted = math.ceil((count - len(drawn)) / left)
            self._deadline = time.monotonic() + _DRAW_SECONDS[self._guidance.strategy]
            points = search.ask(wanted)
            for point in points:
                self._enter(point, drawn)
            if len(points) < wanted:
                self.used_up = True
                break
        self._kernels_found += len(drawn)
        self.used_up |= self._kernels_allowed <= 0
        if self.used_up:
            self._searches.clear()
        return drawn

    def tell(self, target: Target, solution_id: str, score_ns: float | None) -> None:
        if self.learns and target in self._searches and solution_id in self.points:
            self._searches[target].tell(self.points[solution_id], score_ns)

    def _enter(self, point: Point, drawn: dict[str, Json]) -> None:
        solution = self.space.solution(point)
        if not isinstance(solution, Rejection) and (solution_id := digest(solution)) not in self.points:
            self.points[solution_id] = point
            drawn[solution_id] = solution

    def _admissible(self, point: Point) -> bool:
        self._points_tried += 1
        if time.monotonic() > self._deadline:
            return True  # This makes `ask` return. `_enter` still checks the point.
        solution = self._counted(point)
        return solution is not None and digest(solution) not in self.points

    def _counted(self, point: Point) -> Json | None:
        """Returns the point's solution. If it fails a rule, counts the rejection and returns None."""
        solution = self.space.solution(point)
        if isinstance(solution, Rejection):
            self.rejections[solution.rule] += 1
            self.remedies.setdefault(solution.rule, solution.message)
            return None
        return solution

    def _search_for(self, target: Target) -> Search:
        if target not in self._searches:
            guidance = self._guidance
            self._searches[target] = make_search(
                guidance.strategy,
                self.space.axes,
                seed=guidance.seed + len(self._searches),
                admissible=self._admissible,
                first_points=self.space.first_points(target.size, guidance.compute_units),
                history=guidance.history(self.space, target) if self.learns else (),
                to_the_end=guidance.to_the_end,
            )
            if self.learns:
                for solution_id, score_ns in guidance.scores(target):
                    self.tell(target, solution_id, score_ns)
        return self._searches[target]
