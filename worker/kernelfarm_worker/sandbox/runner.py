"""The inside of the sandbox: the only place where generated code runs."""

import gc
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache

from kernelfarm_runtime.backends import DEVICE_ERRORS, Backends
from kernelfarm_runtime.errors import BuildError
from kernelfarm_runtime.listing import Listing
from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.protocol import Outcome
from kernelfarm_shared.spaces import Timing
from kernelfarm_worker.benches.bench import (
    BaselineFailed,
    Bench,
    Benches,
    Candidate,
    LaunchFailed,
    Setup,
    Strayed,
    Unfit,
    WrongResult,
)
from kernelfarm_worker.benches.clblast.identity import architecture_with
from kernelfarm_worker.benches.clblast.library import ClblastMissing, clblast_on
from kernelfarm_worker.benches.gemm.baselines.choice import vendor_version
from kernelfarm_worker.benches.registry import BenchesMaker
from kernelfarm_worker.processes import Declined, announce, device_lock
from kernelfarm_worker.sandbox.racing import configured_race, interleaved_race, timed_verdict
from kernelfarm_worker.timing import sampling
from kernelfarm_worker.timing.baseline_turns import FIRST_CHOICE
from kernelfarm_worker.timing.cache_eviction import CacheEvictor
from kernelfarm_worker.timing.sensors import Sensors
from kernelfarm_worker.timing.stopwatch import NoUsableTime, Stopwatch
from kernelfarm_worker.verdict import Verdict

CANDIDATE, YARDSTICK = 0, 1
# A yardstick's time serves the candidates that are screened this soon after it, or within this many of its own times.
_YARDSTICK_SECONDS, _YARDSTICK_TIMES = 0.1, 50
# CLBlast compiles its kernels at their first use. Under a budget it gets what is left, but at least the lower figure.
_BASELINE_START_SECONDS = 20, 120
_SWITCH_SECONDS = 5e-5
_IMPOSSIBLE = Verdict(
    Outcome.LAUNCH_ERROR,
    "every sample was shorter than any device could compute this in, or longer than the host waited; none was kept",
)


@dataclass(frozen=True)
class Trial:
    """What is measured and how. One product may take `deadline_seconds`."""

    setup: Setup
    timing: Timing
    deadline_seconds: float


class Runner:
    """Validates, screens and races kernels on one device."""

    def __init__(self, listing: Listing, makers: Mapping[str, BenchesMaker], *, for_users: bool = False) -> None:
        self._listing, self._backends, self._for_users = listing, Backends(listing), for_users
        self._is_gpu = listing.type != "cpu"
        # The contexts are made now, before the compilers queue at the driver for theirs. A user's kernel needs
        # only one, and may have this process start again and again.
        if not for_users:
            self._backends.opencl.finish()
            self._backends.preferred.finish()
        self._sensors = Sensors(listing.nvidia_address)
        self._benches: Callable[[str], Benches] = cache(lambda kind: makers[kind](self._backends))
        self._evictor = cache(lambda kind: CacheEvictor(self._benches(kind).backend))
        self._current: tuple[Setup, Bench] | None = None
        self._last_yardstick: tuple[tuple[Trial, str], float, int] | None = None
        # The modules never go away, and need not be searched whenever a bench does.
        gc.freeze()
        # The threads that make references must not keep a lap from being queued.
        sys.setswitchinterval(_SWITCH_SECONDS)

    def start_benches(self, kind: str) -> None:
        """Builds the kernels that a kind's checks use."""
        self._benches(kind)

    def baseline_version(self) -> str | None:
        return vendor_version(self._backends)

    def clblast_architecture(self) -> Architecture:
        try:
            return architecture_with(clblast_on(self._backends))
        except ClblastMissing as error:
            raise Declined(str(error)) from None

    def user_kernel_architecture(self) -> Architecture:
        return self._backends.user_kernel_architecture()

    def free_memory(self) -> None:
        self._current = None
        gc.collect()

    def prepare(self, setup: Setup, *, finalists: bool) -> None:
        self._benches(setup.problem.kind).prepare(setup, finalists=finalists)

    def validate(self, trial: Trial, candidate: Candidate, *, finalist: bool) -> Verdict:
        with device_lock(self._listing.slot):
            return self._judge(trial, lambda: self._validate(trial, candidate, finalist=finalist))

    def screen(self, trial: Trial, candidate: Candidate, yardstick: Candidate | None, best_ns: int | None) -> Verdict:
        def validate_and_time() -> Verdict:
            self._validate(trial, candidate, finalist=False)
            started = time.monotonic()
            stopwatch = self._stopwatch(trial, {CANDIDATE: candidate}, pipelined=False)
            if trial.timing.protocol == "config":
                timed = sampling.as_configured(stopwatch, CANDIDATE, trial.timing)
            else:
                sampling.fit_screen_train(stopwatch, CANDIDATE, best_ns)
                timed = sampling.screen(stopwatch.lap, CANDIDATE, best_ns, gpu=self._is_gpu)
            yardstick_ns = None
            # What goes wrong with the yardstick is no fault of the candidate.
            with suppress(NoUsableTime, BuildError, LaunchFailed, *DEVICE_ERRORS):
                yardstick_ns = self._yardstick_ns(stopwatch, trial, yardstick, best_ns) if yardstick else None
            # If that has spoiled the context, this raises while the yardstick still has the blame.
            self._benches(trial.setup.problem.kind).backend.finish()
            verdict = timed_verdict(timed, stopwatch)
            return replace(verdict, yardstick_ns=yardstick_ns, timing_seconds=time.monotonic() - started)

        with device_lock(self._listing.slot):
            return self._judge(trial, validate_and_time)

    def race(
        self,
        trial: Trial,
        entrants: Mapping[int, Candidate],
        *,
        seconds_left: float,
        pipelined: bool,
        with_baseline: bool,
    ) -> dict[int, Verdict]:
        names = {number: each.kernel_hash for number, each in entrants.items()}
        with device_lock(self._listing.slot):
            baseline = version = None
            start_seconds = 0.0
            if with_baseline:
                started = time.monotonic()
                least, most = _BASELINE_START_SECONDS
                announce(FIRST_CHOICE, max(least, min(seconds_left, most + trial.deadline_seconds)))
                with suppress(BaselineFailed):
                    if trial.timing.protocol == "race":
                        correct = next(iter(entrants.values()))
                        baseline = self._bench(trial.setup).baseline(correct, cold=trial.timing.cache == "cold")
                    version = self.baseline_version()
                announce(None, trial.deadline_seconds)
                start_seconds = time.monotonic() - started
            stopwatch = self._stopwatch(trial, entrants, pipelined=pipelined)
            try:
                if trial.timing.protocol == "config":
                    verdicts = configured_race(stopwatch, names, trial.timing)
                else:
                    verdicts = interleaved_race(
                        stopwatch, names, baseline, trial.timing, seconds_left=seconds_left, gpu=self._is_gpu
                    )
            except NoUsableTime:
                return dict.fromkeys(entrants, _IMPOSSIBLE)
        return {number: _with_baseline(each, version, start_seconds) for number, each in verdicts.items()}

    def _validate(self, trial: Trial, candidate: Candidate, *, finalist: bool) -> Verdict:
        def before_launch() -> None:
            announce(CANDIDATE, trial.deadline_seconds)

        bench = self._bench(trial.setup)
        bench.validate(candidate, before_launch)
        if finalist:
            bench.validate_finalist(candidate, before_launch)
        return Verdict(Outcome.OK)

    def _judge(self, trial: Trial, attempt: Callable[[], Verdict]) -> Verdict:
        try:
            return attempt()
        except Unfit as error:
            return Verdict(Outcome.SKIPPED, str(error))
        except WrongResult as error:
            return Verdict(Outcome.WRONG_RESULT, str(error), strayed=isinstance(error, Strayed))
        except NoUsableTime:
            return _IMPOSSIBLE
        except BuildError as error:
            return Verdict(Outcome.COMPILE_ERROR, f"the binary does not load: {error}")
        except (*DEVICE_ERRORS, LaunchFailed) as error:
            # A user's space has many kernels that ask too much of the device, and its data is slow to make again.
            if not self._for_users:
                self._current = None
            # A GPU's memory fault arrives as an error too, but spoils the context. Then this raises: a crash.
            backend = self._benches(trial.setup.problem.kind).backend
            backend.fill(backend.allocate(4), bytes(4))
            backend.finish()
            return Verdict(Outcome.LAUNCH_ERROR, str(error))

    def _bench(self, setup: Setup) -> Bench:
        if self._current is None or self._current[0] != setup:
            # One size at a time, so that each may use all of the device's memory.
            self.free_memory()
            self._current = setup, self._benches(setup.problem.kind).bench(setup)
        return self._current[1]

    def _stopwatch(self, trial: Trial, candidates: Mapping[int, Candidate], *, pipelined: bool) -> Stopwatch:
        bench, backend = self._bench(trial.setup), self._benches(trial.setup.problem.kind).backend
        cold = trial.timing.cache == "cold"
        # Only NVIDIA's cards get kernels with evict-first loads. A config's own protocol allows no further launches.
        evicts = cold or (self._listing.compute_capability and trial.timing.protocol == "race")
        stopwatch = Stopwatch(
            backend,
            operations=trial.setup.operations,
            deadline_seconds=trial.deadline_seconds,
            sensors=self._sensors,
            evict=(lambda: self._evictor(trial.setup.problem.kind).evict()) if evicts else None,
            cold=cold,
            pipelined=pipelined,
        )
        for number, each in candidates.items():
            stopwatch.add(number, bench.timed_run(each, cold=cold))
        bench.load_timed_data()
        backend.finish()
        return stopwatch

    def _yardstick_ns(self, stopwatch: Stopwatch, trial: Trial, yardstick: Candidate, best_ns: int | None) -> int:
        key, last = (trial, yardstick.kernel_hash), self._last_yardstick
        if (
            last
            and last[0] == key
            and time.monotonic() - last[1] < max(_YARDSTICK_SECONDS, _YARDSTICK_TIMES * last[2] / 1e9)
        ):
            return last[2]
        announce(YARDSTICK, trial.deadline_seconds)
        stopwatch.add(YARDSTICK, self._bench(trial.setup).timed_run(yardstick, cold=trial.timing.cache == "cold"))
        if not (last and last[0] == key):
            stopwatch.lap([YARDSTICK])  # A first launch is slow.
        sampling.fit_screen_train(stopwatch, YARDSTICK, best_ns)
        time_ns = sampling.screen(stopwatch.lap, YARDSTICK, None, gpu=self._is_gpu).time_ns
        self._last_yardstick = key, time.monotonic(), time_ns
        return time_ns


def _with_baseline(verdict: Verdict, version: str | None, start_seconds: float) -> Verdict:
    standing = verdict.standing and verdict.standing.model_copy(update={"baseline_version": version})
    return replace(verdict, standing=standing, baseline_start_seconds=start_seconds)
