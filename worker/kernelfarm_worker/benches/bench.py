"""What screening and racing need from a kind of kernel. A bench lives in the sandbox, beside the device."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import pyopencl as cl

from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.kernel import Kernel
from kernelfarm_shared.spaces import Problem, SizeKey

if TYPE_CHECKING:
    from kernelfarm_worker.timing.stopwatch import CacheFlusher

# Enqueues one run. Its time goes from the start of the first event to the end of the last.
Run = Callable[[], list[cl.Event]]


@dataclass(frozen=True)
class Setup:
    """One size of one problem type, and the data to time on it."""

    problem: Problem
    size: SizeKey
    data: Json
    architecture: Architecture
    operations: int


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


class WrongResult(Exception):
    """Its text names the check that failed, the value seen and the one expected."""


class Baseline(Protocol):
    """A library's own way to do the same work."""

    @property
    def name(self) -> str: ...

    def times_ns(self, runs: int) -> list[int]: ...


class Bench(Protocol):
    """The buffers, inputs and references of one setup. Making one may raise Unfit."""

    def validate(self, candidate: Candidate, before_launch: Callable[[], None]) -> None:
        """The checks that every candidate must pass. Raises WrongResult."""

    def gate(self, candidate: Candidate, before_launch: Callable[[], None]) -> None:
        """The further checks that a winner must pass. Raises WrongResult."""

    def load_timed_data(self) -> None:
        """Checks overwrite the inputs, so this comes between them and timing."""

    def timed_run(self, candidate: Candidate) -> Run: ...

    def baseline(self, correct: Candidate, flusher: "CacheFlusher | None") -> Baseline | None:
        """One that agrees with a validated kernel on the timed data, if the host has any."""


class Benches(Protocol):
    """Makes the benches of one kind on one device, and keeps what they share."""

    def bench(self, setup: Setup) -> Bench: ...
