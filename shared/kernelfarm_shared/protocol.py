"""What a worker and the server say to each other. Each model names its route under /api/v1."""

from enum import StrEnum
from typing import IO, Annotated, Literal, Protocol
from uuid import UUID, uuid4

from pydantic import Field

from kernelfarm_shared.canonical import Json, Value
from kernelfarm_shared.environment import Environment, slug
from kernelfarm_shared.spaces import Problem, SizeKey, Timing

PROTOCOL_VERSION = 2

# A Celery message with no arguments. It only says that there is work for a device model.
WAKE_TASK = "kernelfarm.wake"

MAX_TEXT = 8000
MAX_SAMPLES = 100_000

Count = Annotated[int, Field(ge=0, lt=1 << 31)]
Nanoseconds = Annotated[int, Field(gt=0, lt=1 << 53)]
Seconds = Annotated[float, Field(ge=0, le=1e9)]


def wake_queue(device_model: str) -> str:
    return f"kernelfarm.{slug(device_model)}"


class Outcome(StrEnum):
    OK = "ok"
    REJECTED = "rejected"
    SKIPPED = "skipped"
    COMPILE_ERROR = "compile_error"
    LAUNCH_ERROR = "launch_error"
    WRONG_RESULT = "wrong_result"
    TIMEOUT = "timeout"
    CRASH = "crash"


class Versions(Value):
    protocol: Count
    generator: Count


class Enrolment(Value):
    """POST /devices, answered with DeviceStatus. The same host and slot are the same device again."""

    versions: Versions
    host: str = Field(min_length=1, max_length=200)
    # Tells a host's devices apart across restarts: a PCI address, or "cpu".
    slot: str = Field(min_length=1, max_length=200)
    # The first is the device's own. Any others add something of its host's, such as an installed CLBlast.
    environments: tuple[Environment, ...] = Field(min_length=1, max_length=16)
    memory_bytes: int = Field(ge=0, lt=1 << 53)
    # Of the library that joins its races: cuBLAS on NVIDIA's cards, and else CLBlast. None if the host has neither.
    baseline_version: str | None = Field(default=None, max_length=100)


class DeviceStatus(Value):
    id: int
    state: Literal["ready", "busy", "quarantined", "offline"]
    reason: str = ""


class Calibration(Value):
    """One run of the small kernel that watches a device's health. Without a time, it gave a wrong answer or none."""

    time_ns: Nanoseconds | None
    clock_mhz: Count | None = None
    detail: str = Field(default="", max_length=MAX_TEXT)


class Heartbeat(Value):
    """POST /devices/{id}/heartbeat, answered with DeviceStatus. An idle worker sends one at least every 15 s."""

    # `busy`: someone else is using the card. `offline`: the worker is leaving.
    state: Literal["ready", "busy", "offline"] = "ready"
    reason: str = Field(default="", max_length=MAX_TEXT)
    calibration: Calibration | None = None


class Claim(Value):
    """POST /devices/{id}/claims, answered with a Batch, or with 204 when there is none in `wait_seconds`."""

    versions: Versions
    wait_seconds: float = Field(default=0, ge=0, le=30)


class Task(Value):
    """Some solutions on one size.

    A screen validates each and times it briefly. A race puts each through the finalists' checks, and times those
    that pass interleaved. Either way each solution gets one measurement.
    """

    purpose: Literal["screen", "race"]
    problem: Problem
    size: SizeKey
    # Empty for the same ones as in the task before, which is how most tasks of a batch travel.
    solutions: tuple[Json, ...]
    timing: Timing
    data: Json
    # The best time on this size so far, so that a screen can stop early on those far behind.
    best_ns: int | None = None
    # A good solution to time beside a screen's own, so that screens on different cards and clocks compare.
    yardstick: Json | None = None


class Batch(Value):
    """Work leased to one device. Every claim has its own fencing token, and reports with another are refused."""

    id: int
    fencing_token: int
    lease_seconds: float
    tasks: tuple[Task, ...]
    # After this long the worker starts no more screening, and keeps races to their fewest rounds.
    time_limit_seconds: float | None = None
    # How long to gather measurements for each report. The busier the farm, the fewer and larger its reports.
    gather_seconds: float = 0.3
    # No other device works on this run, so it is worth asking what comes next.
    sole_device: bool = False
    # A worker keeps the code of different users' jobs in different processes.
    job: int | None = None

    def full_tasks(self) -> list[Task]:
        tasks: list[Task] = []
        for task in self.tasks:
            tasks.append(task if task.solutions else task.model_copy(update={"solutions": tasks[-1].solutions}))
        return tasks


class Standing(Value):
    """How a race ended for one kernel. Place 1 wins, and the interval is that of its median time."""

    place: Count
    tied_with_winner: bool
    low_ns: Nanoseconds
    high_ns: Nanoseconds
    # The baseline, such as cuBLAS, that ran in the same race.
    baseline: str | None = Field(default=None, max_length=100)
    # The enrolment's, unless that library failed in this race. It is set even where the library has no such product.
    baseline_version: str | None = Field(default=None, max_length=100)
    # The time of its best algorithm, and of the one that it chooses by itself.
    baseline_ns: Nanoseconds | None = None
    first_choice_ns: Nanoseconds | None = None
    # The baseline ran, but its times are left out, as they are too uncertain for any speedup.
    baseline_was_noise: bool = False


class Measurement(Value):
    id: UUID = Field(default_factory=uuid4)
    # Positions in the batch's tasks, and in that task's solutions.
    task: Count
    solution: Count
    # Empty if no kernel was generated.
    kernel_hash: str = Field(pattern="^([0-9a-f]{32})?$")
    outcome: Outcome
    detail: str = Field(default="", max_length=MAX_TEXT)
    samples_ns: tuple[Nanoseconds, ...] = Field(default=(), max_length=MAX_SAMPLES)
    # The figure that counts, which every `ok` measurement has.
    time_ns: Nanoseconds | None = None
    # The time of the task's yardstick, taken at about the same moment.
    yardstick_ns: Nanoseconds | None = None
    clock_mhz: Count | None = None
    standing: Standing | None = None
    build_log: str = Field(default="", max_length=MAX_TEXT)


class TimeSpent(Value):
    """Where a device's time went. `compiling` is the time that it waited for the compiler."""

    compiling: Seconds = 0
    validating: Seconds = 0
    timing: Seconds = 0
    idle: Seconds = 0


class Report(Value):
    """POST /batches/{id}/reports, answered with a Receipt, or with 409 when the lease is lost.

    Any report renews the lease, an empty one too, and sending one twice does no harm. A worker reports as it goes.
    What is unmeasured at the final report goes back to the scheduler.
    """

    fencing_token: Count
    measurements: tuple[Measurement, ...] = ()
    final: bool = False
    # For the whole batch, in the final report.
    spent: TimeSpent | None = None
    # Asks for the receipt's `upcoming`.
    look_ahead: bool = False


class Receipt(Value):
    # False once the job is paused or cancelled: the worker then sends its final report at once.
    proceed: bool = True
    # What this device will probably screen next, so that its host can compile it now. It is no lease.
    upcoming: tuple[Task, ...] = ()


class LeaseLost(Exception):
    """The batch belongs to another claim now (409)."""


class Refused(Exception):
    """The server will never take this: a bad token (401, 403), an unknown device (404), other versions (426)."""


class DataUnavailable(Exception):
    """A worker cannot get a data file that a task needs."""


class Coordinator(Protocol):
    """The server as a worker sees it: over HTTP in a farm, and called directly by `kernelfarm tune`."""

    def enrol(self, enrolment: Enrolment) -> DeviceStatus: ...

    def heartbeat(self, device_id: int, heartbeat: Heartbeat) -> DeviceStatus: ...

    def claim(self, device_id: int, claim: Claim) -> Batch | None: ...

    def report(self, batch_id: int, report: Report) -> Receipt: ...

    def fetch_data(self, sha256: str, into: IO[bytes]) -> None:
        """GET /data/{sha256}. Writes the content to an empty file. Raises DataUnavailable."""
