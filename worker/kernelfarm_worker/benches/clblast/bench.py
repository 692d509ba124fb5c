"""Checks and runs one of CLBlast's families on one size."""

import contextlib
import ctypes
import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache

import pyopencl as cl

from kernelfarm_kinds.clblast.families import FAMILIES, WHOLE_GEMM
from kernelfarm_kinds.clblast.precisions import Precision
from kernelfarm_kinds.clblast.rules import Parameters
from kernelfarm_kinds.clblast.subject import Subject
from kernelfarm_runtime.backends import Backends
from kernelfarm_runtime.errors import BuildError
from kernelfarm_shared.kernel import ClblastCall
from kernelfarm_shared.spaces import SizeKey
from kernelfarm_worker.benches.bench import Candidate, LaunchFailed, Setup, Unfit
from kernelfarm_worker.benches.clblast import invert
from kernelfarm_worker.benches.clblast.cases import Case
from kernelfarm_worker.benches.clblast.library import Clblast, StatusError, clblast_on, scalar
from kernelfarm_worker.benches.clblast.routines import Routine, routine_for
from kernelfarm_worker.timing.stopwatch import Runnable

_BUILD_FAILED = -11
# The library keeps every program that it has built.
_MOST_PROGRAMS = 200
# Three cases in each of two layouts, each with a spare output, and the library's own padded copies.
_COPIES_ON_DEVICE = 10


def compile_ahead(clblast: Clblast, call: ClblastCall, size: SizeKey) -> None:
    """Fills the driver's cache, for the kernels that do not depend on other winners."""
    family, precision = Subject.of(call.family, call.precision)
    if family.id not in ("invert", "gemm_routine", WHOLE_GEMM.id):
        routine = routine_for(family.id, precision, size, call.parameters)
        _build(clblast, precision, routine, {family.id: call.parameters, **routine.steering})
        clblast.forget_programs()


def _build(clblast: Clblast, precision: Precision, routine: Routine, changes: Mapping[str, Parameters]) -> None:
    """The library builds a routine's program before it refuses a size of 0, so nothing is launched."""
    empty = replace(routine, arguments=tuple(0 if isinstance(each, int) else each for each in routine.arguments))
    named = dict.fromkeys(routine.shapes) | dict.fromkeys(("alpha", "beta"), scalar(0, precision))
    # A real failure comes up again at the launch.
    with contextlib.suppress(StatusError), clblast.building_without(routine.unused_kernels):
        clblast.override(precision, changes)
        clblast.call(routine.name, precision, empty.typed_arguments(named))


class ClblastBenches:
    def __init__(self, backends: Backends) -> None:
        self.clblast, self.backend = clblast_on(backends), backends.opencl
        self.programs: set[str] = set()

    def prepare(self, setup: Setup, *, finalists: bool) -> None:
        """The cases depend on each candidate's routine, so nothing is made ahead."""

    def bench(self, setup: Setup) -> "ClblastBench":
        if len(self.programs) > _MOST_PROGRAMS:
            self.clblast.forget_programs()
            self.programs.clear()
        return ClblastBench(self, setup)


class ClblastBench:
    def __init__(self, shared: ClblastBenches, setup: Setup) -> None:
        self._shared, self._clblast, self._queue = shared, shared.clblast, shared.clblast.queue
        self._family, self._precision = self._subject = Subject.from_problem(setup.problem)
        self._built_in = self._subject.built_in(setup.architecture)
        self._size = setup.size
        if lack := self._precision.lack_on(setup.architecture):
            raise Unfit(lack)
        names = {Subject(family, self._precision).name: family.id for family in FAMILIES.values()}
        self._winners = {names[name]: each for name, each in setup.data.get("winners", {}).items() if name in names}
        self._cases: dict[tuple[str, int], Case] = {}
        self._invert_kernel = cache(lambda items: invert.invert_kernel(self._clblast, self._precision, dict(items)))

    def validate(self, candidate: Candidate, before_launch: Callable[[], None]) -> None:
        self._pass([0], candidate, before_launch)

    def validate_finalist(self, candidate: Candidate, before_launch: Callable[[], None]) -> None:
        self._pass([1, 2, 0], candidate, before_launch)

    def load_timed_data(self) -> None:
        for case in self._cases.values():
            case.restore_output()

    def timed_run(self, candidate: Candidate, *, cold: bool) -> Runnable:
        """Each sample is one call, as it is in CLBlast's own tuners."""
        routine = self._routine(candidate)
        launch = self._launcher(candidate, routine, self._case(routine, 1))
        return Runnable(lambda _: launch(), longest_train=1)

    def baseline(self, correct: Candidate, *, cold: bool) -> None:
        """The built-in parameters race as an entrant."""

    def _pass(self, seeds: list[int], candidate: Candidate, before_launch: Callable[[], None]) -> None:
        # The built-in parameters race even so, through the other kernel, as that is what users have now.
        if candidate.solution != self._built_in and (why := self._subject.bypassed_at(candidate.solution, self._size)):
            raise Unfit(why)
        routine = self._routine(candidate)
        self._shared.programs.add(candidate.kernel_hash)
        cases = [self._case(routine, seed) for seed in seeds]
        # Making references and building come before the deadline of a launch.
        for case, launch in [(each, self._launcher(candidate, routine, each)) for each in cases]:
            before_launch()
            case.restore_output()
            launch()
            case.check_output()

    def _routine(self, candidate: Candidate) -> Routine:
        return routine_for(self._family.id, self._precision, self._size, candidate.solution)

    def _case(self, routine: Routine, seed: int) -> Case:
        """Even seeds are exact."""
        if (key := (str(routine.arguments), seed)) not in self._cases:
            sizes = [math.prod(shape) * self._precision.bytes for shape in routine.shapes.values()]
            device, needed = self._queue.device, _COPIES_ON_DEVICE * sum(sizes)
            if needed > device.global_mem_size or max(sizes) > device.max_mem_alloc_size:
                raise Unfit(
                    f"the checks need {needed >> 20:,} MiB, and the device has {device.global_mem_size >> 20:,}"
                )
            self._cases[key] = Case(self._queue, routine, self._precision, seed, exact=seed % 2 == 0)
        return self._cases[key]

    def _launcher(self, candidate: Candidate, routine: Routine, case: Case) -> Callable[[], list[cl.Event]]:
        if routine.name == "invert":
            kernel = self._invert_kernel(tuple(candidate.solution.items()))
            return lambda: [invert.launch(self._queue, kernel, routine, case.buffers)]
        named = {name: ctypes.c_void_p(buffer.int_ptr) for name, buffer in case.buffers.items()}
        scalars = {"alpha": scalar(case.alpha, self._precision), "beta": scalar(case.beta, self._precision)}
        arguments, changes = routine.typed_arguments(named | scalars), self._changes(candidate.solution, routine)
        _build(self._clblast, self._precision, routine, changes)

        def run() -> list[cl.Event]:
            if routine.name == "trsv":
                case.restore_output()  # Solved again and again, it would sink into subnormal numbers.
            try:
                # A change of parameters is slow, and no part of a user's call. So it comes before the start.
                self._clblast.override(self._precision, changes)
                start = [] if routine.one_kernel else [self._shared.backend.mark()]
                return [*start, self._clblast.call(routine.name, self._precision, arguments)]
            except StatusError as error:
                raise (BuildError if error.status == _BUILD_FAILED else LaunchFailed)(str(error)) from None

        return run

    def _changes(self, solution: Parameters, routine: Routine) -> Mapping[str, Parameters]:
        if self._family is WHOLE_GEMM:
            return self._winners if solution["Tuned"] else {}
        return {**self._winners, self._family.id: solution, **routine.steering}
