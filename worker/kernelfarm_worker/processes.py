"""Child processes, signals and locks: everything that depends on the operating system."""

import contextlib
import fcntl
import json
import math
import os
import pickle
import resource
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Annotated, Any, Concatenate, Generic, ParamSpec, TypeVar

from pydantic import Field, TypeAdapter

from kernelfarm_worker.channel import MOST_BYTES, Channel, Label, packed_result, unpacked_result
from kernelfarm_worker.confinement.policy import LONGEST_CALL_SECONDS, Confinement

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

_ANNOUNCEMENT = TypeAdapter(tuple[int | None, Annotated[float, Field(ge=0)]])
_QUESTION = TypeAdapter(tuple[str, int])

# Set in a child only.
_parent: Channel | None = None
_is_confined = False
_spares: list[tuple[Mapping[str, str], "_Process"]] = []
_spares_lock = threading.Lock()
_answerers: dict[str, Callable[[Sequence[bytes]], str]] = {}


class ChildLost(Exception):
    """The child is gone. `subject` is what it last announced that it was working on."""

    def __init__(self, message: str, subject: int | None, *, timed_out: bool) -> None:
        super().__init__(message)
        self.subject = subject
        self.timed_out = timed_out


class CalledOff(Exception):
    """The child was ended in the middle of a long call, because nobody wants its answer any more."""


class Declined(Exception):
    """A child's method raises this to fail one call. The caller gets it, and the child lives on."""


class NobodyAnswers(Exception):
    """The parent has no function of the name that the child asked for, or that function raised an exception."""


class _Process:
    """A child, with its channel and the end of its output."""

    def __init__(
        self, variables: Mapping[str, str], confinement: Confinement | None = None, imports: str = __name__
    ) -> None:
        self._scratch = Path(tempfile.mkdtemp(prefix="kernelfarm-confined-")) if confinement else None
        inherited = confinement.variables(self._scratch) if confinement and self._scratch else os.environ
        ours, theirs = socket.socketpair()
        program = f"import {imports}; from {__name__} import serve; serve({theirs.fileno()})"
        with theirs:
            self._popen = subprocess.Popen(
                [sys.executable, "-P", "-c", program],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[theirs.fileno()],
                env={**inherited, **variables},
                # Ctrl-C is for the parent, which drains.
                start_new_session=True,
            )
        self.channel = Channel(ours)
        with contextlib.suppress(OSError):
            self.channel.send(Label.REQUEST, pickle.dumps((confinement, self._scratch)))
        self._last_words = b""
        self._listener = threading.Thread(target=self._listen, args=[self._popen.stdout], name="output", daemon=True)
        self._listener.start()

    @property
    def has_ended(self) -> bool:
        # It is not reaped yet, so that the number of its group stays its own until `kill`.
        with contextlib.suppress(ChildProcessError):
            return os.waitid(os.P_PID, self._popen.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        return True

    def kill(self) -> None:
        """Ends the child and all that it has started. A confined process cannot leave the group."""
        if self._popen.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._popen.pid, signal.SIGKILL)

    def stop(self) -> None:
        self.kill()
        # A process stuck in a driver may never end, and must not take the worker with it.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(10)
        self.channel.close()
        if self._popen.stdin:
            self._popen.stdin.close()
        if self._scratch:
            # The child chose how deep its folders go.
            with contextlib.suppress(RecursionError):
                shutil.rmtree(self._scratch, ignore_errors=True)

    def cause_of_death(self) -> str:
        # The output ends with the process, unless one that it has started lives on.
        self._listener.join(1)
        self.stop()
        status = self._popen.returncode
        cause = signal.strsignal(-status) if status and status < 0 else f"exit status {status}"
        return f"the process died ({cause}) {self._last_words.decode(errors='replace')}".strip()

    def _listen(self, output: IO[bytes]) -> None:
        """A kernel may print without end, so only the last of it is kept."""
        with output:
            while words := output.read(1 << 16):
                self._last_words = (self._last_words + words)[-_LAST_WORDS_BYTES:]


@contextlib.contextmanager
def spares() -> Iterator[None]:
    """Starts the children that a probe of the devices will ask for, so that they load while this process does."""
    # One lists the devices, and one is the sandbox. A GPU's three paths are proved at once, a compiler for each.
    wanted = ([DRIVER_VARIABLES] * 2 + [COMPILER_VARIABLES] * 3)[: max(2, usable_cores() - 1)]
    started = [(variables, _Process(variables, imports="kernelfarm_worker.preload")) for variables in wanted]
    with _spares_lock:
        _spares.extend(started)
    try:
        yield
    finally:
        with _spares_lock:
            unused = [each for each in started if each in _spares]
            _spares[:] = [each for each in _spares if each not in unused]
        for _, process in unused:
            process.stop()


def _take_spare(variables: Mapping[str, str]) -> _Process | None:
    with _spares_lock:
        place = next((at for at, (its_own, _) in enumerate(_spares) if its_own == variables), None)
        return None if place is None else _spares.pop(place)[1]


class Child(Generic[Resident]):
    """An object that lives in a process of its own. After a loss, the next call makes a new one.

    Unless it `may_decline`, a child that raises Declined is lost, as with any other exception.
    """

    def __init__(
        self,
        make: Callable[[], Resident],
        variables: Mapping[str, str],
        confinement: Confinement | None = None,
        *,
        may_decline: bool = True,
    ) -> None:
        self._confinement = confinement
        self._may_decline = may_decline
        self._longest_call_seconds = LONGEST_CALL_SECONDS if confinement else math.inf
        self._make = make
        self._variables = variables
        self._process: _Process | None = None
        self._starting = False
        self.is_wanted: Callable[[], bool] = lambda: True

    @property
    def running(self) -> bool:
        return self._process is not None

    def start(self) -> None:
        """Returns at once; the child gets ready in the background."""
        self._started()

    def wait_until_ready(self) -> None:
        if self._process and self._process.has_ended and not self._starting:
            self.stop()  # It died between calls, which is no fault of the next one.
        process = self._started()
        if self._starting:
            self._starting = False
            self._exchange(process, None, _START_SECONDS, lambda content: None)

    def call(
        self,
        seconds: float,
        method: Callable[Concatenate[Resident, Arguments], Result],
        /,
        *arguments: Arguments.args,
        **keywords: Arguments.kwargs,
    ) -> Result:
        """Raises ChildLost if the child dies, lets an exception escape, or stays silent for `seconds`.

        The result travels as JSON, and is checked against the method's return annotation.
        """
        self.wait_until_ready()
        request = pickle.dumps((method, arguments, keywords))
        result: Result = self._exchange(self._started(), request, seconds, lambda each: unpacked_result(method, each))
        return result

    def kill(self) -> None:
        """Ends a call that another thread is waiting for."""
        if process := self._process:
            process.kill()

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.stop()

    def _started(self) -> _Process:
        if not self._process:
            spare = None if self._confinement else _take_spare(self._variables)
            self._process = spare or _Process(self._variables, self._confinement)
            # A spare may have died already. The first answer that is awaited then says why.
            with contextlib.suppress(OSError):
                self._process.channel.send(Label.REQUEST, pickle.dumps(self._make))
            self._starting = True
        return self._process

    def _exchange(
        self, process: _Process, request: bytes | None, seconds: float, unpack: Callable[[bytes], Any]
    ) -> Any:
        channel, subject, timed_out = process.channel, None, False
        started = time.monotonic()
        try:
            if request:
                channel.send(Label.REQUEST, request, started + seconds)
            while True:
                if (left := started + self._longest_call_seconds - time.monotonic()) <= 0:
                    seconds = self._longest_call_seconds
                    raise TimeoutError
                label, content = self._next_message(channel, time.monotonic() + min(seconds, left), started)
                if label is Label.RESULT:
                    return unpack(content)
                if label is Label.WORKING:
                    subject, seconds = _ANNOUNCEMENT.validate_json(content)
                elif label is Label.QUESTION:
                    self._answer(channel, *_QUESTION.validate_json(content))
                elif label is Label.DECLINED and self._may_decline:
                    raise Declined(content.decode(errors="replace"))
                else:
                    message = content.decode(errors="replace")
                    break
        except TimeoutError:
            message, timed_out = f"no answer within the deadline of {seconds:.3g} s; the process was killed", True
        except (EOFError, OSError):
            message = process.cause_of_death()
        except ValueError as error:
            message = f"the process sent an answer that makes no sense, and was killed: {error!s:.300}"
        self.stop()
        raise ChildLost(message, subject, timed_out=timed_out)

    def _next_message(self, channel: Channel, deadline: float, call_started: float) -> tuple[Label, bytes]:
        while True:
            if time.monotonic() - call_started > _SHORT_CALL_SECONDS and not self.is_wanted():
                self.stop()
                raise CalledOff
            left = deadline - time.monotonic()
            if channel.has_news_within(max(0, min(left, _SHORT_CALL_SECONDS))):
                return channel.receive(max(deadline, time.monotonic() + _SHORT_CALL_SECONDS), MOST_BYTES)
            if left <= _SHORT_CALL_SECONDS:
                raise TimeoutError

    def _answer(self, channel: Channel, name: str, part_count: int) -> None:
        answerer = None if self._confinement else _answerers.get(name)
        channel.send(Label.REQUEST, pickle.dumps(answerer is not None), time.monotonic() + _SHORT_CALL_SECONDS)
        if answerer:
            parts = [channel.receive(time.monotonic() + _START_SECONDS)[1] for _ in range(part_count)]
            answer: str | NobodyAnswers
            try:
                answer = answerer(parts)
            except Exception as error:
                answer = NobodyAnswers(f"the function {name!r} failed: {error!r}")
            channel.send(Label.REQUEST, pickle.dumps(answer), time.monotonic() + _START_SECONDS)


@contextlib.contextmanager
def answering(name: str, function: Callable[[Sequence[bytes]], str]) -> Iterator[None]:
    """Lets this process's children `ask` the function. Each device's thread calls it, so calls may overlap."""
    _answerers[name] = function
    try:
        yield
    finally:
        _answerers.pop(name, None)


def ask(name: str, parts: Sequence[bytes]) -> str:
    """From a child: calls a function that the parent is `answering` with. The deadline starts anew after it."""
    if _parent:
        _parent.send(Label.QUESTION, json.dumps([name, len(parts)]).encode())
        if _from_parent(_parent):
            for part in parts:
                _parent.send(Label.PART, part)
            if isinstance(answer := _from_parent(_parent), NobodyAnswers):
                raise answer
            return str(answer)
    raise NobodyAnswers(f"the function {name!r} exists only in the process that started this job")


def announce(subject: int | None, seconds: float) -> None:
    """From a child: names what is to blame if it dies now, and sets a new deadline."""
    if _parent:
        _parent.send(Label.WORKING, _ANNOUNCEMENT.dump_json((subject, seconds)))


def serve(descriptor: int) -> None:
    """The whole life of a child."""
    global _parent, _is_confined
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # A service manager signals every process of the unit. The parent needs its children in order to drain.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    # A default timeout in the parent's process has made both ends non-blocking.
    os.set_blocking(descriptor, True)
    _parent = Channel(socket.socket(fileno=descriptor))
    try:
        confinement, scratch = _from_parent(_parent)
        if confinement:
            confinement.enter(scratch)
            _is_confined = True
        threading.Thread(target=_exit_with_parent, daemon=True).start()
        resident = _from_parent(_parent)()
        _parent.send(Label.RESULT, b"")
        while True:
            method, arguments, keywords = _from_parent(_parent)
            try:
                _parent.send(Label.RESULT, packed_result(method, method(resident, *arguments, **keywords)))
            except Declined as refusal:
                _parent.send(Label.DECLINED, str(refusal).encode(errors="replace"))
    except Exception as error:
        with contextlib.suppress(OSError):
            _parent.send(Label.ERROR, "".join(traceback.format_exception_only(error)).strip().encode(errors="replace"))
    os._exit(1)


def _from_parent(parent: Channel) -> Any:
    return pickle.loads(parent.receive()[1])


def _exit_with_parent() -> None:
    """A kernel in an endless loop would outlive its pipes."""
    os.read(0, 1)
    os._exit(1)


@contextlib.contextmanager
def device_lock(slot: str) -> Iterator[None]:
    """One user of a device on this host at a time. A child holds it, so a frozen or killed worker never does.

    A confined child might never let go, so its parent holds the lock for it.
    """
    if _is_confined:
        announce(None, _START_SECONDS)
        yield
        return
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
