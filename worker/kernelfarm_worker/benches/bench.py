"""What screening and racing need from a kind of kernel. A bench lives in the sandbox, beside the device."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from kernelfarm_runtime.backend import Backend
from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.kernel import Kernel
from kernelfarm_shared.spaces import Problem, SizeKey
from kernelfarm_worker.timing.baseline_turns import Baseline
from kernelfarm_worker.timing.stopwatch import Runnable

# A bench announces this subject while it runs a user's reference kernel. No entrant of a race has so high a number.
REFERENCE = 1 << 30


@dataclass(frozen=True)
class Setup:
    """One size of one problem type, and the data to time on it."""

    problem: Problem
    size: SizeKey
    data: Json
    architecture: Architecture
    operations: int | None
    # Where each of the kind's `data_digests` can be read.
    files: Mapping[str, Path] = field(default_factory=dict)


@dataclass(frozen=True)
class Candidate:
    solution: Json
    kernel: Kernel
    kernel_hash: str
    code: bytes


class Unfit(Exception):
    """No kernel can be measured on this size on this device."""


class LaunchFailed(Exception):
    """A library refused to run the kernel."""


class BaselineFailed(Exception):
    """A library that should have joined a race could not, this time."""


class WrongResult(Exception):
    """Its text names the check that failed, the value seen and the one expected."""


class Strayed(WrongResult):
    """The kernel wrote outside of its buffers. On a CPU it may have damaged the process, which is then replaced."""


class Bench(Protocol):
    """The buffers, inputs and references of one setup. Making one may raise Unfit."""

    def validate(self, candidate: Candidate, before_launch: Callable[[], None]) -> None:
        """Runs the checks that every candidate must pass. Raises WrongResult."""

    def validate_finalist(self, candidate: Candidate, before_launch: Callable[[], None]) -> None:
        """Runs the further checks that a winner must pass. Raises WrongResult."""

    def timed_run(self, candidate: Candidate, *, cold: bool) -> Runnable:
        """The caches are emptied before each `cold` train, and no product of it may find its operands there."""

    def load_timed_data(self) -> None:
        """Writes the inputs that are timed. It is called after the checks and `timed_run`, just before timing."""

    def baseline(self, correct: Candidate, *, cold: bool) -> Baseline | None:
        """Returns a library that agrees with a validated kernel on the timed data, if the host has one.

        Raises BaselineFailed.
        """


class Benches(Protocol):
    """Makes the benches of one kind on one device, and keeps what they share."""

    @property
    def backend(self) -> Backend: ...

    def prepare(self, setup: Setup, *, finalists: bool) -> None:
        """May start the host's part of a bench that is needed soon, and returns at once."""

    def bench(self, setup: Setup) -> Bench: ...
