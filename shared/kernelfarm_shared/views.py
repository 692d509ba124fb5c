"""What the API shows to people and their programs."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Generic, Literal, TypeVar
from uuid import UUID

from pydantic import Field

from kernelfarm_shared.canonical import Json, Value
from kernelfarm_shared.conditions import Conditions
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.jobs import JobName, JobOptions, JobState, Labels, Priority, ProjectName
from kernelfarm_shared.protocol import Outcome, Standing, TimeSpent
from kernelfarm_shared.spaces import SizeKey, Timing

Item = TypeVar("Item")
Id = Annotated[int, Field(ge=0, lt=1 << 53)]
Name = Annotated[str, Field(max_length=200)]
SizeText = Annotated[str, Field(pattern=r"^[0-9]{1,19}(,[0-9]{1,19}){0,15}$", examples=["64,64,1,64"])]
DeviceState = Literal["ready", "busy", "quarantined", "offline", "retired"]
SortedPlace = Annotated[str, Field(pattern="^[0-9]{1,15}:", max_length=10_000)]
Sha256 = Annotated[str, Field(pattern="^[0-9a-f]{64}$")]

# A list is sorted from the least to the greatest, or with a minus, the other way.
JobSort = Literal[
    "created", "-created", "finished", "-finished", "name", "-name", "owner", "-owner", "project", "-project",
    "state", "-state", "priority", "-priority",
]  # fmt: skip
DeviceSort = Literal["host", "-host", "model", "-model", "state", "-state", "seen", "-seen"]
MeasurementSort = Literal["created", "-created", "time", "-time", "gflops", "-gflops"]
WinnerSort = Literal[MeasurementSort, "speedup", "-speedup"]

# An export's zip holds what the user must be told under this name, one note to a line.
EXPORT_NOTES_FILE = "NOTES.txt"


class Role(StrEnum):
    VIEWER = "viewer"
    SUBMITTER = "submitter"
    WORKER = "worker"
    ADMIN = "admin"


class Doubt(StrEnum):
    """Why a result is not trusted."""

    QUARANTINED = "quarantined"
    IMPOSSIBLE = "impossible"
    REVOKED = "revoked"
    WRONG = "wrong"

    @property
    def text(self) -> str:
        return {
            Doubt.QUARANTINED: "its device was quarantined afterwards",
            Doubt.IMPOSSIBLE: "its time is impossible",
            Doubt.REVOKED: "its kernel is revoked",
            Doubt.WRONG: "its kernel later gave a wrong result on that size",
        }[self]


class Page(Value, Generic[Item]):
    """One page of a list, newest first unless it is sorted. Pass `next` as `before` to get the page that follows."""

    items: list[Item]
    # A number, or in a sorted list, text.
    next: int | str | None


class Filter(Value, extra="forbid"):
    before: Id | SortedPlace | None = Field(default=None, description="The 'next' of the page before")
    limit: int = Field(default=100, ge=1, le=1000)


class TimeFilter(Filter):
    """A filter with a span of time. A time with no zone is in UTC."""

    since: datetime | None = None
    until: datetime | None = None


class ProjectFilter(TimeFilter):
    """A filter for the jobs of a project or with some labels, or for their results."""

    project: ProjectName | None = None
    label: Labels = Field(default=(), description="Each must be there. 'commit' also finds 'commit=3f2a9c1'")


class JobFilter(ProjectFilter):
    sort: JobSort | None = None
    name: Name | None = Field(default=None, description="Part of the job's name")
    kind: Name | None = None
    state: JobState | None = None
    owner: Name | None = None
    # Jobs that tune this, have run on this device, or have counted this outcome.
    problem_type: Name | None = None
    size: SizeText | None = None
    device: Id | None = None
    outcome: Outcome | None = None


class DeviceFilter(Filter):
    sort: DeviceSort | None = None
    state: DeviceState | None = Field(default=None, description="Retired devices are listed only when asked for")
    model: Name | None = Field(default=None, description="Part of the model's name")


class ResultFilter(ProjectFilter):
    job: Id | None = None
    problem_type: Name | None = None
    size: SizeText | None = None
    environment: Name | None = None
    device: Id | None = None


class WinnerFilter(ResultFilter):
    sort: WinnerSort | None = None


class MeasurementFilter(ResultFilter):
    sort: MeasurementSort | None = Field(default=None, description="By time or GFLOPS only within a job")
    outcome: Outcome | None = None


class Worded(Value):
    """A result as its kind words it for people. Programs should read the other fields, and CSV has only those."""

    problem_text: str
    size_text: str
    solution_text: str
    # The unit of `gflops`, which is GB/s for a kernel that only moves data. None if no operations are counted.
    speed_unit: str | None


class Leader(Worded):
    """The fastest kernel so far on a size that has no winner yet."""

    problem_type: str
    size: SizeKey
    environment: str
    # None for a kind that counts no operations.
    gflops: float | None
    time_ns: int
    solution: Json


class WinnerView(Leader):
    id: int
    job: int
    device: int | None
    kernel_hash: str
    timing: Timing
    low_ns: int
    high_ns: int
    # How many other finalists the race could not tell from it.
    ties: int
    # In the same race, the time of the fastest. It differs where one winner must serve several sizes.
    fastest_ns: int
    # What users have without tuning, such as cuBLAS, its best time in the same race, and that over the winner's.
    baseline: str | None
    baseline_ns: int | None
    speedup: float | None
    # The winner does not beat the baseline by more than the noise.
    keep_baseline: bool
    # It won an earlier job or is built in, and none of this job's own candidates beat it.
    incumbent: bool
    reused: bool
    created_at: datetime
    # The time of the algorithm that the baseline chooses by itself, which is what PyTorch runs.
    first_choice_ns: int | None
    baseline_version: str | None
    conditions: Conditions
    # The race measurement that it won with, or if that is reused, the original.
    measurement: UUID
    # None if it is trusted. No export or release holds a winner that is not.
    doubt: Doubt | None
    # False if it is the built-in parameters, and nothing else finished its race.
    tuned: bool

    @property
    def uncertainty(self) -> float | None:
        """Returns how far the time's interval reaches, as a share of the time. One sample gives None."""
        timing = self.timing
        if timing.protocol == "config" and timing.launches_per_sync * timing.syncs * timing.repeats == 1:
            return None
        return max(self.time_ns - self.low_ns, self.high_ns - self.time_ns, 0) / max(self.time_ns, 1)


class RunView(Value):
    """A job in one environment."""

    environment: str
    state: Literal["running", "done", "failed", "cancelled", "unsuited"]
    failure: str | None
    sizes: int
    sizes_decided: int
    budget_seconds: float | None
    used_seconds: float
    eta_seconds: float | None


class JobSummary(Value):
    id: int
    name: str
    kind: str
    owner: str
    state: JobState
    # As it was submitted. Its name, project and labels may have been changed since.
    options: JobOptions
    outcomes: dict[Outcome, int]
    # How many of the outcomes were taken over from earlier jobs.
    reused: int
    spent: TimeSpent
    progress: float
    eta_seconds: float | None
    waiting_for: str | None
    failure: str | None
    runs: list[RunView]
    created_at: datetime
    finished_at: datetime | None
    project: str
    labels: list[str]

    @property
    def overrun_seconds(self) -> float | None:
        """How far a running job is past its budget, if it is so in every environment that is still at work.

        What remains then may be a compile of any length, so people are shown this in place of the estimate.
        """
        running = [run for run in self.runs if run.state == "running" and self.state is JobState.RUNNING]
        past = [run.used_seconds - run.budget_seconds if run.budget_seconds else 0 for run in running]
        return max(past) if past and min(past) >= 1 else None

    @property
    def sizes_left(self) -> int:
        return sum(run.sizes - run.sizes_decided for run in self.runs if run.state == "running")


class JobChange(Value, extra="forbid"):
    """A change to what a job is found by. What is left out stays as it is."""

    name: JobName | None = None
    project: ProjectName | None = None
    add_labels: Labels = ()
    remove_labels: Labels = Field(default=(), description="'commit' also removes 'commit=3f2a9c1'")


class ProjectView(Value):
    name: str
    jobs: int
    # They are numbered from 1, so this is also the number of the latest.
    releases: int


class JobProgress(JobSummary):
    # The fastest sizes only, winners among them.
    best_so_far: list[Leader]


class JobView(JobProgress):
    notes: list[str]
    export_formats: list[str]
    winners: list[WinnerView]


# The owner of the devices of `kernelfarm tune` begins so. No token may.
LOCAL_OWNER = "local-"


class DeviceView(Value):
    id: int
    owner: str
    host: str
    slot: str
    state: DeviceState
    reason: str
    environment: str
    details: Environment
    memory_bytes: int
    seen_at: datetime
    baseline_version: str | None

    @property
    def is_of_an_ended_tune(self) -> bool:
        """Says whether it is offline only because its `kernelfarm tune` has ended. The fleet does not miss it."""
        return self.owner.startswith(LOCAL_OWNER) and self.state == "offline"


class CalibrationView(Value):
    id: int
    time_ns: int | None
    clock_mhz: int | None
    detail: str
    created_at: datetime


class MeasurementView(Worded):
    id: UUID
    job: int
    problem_type: str
    size: SizeKey
    environment: str
    # None where the server gave the verdict itself.
    device: int | None
    purpose: Literal["screen", "race"]
    solution: Json
    kernel_hash: str
    settings: Json
    outcome: Outcome
    detail: str
    time_ns: int | None
    gflops: float | None
    # The time of the yardstick: the kernel that was timed beside this screen.
    reference_ns: int | None
    clock_mhz: int | None
    samples_ns: list[int]
    standing: Standing | None
    build_log: str
    # The original, which holds the samples and the build log.
    reused_from: UUID | None
    created_at: datetime
    timing_method: int
    # Its job took it back, as after a quarantine, and measured again.
    void: bool


class TokenView(Value):
    id: int
    name: str
    role: Role
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    own_kernels: bool
    max_priority: int | None


class TokenChange(Value, extra="forbid"):
    max_priority: Priority | None = Field(description="The highest priority that it may give a job. Null is no ceiling")


class TokenRequest(Value, extra="forbid"):
    name: Name
    role: Role
    expires: Name | None = Field(default=None, description="By default, never", examples=["90d"])
    own_kernels: bool = Field(default=False, description="It may submit kernels of its own, which workers then run")
    max_priority: Priority | None = Field(default=None, description="The highest priority that it may give a job")


class NewToken(TokenView):
    # The secret. Only its hash is stored, so it is shown this once.
    token: str


class TokenChoice(Value, extra="forbid"):
    name: Name
    id: Id | None = None


class RevokedTokens(Value):
    revoked: int
