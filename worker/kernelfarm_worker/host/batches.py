"""Works through one batch: compile ahead, validate, time, report."""

import math
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import contextmanager
from pathlib import Path

from kernelfarm_kinds.registry import kind_named
from kernelfarm_runtime.binary_cache import BinaryCache
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.protocol import (
    MAX_TEXT,
    Batch,
    Coordinator,
    DataUnavailable,
    Measurement,
    Outcome,
    Task,
    TimeSpent,
)
from kernelfarm_worker.benches.bench import Candidate, Setup
from kernelfarm_worker.building.builds import Build, Builds
from kernelfarm_worker.host.calibration import calibrate
from kernelfarm_worker.host.data_cache import DataCache
from kernelfarm_worker.host.devices import Device
from kernelfarm_worker.host.reporter import Reporter
from kernelfarm_worker.sandbox.runner import Trial
from kernelfarm_worker.verdict import Verdict

_PATIENCE_SECONDS = 0.1
_TASKS_AHEAD = 4


class BatchRun:
    def __init__(
        self,
        batch: Batch,
        device: Device,
        coordinator: Coordinator,
        cache: BinaryCache,
        data: DataCache,
        stop: threading.Event,
    ) -> None:
        self._batch = batch
        self._tasks = batch.full_tasks()
        self._device = device
        self._data = data
        self._kind = kind_named(self._tasks[0].problem.kind)
        self._stop = stop
        self._device_checked = self.device_failed = False
        self._files: dict[str, Path] = {}
        self._started = time.monotonic()
        self._seconds = {"compiling": 0.0, "validating": 0.0, "timing": 0.0}
        self._architecture = device.environment_for(self._tasks[0].problem.kind).architecture
        self._builds = Builds(self._architecture, device.pool, cache)
        # A CPU is its own compiler's host, so the two take turns.
        self._takes_turns = device.environment.device_type == "cpu"
        self._reporter = Reporter(coordinator, batch, look_ahead=batch.sole_device and not self._takes_turns)
        self.builds_for_next = Builds(self._architecture, device.pool, cache)

    def run(self, idle_seconds: float = 0, head_start: Builds | None = None) -> None:
        try:
            if not self._takes_turns:
                with self._spending("compiling"):
                    self._builds.start_all(self._tasks, head_start)
            with self._spending("validating"):
                digests = {each for task in self._tasks for each in self._kind.data_digests(task.data)}
                self._files = self._data.paths(digests)
            with self._device.sandbox.only_while(lambda: self._wanted):
                for number, task in enumerate(self._tasks):
                    self._prepare(self._tasks[number + _TASKS_AHEAD if number else 0 : number + _TASKS_AHEAD + 1])
                    if task.purpose == "screen":
                        self._screen(number, task)
                    else:
                        self._race(number, task)
        except DataUnavailable as error:
            self._fail_all(Verdict(Outcome.LAUNCH_ERROR, f"the worker lacks this job's data: {error}"))
        finally:
            self._builds.cancel()
            self._reporter.finish(TimeSpent(**self._seconds, idle=idle_seconds))

    def _fail_all(self, verdict: Verdict) -> None:
        """Left unmeasured, these tasks would come back without end."""
        for number, task in enumerate(self._tasks):
            self._reporter.add([_measurement(number, at, verdict, verdict) for at in range(len(task.solutions))])

    def _prepare(self, tasks: Iterable[Task]) -> None:
        """Has the host make references while the device works. On a CPU that would disturb the timing."""
        for task in () if self._takes_turns else tasks:
            with self._spending("validating"):
                self._device.sandbox.prepare(self._trial(task).setup, finalists=task.purpose == "race")

    def _screen(self, number: int, task: Task) -> None:
        trial = self._trial(task)
        best_ns = task.best_ns
        yardstick = None
        for position in self._as_they_are_built(task):
            if self._seconds_left <= 0 or not (build := self._built(task, task.solutions[position:])):
                return
            verdict = build if isinstance(build, Verdict) else build.candidate()
            if isinstance(verdict, Candidate):
                yardstick = yardstick or self._yardstick(task)
                with self._spending("validating"):
                    verdict = self._device.sandbox.screen(trial, verdict, yardstick, best_ns)
                self._move_seconds(verdict.timing_seconds, "validating", to="timing")
            if self._device_is_at_fault([verdict]):
                return
            if verdict.timed:
                best_ns = min(best_ns or verdict.timed.time_ns, verdict.timed.time_ns)
            self._reporter.add([_measurement(number, position, build, verdict)])

    def _as_they_are_built(self, task: Task) -> Iterator[int]:
        """Yields the positions of a task's solutions, so that one slow build does not keep the card from the others."""
        if self._takes_turns:
            yield from range(len(task.solutions))
            return
        waiting = dict(enumerate(self._builds.start(task, each) for each in task.solutions))
        while waiting and self._wanted and self._seconds_left > 0:
            building = {at: each.binary for at, each in waiting.items() if isinstance(each, Build)}
            ready = next((at for at in waiting if at not in building or building[at].done()), None)
            if ready is not None:
                del waiting[ready]
                yield ready
            else:
                with self._spending("compiling"):
                    self.builds_for_next.start_all(self._reporter.take_upcoming())
                    wait(building.values(), _PATIENCE_SECONDS, FIRST_COMPLETED)

    def _race(self, number: int, task: Task) -> None:
        """Reports all of a race or none of it."""
        trial = self._trial(task)
        builds: list[Build | Verdict] = []
        verdicts: dict[int, Verdict] = {}
        entrants: dict[int, Candidate] = {}
        for position in range(len(task.solutions)):
            if not (build := self._built(task, task.solutions[position:])):
                return
            builds.append(build)
            entrant = build if isinstance(build, Verdict) else build.candidate()
            if isinstance(entrant, Verdict):
                verdicts[position] = entrant
                continue
            with self._spending("validating"):
                verdicts[position] = self._device.sandbox.validate(trial, entrant, finalist=True)
            if verdicts[position].outcome is Outcome.OK:
                entrants[position] = entrant
        if self._device_is_at_fault(verdicts.values()):
            return
        with self._spending("timing"):
            verdicts |= self._device.sandbox.race(trial, entrants, seconds_left=self._seconds_left)
        self._move_seconds(max(each.baseline_start_seconds for each in verdicts.values()), "timing", to="compiling")
        self._reporter.add([_measurement(number, at, build, verdicts[at]) for at, build in enumerate(builds)])

    def _move_seconds(self, seconds: float, counted_as: str, *, to: str) -> None:
        """Only the sandbox knows how one of its calls spent its time."""
        self._seconds[counted_as] -= seconds
        self._seconds[to] += seconds

    def _device_is_at_fault(self, verdicts: Iterable[Verdict]) -> bool:
        """Before a batch blames its first kernel for a wrong result, a known good one must still be right."""
        if self._kind.expects_wrong_results:
            return False
        if not self._device_checked and any(each.outcome is Outcome.WRONG_RESULT for each in verdicts):
            self._device_checked = True
            with self._spending("validating"):
                self.device_failed = calibrate(self._device).state != "ready"
        return self.device_failed

    def _built(self, task: Task, solutions: tuple[Json, ...]) -> Build | Verdict | None:
        """Waits for the first of the solutions. None if the batch is called off meanwhile."""
        with self._spending("compiling"):
            self.builds_for_next.start_all(self._reporter.take_upcoming())
            build = self._builds.start(task, solutions[0])
            awaited = [] if isinstance(build, Verdict) or build.binary.done() else [build.binary]
            if awaited and self._takes_turns:
                for solution in solutions[1 : self._device.pool.size]:
                    self._builds.start(task, solution)
                awaited = self._builds.unfinished()
            while self._wanted:
                if not wait(awaited, _PATIENCE_SECONDS).not_done:
                    return build
        return None

    def _yardstick(self, task: Task) -> Candidate | None:
        build = self._built(task, (task.yardstick,)) if task.yardstick else None
        candidate = build.candidate() if isinstance(build, Build) else None
        return candidate if isinstance(candidate, Candidate) else None

    def _trial(self, task: Task) -> Trial:
        operations = self._kind.operations(task.problem, task.size)
        files = {digest: self._files[digest] for digest in self._kind.data_digests(task.data)}
        setup = Setup(task.problem, task.size, task.data, self._architecture, operations, files)
        return Trial(setup, task.timing, self._device.sandbox.deadline_seconds(operations))

    @property
    def _wanted(self) -> bool:
        return self._reporter.wanted and not (self._stop.is_set() or self.device_failed)

    @property
    def _seconds_left(self) -> float:
        limit = self._batch.time_limit_seconds
        return math.inf if limit is None else limit - (time.monotonic() - self._started)

    @contextmanager
    def _spending(self, activity: str) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self._seconds[activity] += time.monotonic() - started


def _measurement(task: int, solution: int, build: Build | Verdict, verdict: Verdict) -> Measurement:
    return Measurement(
        task=task,
        solution=solution,
        kernel_hash=build.kernel_hash if isinstance(build, Build) else "",
        outcome=verdict.outcome,
        detail=_storable(verdict.detail),
        samples_ns=tuple(verdict.timed.samples_ns) if verdict.timed else (),
        time_ns=verdict.timed.time_ns if verdict.timed else None,
        yardstick_ns=verdict.yardstick_ns,
        clock_mhz=verdict.clock_mhz,
        standing=verdict.standing,
        build_log=_storable(build.log) if isinstance(build, Build) else "",
    )


def _storable(text: str) -> str:
    """Drivers end their logs with a null character, which Postgres refuses."""
    return text.replace("\0", "")[:MAX_TEXT]
