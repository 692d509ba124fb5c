"""A problem type and size in one environment: the thing that gets a winner."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Self

from kernelfarm_kinds.registry import problem_text, size_text
from kernelfarm_server.store.database import Row
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.spaces import Contest, Problem, SizeKey

# Each change of yardstick carries the noise of one score into all later ones, so it takes a clear gain.
_NEW_YARDSTICK_GAIN = 1.25

_SAVED = (
    *("state", "entrants", "outsiders", "yardstick_solution_id", "yardstick_score_ns"),
    *("best_solution_id", "best_kernel_hash", "best_time_ns", "best_score_ns"),
)


class TargetState(StrEnum):
    SCREENING = "screening"
    RACING = "racing"
    WON = "won"
    LOST = "lost"
    # Only qualifiers have this size, so it gets no winner.
    QUALIFIER = "qualifier"


@dataclass(slots=True, eq=False)
class Target:
    id: int
    problem: Problem
    problem_id: str
    size: SizeKey
    operations: float | None
    experiment: str
    state: TargetState
    best_solution_id: str | None
    best_kernel_hash: str | None
    best_time_ns: int | None
    best_score_ns: float | None
    yardstick_solution_id: str | None
    yardstick_score_ns: float | None
    # The solutions of its latest race, and those of them that this job never screened.
    entrants: list[str]
    outsiders: list[str]
    open_tasks: int = 0
    sweep_ids: list[int] = field(default_factory=list)
    contest: Contest = field(default_factory=Contest)
    # The targets that share its winner, itself among them.
    peers: list["Target"] = field(default_factory=list, repr=False)

    @classmethod
    def from_row(cls, row: Row, problem: Problem) -> Self:
        fields: Json = row._asdict() | {"state": TargetState(row.state)}
        return cls(problem=problem, **fields)

    @property
    def saved(self) -> Json:
        return {name: getattr(self, name) for name in _SAVED}

    @property
    def takes_screens(self) -> bool:
        return self.state in (TargetState.SCREENING, TargetState.QUALIFIER)

    @property
    def lacks_kernel(self) -> bool:
        return self.state is TargetState.SCREENING and self.best_solution_id is None

    @property
    def text(self) -> str:
        """Names it in a note."""
        kind = self.problem.kind
        return f"{problem_text(kind, self.problem.name)} at {size_text(kind, self.size)}"

    def offer(self, solution_id: str, kernel_hash: str, time_ns: int, score_ns: float) -> bool:
        """Makes the kernel the best so far if its score is better, and returns whether it was."""
        if self.best_score_ns is not None and score_ns >= self.best_score_ns:
            return False
        self.best_solution_id, self.best_kernel_hash = solution_id, kernel_hash
        self.best_time_ns, self.best_score_ns = time_ns, score_ns
        if self.yardstick_score_ns is None or score_ns * _NEW_YARDSTICK_GAIN < self.yardstick_score_ns:
            self.yardstick_solution_id, self.yardstick_score_ns = solution_id, score_ns
        return True

    def forget_best(self) -> None:
        self.best_solution_id = self.best_kernel_hash = self.yardstick_solution_id = None
        self.best_time_ns = self.best_score_ns = self.yardstick_score_ns = None
