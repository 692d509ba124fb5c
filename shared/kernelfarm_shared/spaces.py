"""What scheduling, search and storage know about the things that they tune. None of it is particular to GEMM."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from pydantic import Field

from kernelfarm_shared.canonical import Json, Value
from kernelfarm_shared.conditions import Conditions
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.kernel import Kernel

# One index into each axis of a space.
Point = tuple[int, ...]
# A size as it is stored and shown. Its kind gives the numbers their meaning.
SizeKey = tuple[int, ...]

# How workers take a sample. Times of different methods do not compare.
# 1: one product between two events. 2: the mean of a train of products that run back to back.
TIMING_METHOD = 2

# What users have already is replaced only for a gain that noise cannot explain.
GAIN_OVER_BASELINE = 1.01
# The names of a baseline that is one of the candidates: a library's, and a user's own.
BUILT_IN, STARTING = "built-in parameters", "starting parameters"


def is_noise(low_ns: int, high_ns: int) -> bool:
    """Says whether the interval of a time is too wide for any verdict, as it is on a CPU that has other work."""
    return high_ns > 1.5 * low_ns


def beats_baseline(time_ns: int, high_ns: int, baseline_ns: int) -> bool:
    """Says whether a time beats the baseline by more than noise. `high_ns` is the upper end of its interval."""
    return baseline_ns >= GAIN_OVER_BASELINE * time_ns and baseline_ns > high_ns


def as_if_raced(screen_ns: float, winners_screen_ns: float | None, winners_race_ns: float) -> float:
    """Puts a screen on the scale of the race, which ran at another clock. Luck does not get it ahead of the winner."""
    return max(screen_ns * winners_race_ns / (winners_screen_ns or winners_race_ns), winners_race_ns + 1)


def gflops(operations: float | None, time_ns: float | None) -> float | None:
    """Returns the speed that a time amounts to, or None if there is no time or no count of operations."""
    return operations / time_ns if operations is not None and time_ns else None


class Submission(Value):
    """What a user asked for, as it is stored with the job."""

    kind: str
    # A config's file name, as messages show it.
    name: str
    definition: Json
    # The SHA-256 digests of the data files that its workers need.
    data: tuple[str, ...] = ()


class Problem(Value):
    """A problem type of any kind."""

    kind: str
    name: str
    definition: Json


class Timing(Value):
    """How to time. The counts are a config's own: its race takes at least that many samples.

    Under the protocol `config`, every candidate is timed exactly as they say.
    """

    cache: Literal["warm", "cold"] = "warm"
    protocol: Literal["race", "config"] = "race"
    warmups: int = Field(default=0, ge=0)
    launches_per_sync: int = Field(default=1, ge=1)
    syncs: int = Field(default=1, ge=1)
    repeats: int = Field(default=1, ge=1)
    sleep_percent: int = Field(default=0, ge=0)

    def conditions(self, environment: str, data: Json, method: int = TIMING_METHOD) -> Conditions:
        """Returns the conditions of a time that is taken in this way."""
        counts = self.model_dump(include={"launches_per_sync", "sleep_percent"}, exclude_defaults=True)
        return Conditions(
            environment=environment,
            method=method,
            cache=self.cache,
            protocol=self.protocol,
            counts=counts if self.protocol == "config" else {},
            data=data,
        )


@dataclass(frozen=True)
class Axis:
    name: str
    values: tuple[Any, ...]


@dataclass(frozen=True)
class Rejection:
    """The first rule that a candidate fails, and how to pass it."""

    rule: str
    message: str


@dataclass(frozen=True)
class Demand:
    """How much an application needs a size."""

    calls: int
    # Its share of the application's time, as guessed before anything is measured.
    likely_share: float


@dataclass(frozen=True)
class Contest:
    """How the winners of a space are decided. By default, each size's fastest kernels race, and the first wins."""

    # What users have without tuning. It always races, and stays unless it is beaten.
    baseline: Json | None = None
    # These race without a screen. A space with no axes has only them.
    entrants: Sequence[Json] = ()
    # One solution must serve all of the sizes.
    one_winner: bool = False
    # It races once all lower tiers are decided, and its data then holds their `winners`, by problem type.
    tier: int = 0
    # A qualifier has no winner. It only finds the speeds of its points, for the space that follows it.
    is_qualifier: bool = False
    # Gives the only points to try, from the speeds in the qualifier before, if there is one. Notes call them by `name`.
    qualify: Callable[[Mapping[Point, float]], Sequence[Point]] | None = None
    name: str = ""
    # By size. With it, the budget goes where the application spends its time.
    demand: Mapping[SizeKey, Demand] = field(default_factory=dict)
    # What results call the baseline.
    baseline_name: str = BUILT_IN


class Space(Protocol):
    """The candidates for some sizes of one problem type, on one architecture.

    Several spaces may share a problem type and a size. They then compete for one winner.
    """

    @property
    def problem(self) -> Problem: ...

    @property
    def sizes(self) -> Sequence[SizeKey]: ...

    @property
    def axes(self) -> Sequence[Axis]: ...

    @property
    def timing(self) -> Timing: ...

    @property
    def data(self) -> Json:
        """Tells a worker which data to time."""

    @property
    def exhaustive(self) -> bool:
        """Says whether the space is meant to be finished. If not, it is too large for that, and gets a budget."""

    @property
    def contest(self) -> Contest: ...

    def solution(self, point: Point) -> Json | Rejection:
        """Returns a point's solution, or the rule that it fails. Equal solutions of different points are one kernel."""

    def first_points(self, size: SizeKey, compute_units: int) -> Sequence[Point]:
        """Returns points that suit the size and the device, the most promising first. Often there are none."""


@dataclass(frozen=True)
class Trial:
    """What became of one solution on one size."""

    solution: Json
    # Empty if no kernel was generated.
    kernel_hash: str
    # The value of an `Outcome`.
    outcome: str
    # None unless it is `ok`.
    time_ns: float | None
    samples_ns: Sequence[int]
    # In seconds since 1970.
    measured_at: float


class Winner(Value):
    """The fully validated kernel that won the final race for a size."""

    job: int
    submission: Submission
    problem: Problem
    size: SizeKey
    environment: Environment
    solution: Json
    kernel: Kernel
    time_ns: int
    conditions: Conditions
    # False for the best so far of an unfinished job.
    raced: bool = True
    # Every solution that was correct on this size, with its nanoseconds. Only for a kind that `exports_timings`.
    timings: Sequence[tuple[Json, float]] = ()
    # Every solution that was measured on this size, failures too. Only for a kind that `exports_trials`.
    trials: Sequence[Trial] = ()
    # As its race left them: the ends of its time's interval, and what users have without tuning.
    low_ns: int | None = None
    high_ns: int | None = None
    baseline: str | None = None
    # The times of the baseline's best algorithm, and of the one that it chooses by itself.
    baseline_ns: int | None = None
    first_choice_ns: int | None = None
    # The times on this size of kernels that won elsewhere, by their hashes.
    others_ns: Mapping[str, int] = Field(default_factory=dict)


@dataclass(frozen=True)
class Export:
    """Files by their relative paths, and what the user must be told about them."""

    files: Mapping[str, bytes]
    notes: Sequence[str]
