"""The inside of the sandbox: the only place where generated code runs."""

import gc
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import pyopencl as cl

from kernelfarm_kinds.clblast.subject import KIND as CLBLAST
from kernelfarm_kinds.gemm.problem_type import KIND as GEMM
from kernelfarm_runtime.cuda.driver import CudaError
from kernelfarm_runtime.opencl import BuildError
from kernelfarm_runtime.opencl.listing import Listing
from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.protocol import Outcome, Standing
from kernelfarm_shared.spaces import Timing
from kernelfarm_worker.benches.bench import Baseline, Bench, Benches, Candidate, LaunchFailed, Setup, Unfit, WrongResult
from kernelfarm_worker.benches.clblast.bench import ClblastBenches
from kernelfarm_worker.benches.clblast.identity import architecture_with
from kernelfarm_worker.benches.clblast.library import LibraryMissing, library_on
from kernelfarm_worker.benches.gemm.bench import GemmBenches
from kernelfarm_worker.processes import announce, device_lock
from kernelfarm_worker.timing import race, sampling
from kernelfarm_worker.timing.baseline_turns import BASELINE, Escort
from kernelfarm_worker.timing.sampling import Timed
from kernelfarm_worker.timing.sensors import Sensors
from kernelfarm_worker.timing.standings import standing, standings
from kernelfarm_worker.timing.stopwatch import CacheFlusher, NoUsableTime, Stopwatch

_BENCHES: dict[str, Callable[[cl.CommandQueue], Benches]] = {GEMM: GemmBenches, CLBLAST: ClblastBenches}

CANDIDATE, YARDSTICK = 0, 1
# A yardstick's time serves the candidates that are screened this soon after it.
_YARDSTICK_SECONDS = 0.1
# CLBlast compiles its kernels at their first use.
_LIBRARY_START_SECONDS = 120
_THROTTLED = "the card was throttled in every attempt, so these samples were kept; check its cooling and power"


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    detail: str = ""
    timed: Timed | None = None
    yardstick_ns: int | None = None
    clock_mhz: int | None = None
    standing: Standing | None = None
    # Of the time that the verdict took.
    timing_seconds: float = field(default=0, compare=False)


@dataclass(frozen=True)
class Trial:
    """What is measured and how. One run may take `deadline_seconds`."""

    setup: Setup
    timing: Timing
    deadline_seconds: float


class Rig:
    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        # With Intel's runtime, a queue does not keep its context alive.
        self._context, device = listing.open()
        self._queue = cl.CommandQueue(self._context, device, cl.command_queue_properties.PROFILING_ENABLE)
        self._sensors = Sensors(listing.slot if listing.compute_capability else None)
        self._flusher = CacheFlusher(self._queue)
        self._benches = {GEMM: _BENCHES[GEMM](self._queue)}
        self._current: tuple[Setup, Bench] | None = None
        self._last_yardstick: tuple[tuple[Trial, str], float, int] | None = None
        # The modules never go away, and need not be searched whenever a bench does.
        gc.freeze()

    def clblast_architecture(self) -> Architecture | str:
        """Or else why there is none."""
        try:
            return architecture_with(library_on(self._queue))
        except LibraryMissing as error:
            return str(error)

    def validate(self, trial: Trial, candidate: Candidate, *, gate: bool) -> Verdict:
        with device_lock(self._listing.slot):
            return self._judge(lambda: self._validate(trial, candidate, gate))

    def screen(self, trial: Trial, candidate: Candidate, yardstick: Candidate | None, best_ns: int | None) -> Verdict:
        def validate_and_time() -> Verdict:
            self._validate(trial, candidate, gate=False)
            started = time.monotonic()
            candidates = {CANDIDATE: candidate, YARDSTICK: yardstick} if yardstick else {CANDIDATE: candidate}
            with self._stopwatch(trial, candidates, pipelined=False) as stopwatch:
                if trial.timing.protocol == "config":
                    timed = sampling.as_configured(stopwatch.lap, CANDIDATE, trial.timing)
                else:
                    timed = sampling.screen(stopwatch.lap, CANDIDATE, best_ns)
                yardstick_ns = self._yardstick_ns(stopwatch, (trial, yardstick.kernel_hash)) if yardstick else None
            verdict = _timed_verdict(timed, stopwatch)
            return replace(verdict, yardstick_ns=yardstick_ns, timing_seconds=time.monotonic() - started)

        with device_lock(self._listing.slot):
            return self._judge(validate_and_time)

    def race(
        self, trial: Trial, entrants: Mapping[int, Candidate], *, seconds_left: float, pipelined: bool, escorted: bool
    ) -> dict[int, Verdict]:
        names, gpu = {number: each.kernel_hash for number, each in entrants.items()}, self._listing.type != "cpu"
        with device_lock(self._listing.slot):
            baseline = self._baseline(trial, next(iter(entrants.values()))) if escorted else None
            with self._stopwatch(trial, entrants, pipelined=pipelined) as stopwatch:
                escort = Escort(stopwatch.lap, baseline, trial.deadline_seconds) if baseline else None
                try:
                    if trial.timing.protocol == "config":
                        return _configured_race(stopwatch, names, trial.timing)
                    return _interleaved_race(stopwatch, escort, names, trial.timing, seconds_left, gpu)
                except NoUsableTime:
                    return dict.fromkeys(entrants, _IMPOSSIBLE)

    def _baseline(self, trial: Trial, correct: Candidate) -> Baseline | None:
        if trial.timing.protocol == "config":
            return None
        announce(BASELINE, trial.deadline_seconds + _LIBRARY_START_SECONDS)
        baseline = self._bench(trial.setup).baseline(correct, self._flusher if trial.timing.cache == "cold" else None)
        announce(None, trial.deadline_seconds)
        return baseline

    def _validate(self, trial: Trial, candidate: Candidate, gate: bool) -> Verdict:
        def before_launch() -> None:
            announce(CANDIDATE, trial.deadline_seconds)

        bench = self._bench(trial.setup)
        bench.validate(candidate, before_launch)
        if gate:
            bench.gate(candidate, before_launch)
        return Verdict(Outcome.OK)

    def _judge(self, attempt: Callable[[], Verdict]) -> Verdict:
        try:
            return attempt()
        except Unfit as error:
            return Verdict(Outcome.SKIPPED, str(error))
        except WrongResult as error:
            return Verdict(Outcome.WRONG_RESULT, str(error))
        except NoUsableTime:
            return _IMPOSSIBLE
        except BuildError as error:
            return Verdict(Outcome.COMPILE_ERROR, f"the binary does not load: {error}")
        except (cl.Error, CudaError, LaunchFailed) as error:
            # A GPU's memory fault arrives as an error too, but spoils the context. Then this raises: a crash.
            self._current = None
            cl.enqueue_copy(self._queue, cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE, 4), bytes(4))
            self._queue.finish()
            return Verdict(Outcome.LAUNCH_ERROR, str(error))

    def _bench(self, setup: Setup) -> Bench:
        if self._current is None or self._current[0] != setup:
            # One size at a time, so that each may use all of the device's memory.
            self._current = None
            gc.collect()
            kind = setup.problem.kind
            if kind not in self._benches:
                self._benches[kind] = _BENCHES[kind](self._queue)
            self._current = setup, self._benches[kind].bench(setup)
        return self._current[1]

    @contextmanager
    def _stopwatch(self, trial: Trial, candidates: Mapping[int, Candidate], *, pipelined: bool) -> Iterator[Stopwatch]:
        bench = self._bench(trial.setup)
        runs = {number: bench.timed_run(each) for number, each in candidates.items()}
        bench.load_timed_data()
        self._queue.finish()
        yield Stopwatch(
            self._queue,
            runs,
            operations=trial.setup.operations,
            deadline_seconds=trial.deadline_seconds,
            sensors=self._sensors,
            flusher=self._flusher if trial.timing.cache == "cold" else None,
            pipelined=pipelined,
        )

    def _yardstick_ns(self, stopwatch: Stopwatch, key: tuple[Trial, str]) -> int:
        last = self._last_yardstick
        if last and last[0] == key and time.monotonic() - last[1] < _YARDSTICK_SECONDS:
            return last[2]
        if not (last and last[0] == key):
            stopwatch.lap([YARDSTICK])  # A first launch is slow.
        time_ns = sampling.screen(stopwatch.lap, YARDSTICK, None).time_ns
        self._last_yardstick = key, time.monotonic(), time_ns
        return time_ns


_IMPOSSIBLE = Verdict(
    Outcome.LAUNCH_ERROR,
    "every sample was shorter than any device could compute this in, or longer than the host waited; none was kept",
)


def _timed_verdict(timed: Timed, stopwatch: Stopwatch, place: Standing | None = None) -> Verdict:
    return Verdict(Outcome.OK, _THROTTLED * timed.throttled, timed, clock_mhz=stopwatch.clock_mhz, standing=place)


def _interleaved_race(
    stopwatch: Stopwatch,
    escort: Escort | None,
    names: Mapping[int, str],
    timing: Timing,
    seconds_left: float,
    gpu: bool,
) -> dict[int, Verdict]:
    numbers = list(names)
    first = dict(zip(numbers, stopwatch.lap(numbers).times_ns, strict=True))
    pace = (
        race.HURRIED
        if seconds_left <= 0
        else race.pace_for(list(first.values()), stopwatch.operations_per_unit, gpu=gpu)
    )
    if usable := {number: each for number, each in first.items() if each}:
        race.warm_up(stopwatch.lap, usable, pace.warm_up)
    fewest = timing.launches_per_sync * timing.syncs * timing.repeats

    def run() -> race.RaceResult:
        stopwatch.forget_clocks()
        if escort:
            escort.start_over()
        return race.race((escort or stopwatch).lap, numbers, pace, fewest, seconds_left)

    result = race.steady_race(run, pace)
    places = standings(result.samples, names)
    if escort:
        baseline = {"baseline": escort.name, "baseline_ns": escort.time_ns}
        places = {number: place.model_copy(update=baseline) for number, place in places.items()}
    timed = {
        number: Timed(race.kept_samples(times, fewest), statistics.median_low(times), result.throttled)
        for number, times in result.samples.items()
    }
    return {number: _timed_verdict(each, stopwatch, places[number]) for number, each in timed.items()}


def _configured_race(stopwatch: Stopwatch, names: Mapping[int, str], timing: Timing) -> dict[int, Verdict]:
    timed = {number: sampling.as_configured(stopwatch.lap, number, timing) for number in names}
    order = sorted(names, key=lambda number: (timed[number].time_ns, names[number]))
    return {
        number: _timed_verdict(timed[number], stopwatch, standing(place, place == 1, timed[number].samples_ns))
        for place, number in enumerate(order, 1)
    }
