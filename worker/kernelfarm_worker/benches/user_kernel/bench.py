"""Checks and runs the configurations of a user's kernel on one size."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import Any

from numpy.typing import NDArray

from kernelfarm_kinds.user_kernels.definition import KernelCode, KernelData, KernelProblem
from kernelfarm_kinds.user_kernels.formulas import FormulaError
from kernelfarm_kinds.user_kernels.launching import kernel_of, reference_problem, size_variables
from kernelfarm_kinds.user_kernels.signature import only_assigned
from kernelfarm_runtime.backend import Backend, Buffer, Program, upload
from kernelfarm_runtime.backends import DEVICE_ERRORS, Backends
from kernelfarm_runtime.errors import BuildError
from kernelfarm_shared.canonical import canonical_json
from kernelfarm_worker.benches.bench import REFERENCE, Candidate, LaunchFailed, Setup, Strayed, Unfit, WrongResult
from kernelfarm_worker.benches.user_kernel.arguments import Arguments, BoundKernel
from kernelfarm_worker.benches.user_kernel.contents import content_of
from kernelfarm_worker.benches.user_kernel.inspector import Inspector
from kernelfarm_worker.processes import NobodyAnswers, announce, ask
from kernelfarm_worker.timing.rotation import Rotation, copies_to_stay_cold
from kernelfarm_worker.timing.stopwatch import LONGEST_TRAIN, Runnable

_LOADED_PROGRAMS = 64
_REFERENCE_SECONDS = 120
# A finalist runs the first number of times, and then more often, up to the second, while the time lasts.
_REPEATED_RUNS, _REPEATING_SECONDS = (5, 50), 0.1
# A warm train gives each launch its own restored copy of what it reads and writes. More would not stay in the cache.
_WARM_COPIES_BYTES = 4 << 20

_positions_only_assigned = lru_cache(maxsize=1)(only_assigned)


class UserKernelBenches:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        # A CPU's kernels are no faster than NumPy, and take a second to build.
        self.inspector = Inspector(backend, on_device=backend.listing.type != "cpu")
        self._programs: dict[tuple[bytes, str], Program] = {}

    def prepare(self, setup: Setup, *, finalists: bool) -> None:
        """A size's data is made once for all of its candidates, so nothing is gained by making it ahead."""

    def bench(self, setup: Setup) -> "UserKernelBench":
        return UserKernelBench(self, setup)

    def program(self, candidate: Candidate) -> Program:
        """Keeps the most recently used ones loaded."""
        # Configurations often compile to one binary, but a CUDA function has only one limit of dynamic shared memory.
        key = candidate.code, canonical_json(candidate.solution)
        program = self._programs.pop(key, None) or self.backend.load(candidate.kernel, candidate.code)
        if len(self._programs) >= _LOADED_PROGRAMS:
            del self._programs[next(iter(self._programs))]
        self._programs[key] = program
        return program


def opencl_benches(backends: Backends) -> UserKernelBenches:
    return UserKernelBenches(backends.opencl)


def cuda_benches(backends: Backends) -> UserKernelBenches:
    return UserKernelBenches(backends.preferred)


class UserKernelBench:
    def __init__(self, shared: UserKernelBenches, setup: Setup) -> None:
        self._shared, self._backend, self._setup = shared, shared.backend, setup
        self._problem = KernelProblem.model_validate(setup.problem.definition)
        self._data = KernelData.model_validate(setup.data)
        self._arguments = Arguments(self._backend, shared.inspector, self._problem, self._data, setup.size, setup.files)
        self._arrays = self._arguments.arrays
        self._outputs = [each for each in self._arrays.values() if each.access != "read"]
        # For each check, on the host and on the device.
        self._expected_contents: list[NDArray[Any]] | None = None
        self._expected: list[Buffer] = []
        self._why_unfit: str | None = None
        # Whether the outputs have a copy that passed the checks. A result that equals it needs no check.
        self._knows_right_outputs = False
        # The arrays that each validated kernel reads as well as writes, by its parameters.
        self._restored: dict[str, tuple[str, ...]] = {}
        self._warm_rotation = lru_cache(maxsize=4)(self._new_warm_rotation)

    def validate(self, candidate: Candidate, before_launch: Callable[[], None]) -> None:
        self._make_expected()
        kernel = self._bound(candidate)
        self._launch_and_check(kernel, before_launch)
        restored = self._outputs_that_it_reads(candidate, kernel, before_launch)
        self._restored[canonical_json(candidate.solution)] = restored

    def validate_finalist(self, candidate: Candidate, before_launch: Callable[[], None]) -> None:
        """A data race gives a wrong result only now and then."""
        kernel, (fewest, most) = self._bound(candidate), _REPEATED_RUNS
        end = time.monotonic() + _REPEATING_SECONDS
        for run in range(1, most + 1):
            try:
                self._launch_and_check(kernel, before_launch)
            except WrongResult as error:
                raise type(error)(f"it was right {run} times and then wrong, as with a data race: {error}") from None
            if run >= fewest and time.monotonic() > end:
                break

    def timed_run(self, candidate: Candidate, *, cold: bool) -> Runnable:
        kernel = self._bound(candidate)
        if (key := canonical_json(candidate.solution)) not in self._restored:
            # Another process has judged it. This only finds out what it reads.
            with suppress(WrongResult):
                self.validate(candidate, lambda: None)
        restored = self._restored.get(key, tuple(each.name for each in self._outputs))
        if not self._arrays or not (cold or restored):
            return Runnable(lambda _: kernel(self._arguments.buffers))
        rotation = self._cold_rotation if cold else self._warm_rotation(restored)
        copies = [self._arguments.buffers | each for each in rotation.copies]

        def restore() -> None:
            for name in restored:
                self._arrays[name].restore()
                rotation.refresh(name)

        return Runnable(
            lambda place: kernel(copies[place % len(copies)]),
            longest_train=len(copies) if restored else rotation.longest_train,
            before_train=restore if restored else None,
        )

    def load_timed_data(self) -> None:
        self._arguments.reset()

    def baseline(self, correct: Candidate, *, cold: bool) -> None:
        return None

    def _bound(self, candidate: Candidate) -> BoundKernel:
        return self._arguments.bind(
            self._problem, candidate.solution, candidate.kernel, self._shared.program(candidate)
        )

    def _launch(self, kernel: BoundKernel) -> None:
        """Launches on fresh arrays. Raises WrongResult if the kernel wrote where it must not."""
        self._arguments.reset()
        kernel(self._arguments.buffers)
        self._backend.finish()
        for each in self._arrays.values():
            if stray_write := each.stray_write():
                raise Strayed(stray_write)
            if each.access == "read" and each.has_changed():
                raise WrongResult(f"it changed {each.name}, which it may only read")

    def _launch_and_check(self, kernel: BoundKernel, before_launch: Callable[[], None]) -> None:
        before_launch()
        try:
            self._launch(kernel)
            self._check_outputs()
        except WrongResult:
            self._upload_again()
            raise

    def _upload_again(self) -> None:
        """A wrong kernel may have written beyond the guard bands, into the copies that the next is judged by."""
        for each in self._arrays.values():
            each.upload_again()
        for buffer, content in zip(self._expected, self._expected_contents or (), strict=True):
            if content.size:
                self._backend.write(buffer, content)

    def _check_outputs(self) -> None:
        if self._knows_right_outputs and all(each.is_as_kept() for each in self._outputs):
            return
        for check, expected in zip(self._data.checks, self._expected, strict=True):
            array = self._arrays[check.argument]
            if mismatch := self._shared.inspector.mismatch(array.buffer, expected, array.count, array.dtype, check):
                raise WrongResult(f"{array.name}: {mismatch}")
        if self._data.verifier and (complaint := self._complaint_of(self._data.verifier)):
            raise WrongResult(complaint)
        for each in self._outputs:
            each.keep_as_right()
        self._knows_right_outputs = True

    def _complaint_of(self, verifier: str) -> str:
        try:
            return ask(verifier, [self._arrays[name].content().tobytes() for name in self._data.verified])
        except NobodyAnswers:
            raise Unfit("its verify function runs only in the process that called tune_kernel") from None

    def _outputs_that_it_reads(
        self, candidate: Candidate, kernel: BoundKernel, before_launch: Callable[[], None]
    ) -> tuple[str, ...]:
        """Names the arrays to restore before each timed launch. The kernel has just given a right result."""
        written = [each for each in self._outputs if each.has_changed()]
        # A kernel that skips work which is done, as in filling a hash table, gives the same result again, but sooner.
        assigned = self._only_assigned(candidate)
        if any(each.access != "write" and each.name not in assigned for each in written):
            return tuple(each.name for each in written)
        # A kernel that adds to an array after all gives itself away when it runs again.
        before_launch()
        kernel(self._arguments.buffers)
        self._backend.finish()
        stays_within = not any(each.stray_write() for each in self._arrays.values())
        repeats = stays_within and all(each.is_as_kept() for each in written)
        return () if repeats else tuple(each.name for each in written)

    def _only_assigned(self, candidate: Candidate) -> set[str]:
        """Names the arrays of unknown access that the source plainly never reads."""
        unknown = {each.name for each in self._outputs if each.access == "unknown"}
        if not unknown:
            return set()
        code = self._problem.code
        # A text that is not written for each configuration is the same for all, and is read once.
        source = candidate.kernel.source if code.computed and not code.source else code.source
        positions = _positions_only_assigned(code.function, (source, *code.headers.values()))
        return unknown & {each.name for at, each in enumerate(self._data.arguments) if at in positions}

    def _make_expected(self) -> None:
        """Raises Unfit, each time, if the reference cannot be had."""
        if self._expected_contents is None and self._why_unfit is None:
            announce(REFERENCE if self._data.reference else None, _REFERENCE_SECONDS)
            self._why_unfit = self._reference_failure()
            announce(None, _REFERENCE_SECONDS)
            if not self._why_unfit:
                contents = self._expected_arrays()
                self._expected = [upload(self._backend, each) for each in contents]
                self._expected_contents = contents
                self._why_unfit = self._why_checks_are_too_loose()
        if self._why_unfit:
            raise Unfit(self._why_unfit)

    def _reference_failure(self) -> str | None:
        """Runs the reference kernel, if there is one."""
        try:
            if self._data.reference:
                self._run_reference(self._data.reference)
        except (BuildError, FormulaError, LaunchFailed, WrongResult, *DEVICE_ERRORS) as error:
            # If a fault has spoiled a GPU's context, this raises while the reference still has the blame.
            self._backend.finish()
            return f"the reference kernel failed: {error}"
        return None

    def _why_checks_are_too_loose(self) -> str | None:
        """The default tolerance passes zeros for results that are all very small."""
        inspector, checks = self._shared.inspector, self._data.checks
        must_change = []
        for check, expected in zip(checks, self._expected, strict=True):
            array = self._arrays[check.argument]
            if inspector.differ(array.initial, expected, array.bytes):
                if inspector.mismatch(array.initial, expected, array.count, array.dtype, check):
                    return None
                must_change.append(f"{array.name} (atol {check.atol:g}, rtol {check.rtol:g})")
        if not must_change:
            return None
        return (
            f"before the launch, {' and '.join(must_change)} would already pass, and so would a kernel that does "
            "nothing. Lower atol, or give inputs with larger results"
        )

    def _expected_arrays(self) -> list[NDArray[Any]]:
        arrays, size = {each.name: each for each in self._data.arrays}, size_variables(self._problem, self._setup.size)
        return [
            content_of(arrays[check.argument], check.expected, size, self._setup.files)
            if check.expected
            else self._arrays[check.argument].content()
            for check in self._data.checks
        ]

    def _run_reference(self, reference: KernelCode) -> None:
        problem = reference_problem(self._problem, reference, self._setup.size)
        kernel = kernel_of(problem, {})
        program = self._backend.load(kernel, self._backend.compile(kernel).code)
        self._launch(self._arguments.bind(problem, {}, kernel, program))
        checked = [self._arrays[each.argument] for each in self._data.checks]
        if not any(each.has_changed() for each in checked) and not any(each.expected for each in self._data.checks):
            names = ", ".join(each.name for each in checked)
            raise WrongResult(
                f"it leaves {names} unchanged, so a kernel that does nothing would pass. "
                "Give its inputs a fill, and check its launch"
            )

    @cached_property
    def _cold_rotation(self) -> Rotation:
        touched_bytes = sum(each.buffer.size for each in self._arrays.values())
        rotation = Rotation(
            self._backend, self._arguments.buffers, copies_to_stay_cold(self._backend.listing, touched_bytes)
        )
        self._arguments.reset()
        for name in self._arrays:
            rotation.refresh(name)
        return rotation

    def _new_warm_rotation(self, names: tuple[str, ...]) -> Rotation:
        buffers = {name: self._arguments.buffers[name] for name in names}
        copies = _WARM_COPIES_BYTES // sum(each.size for each in buffers.values())
        return Rotation(self._backend, buffers, min(max(copies, 1), LONGEST_TRAIN))
