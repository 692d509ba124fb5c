"""Child processes, signals and locks: everything that depends on the operating system."""

import contextlib
import fcntl
import os
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping
from multiprocessing.connection import Connection
from pathlib import Path
from typing import IO, Any, Concatenate, Generic, NamedTuple, ParamSpec, TypeVar

Resident = TypeVar("Resident")
Result = TypeVar("Result")
Arguments = ParamSpec("Arguments")

# For a child that loads a driver. The worker has its own cache of binaries, and NumPy's threads would slow the start
# and disturb timing on a CPU.
DRIVER_VARIABLES = {"PYOPENCL_NO_CACHE": "1", "OPENBLAS_NUM_THREADS": "1"}
# NVIDIA's driver makes a context with one hardware queue in half the time, and a compiler launches nothing.
COMPILER_VARIABLES = DRIVER_VARIABLES | {"CUDA_DEVICE_MAX_CONNECTIONS": "1"}

# Jobs of a cluster, services and containers each have a /tmp of their own, but can share this.
_LOCK_FOLDER = Path("/dev/shm")
_START_SECONDS = 120
_LOCK_WAIT_SECONDS = 3600
_LAST_WORDS_BYTES = 2000
# Waiting this long for a call costs less than starting a new process.
_SHORT_CALL_SECONDS = 2

# Set in a child only.
_parent: Connection | None = None
_spares: list[tuple[Mapping[str, str], "_Spawned"]] = []
_spares_lock = threading.Lock()


class ChildLost(Exception):
    """The child is gone. `subject` is what it last announced that it was working on."""

    def __init__(self, message: str, subject: int | None, *, timed_out: bool) -> None:
        super().__init__(message)
        self.subject = subject
        self.timed_out = timed_out


class CalledOff(Exception):
    """The child was ended in the middle of a long call, because nobody wants its answer any more."""


class _Spawned(NamedTuple):
    process: subprocess.Popen[bytes]
    connection: Connection
    output: IO[bytes]


def _spawn(variables: Mapping[str, str], imports: str = __name__) -> _Spawned:
    ours, theirs = socket.socketpair()
    output = tempfile.TemporaryFile()  # noqa: SIM115 - Child.stop closes it
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {imports}; from {__name__} import serve; serve({theirs.fileno()})"],
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=[theirs.fileno()],
            env={**os.environ, **variables},
            # Ctrl-C is for the parent, which drains.
            start_new_session=True,
        )
    return _Spawned(process, Connection(ours.detach()), output)


def start_spares() -> None:
    """Starts the children that a probe of the devices will ask for, so that they load while this process does."""
    # One lists the devices, and one is the sandbox. A GPU's three paths are proved at once, a compiler for each.
    wanted = [DRIVER_VARIABLES] * 2 + [COMPILER_VARIABLES] * 3
    for variables in wanted[: max(2, usable_cores() - 1)]:
        _spares.append((variables, _spawn(variables, "kernelfarm_worker.preload")))


def _take_spare(variables: Mapping[str, str]) -> _Spawned | None:
    with _spares_lock:
        place = next((at for at, (its_own, _) in enumerate(_spares) if its_own == variables), None)
        return None if place is None else _spares.pop(place)[1]


class Child(Generic[Resident]):
    """An object that lives in a process of its own. After a loss, the next call makes a new one."""

    def __init__(self, make: Callable[[], Resident], variables: Mapping[str, str]) -> None:
        self._make = make
        self._variables = variables
        self._process: subprocess.Popen[bytes] | None = None
        self._starting = False
        self.is_wanted: Callable[[], bool] = lambda: True

    @property
    def running(self) -> bool:
        return self._process is not None

    def start(self) -> None:
        """Returns at once; the child gets ready in the background."""
        if self._process:
            return
        self._process, self._connection, self._output = _take_spare(self._variables) or _spawn(self._variables)
        # A spare may have died already. The first answer that is awaited then says why.
        with contextlib.suppress(OSError):
            self._connection.send(self._make)
        self._starting = True

    def wait_until_ready(self) -> None:
        if self._process and self._process.poll() is not None and not self._starting:
            self.stop()  # It died between calls, which is no fault of the next one.
        self.start()
        if self._starting:
            self._starting = False
            self._exchange(None, _START_SECONDS)

    def call(
        self,
        seconds: float,
        method: Callable[Concatenate[Resident, Arguments], Result],
        /,
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Result:
        """Raises ChildLost if the child dies, lets an exception escape, or stays silent for `seconds`."""
        self.wait_until_ready()
        result: Result = self._exchange((method, arguments, keywords), seconds)
        return result

    def kill(self) -> None:
        """Ends a call that another thread is waiting for."""
        if process := self._process:
            process.kill()

    def stop(self) -> None:
        process, self._process = self._process, None
        if process is None:
            return
        process.kill()
        # A process stuck in a driver may never end, and must not take the worker with it.
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(10)
        for stream in (process.stdin, self._connection, self._output):
            if stream:
                stream.close()

    def _exchange(self, request: object, seconds: float) -> Any:
        subject = None
        timed_out = False
        started = time.monotonic()
        try:
            if request:
                self._connection.send(request)
            while self._answers_within(seconds, started):
                label, content = self._connection.recv()
                if label == "result":
                    return content
                if label == "error":
                    message = content
                    break
                subject, seconds = content
            else:
                message, timed_out = f"no answer within the deadline of {seconds:.3g} s; the process was killed", True
        except (EOFError, OSError):
            message = self._cause_of_death()
        self.stop()
        raise ChildLost(message, subject, timed_out=timed_out)

    def _answers_within(self, seconds: float, call_started: float) -> bool:
        deadline = time.monotonic() + seconds
        while True:
            if time.monotonic() - call_started > _SHORT_CALL_SECONDS and not self.is_wanted():
                self.stop()
                raise CalledOff
            left = deadline - time.monotonic()
            if self._connection.poll(max(0, min(left, _SHORT_CALL_SECONDS))):
                return True
            if left <= _SHORT_CALL_SECONDS:
                return False

    def _cause_of_death(self) -> str:
        status = None
        if self._process:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = self._process.wait(5)
        cause = signal.strsignal(-status) if status and status < 0 else f"exit status {status}"
        self._output.seek(max(0, self._output.seek(0, os.SEEK_END) - _LAST_WORDS_BYTES))
        return f"the process died ({cause}) {self._output.read().decode(errors='replace')}".strip()


def announce(subject: int | None, seconds: float) -> None:
    """From a child: names what is to blame if it dies now, and sets a new deadline."""
    if _parent:
        _parent.send(("working", (subject, seconds)))


def serve(descriptor: int) -> None:
    """The whole life of a child."""
    global _parent
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A service manager signals every process of the unit. The parent needs its children in order to drain.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _parent = Connection(descriptor)
    try:
        resident = _parent.recv()()
        _parent.send(("result", None))
        while True:
            method, arguments, keywords = _parent.recv()
            _parent.send(("result", method(resident, *arguments, **keywords)))
    except Exception as error:
        with contextlib.suppress(OSError):
            _parent.send(("error", "".join(traceback.format_exception_only(error)).strip()))
    os._exit(1)


def _exit_with_parent() -> None:
    """A kernel in an endless loop would outlive its pipes."""
    os.read(0, 1)
    os._exit(1)


@contextlib.contextmanager
def device_lock(slot: str) -> Iterator[None]:
    """One user of a device on this host at a time. A child holds it, so a frozen or killed worker never does."""
    path = _LOCK_FOLDER / f"kernelfarm-{slot.replace(':', '-')}.lock"
    try:
        # Linux refuses O_CREAT on another user's file in a shared folder.
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    except FileNotFoundError:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_CREAT)
        with contextlib.suppress(PermissionError):
            os.fchmod(descriptor, 0o644)
    try:
        announce(None, _LOCK_WAIT_SECONDS)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        announce(None, _START_SECONDS)
        yield
    finally:
        os.close(descriptor)


def stop_on_signals(stop: threading.Event) -> None:
    """The first SIGTERM or Ctrl-C asks the worker to drain, and the second ends it."""

    def drain(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        stop.set()

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, drain)


def yield_to_timing() -> None:
    """Lets the processes that feed a device go first."""
    os.nice(5)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
