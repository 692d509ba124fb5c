"""Compiles one configuration of a user's kernel and launches it once, in a child process with a deadline."""

import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from kernelfarm_kinds.registry import kind_named
from kernelfarm_kinds.user_kernels.definition import KernelData, KernelProblem
from kernelfarm_kinds.user_kernels.formulas import FormulaError
from kernelfarm_kinds.user_kernels.launching import kernel_of
from kernelfarm_kinds.user_kernels.submission import submitted_job
from kernelfarm_runtime.backends import DEVICE_ERRORS, Backends
from kernelfarm_runtime.errors import BuildError
from kernelfarm_runtime.listing import Listing
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.spaces import Submission
from kernelfarm_worker.benches.bench import LaunchFailed, Unfit
from kernelfarm_worker.benches.user_kernel.arguments import Arguments
from kernelfarm_worker.benches.user_kernel.inspector import Inspector
from kernelfarm_worker.processes import DRIVER_VARIABLES, Child, ChildLost, announce, device_lock

_DEADLINE_SECONDS = 600


class RunFailed(Exception):
    """Its text is the compiler's log, or says what went wrong with the launch."""


class SingleRunner:
    def __init__(self, listing: Listing) -> None:
        self._backends = Backends(listing)

    def run(self, submission: Submission, parameters: Json, folder: Path) -> str | None:
        """Leaves each array in the folder, under its position. Returns why the run failed, if it did."""
        backends, kind = self._backends, kind_named(submission.kind)
        architecture = backends.user_kernel_architecture()
        if not kind.runs_in(backends.listing.environment(architecture)):
            return f"CUDA C++ needs an NVIDIA card and NVRTC, and the device is {backends.listing.name}"
        space = kind.spaces(submission, architecture)[0]
        problem, data = KernelProblem.model_validate(space.problem.definition), KernelData.model_validate(space.data)
        try:
            kernel = kernel_of(problem, parameters)
            backend = backends.for_kernel(kernel)
            program = backend.load(kernel, backend.compile(kernel).code)
            with device_lock(backends.listing.slot):
                announce(None, _DEADLINE_SECONDS)
                files = {digest: folder / digest for digest in data.digests}
                inspector = Inspector(backend, on_device=False)
                arguments = Arguments(backend, inspector, problem, data, space.sizes[0], files)
                arguments.reset()
                arguments.bind(problem, parameters, kernel, program)(arguments.buffers)
                backend.finish()
                for position, array in enumerate(arguments.arrays.values()):
                    if stray_write := array.stray_write():
                        return stray_write
                    array.content().tofile(folder / str(position))
        except (BuildError, FormulaError, LaunchFailed, Unfit, *DEVICE_ERRORS) as error:
            return str(error)
        return None


def run_once(
    submission: Submission, parameters: Json, files: Mapping[str, bytes], listing: Listing
) -> dict[str, bytes]:
    """Returns every array after one launch on the job's first size. `files` are by digest. Raises RunFailed."""
    child = Child(partial(SingleRunner, listing), DRIVER_VARIABLES)
    with tempfile.TemporaryDirectory(prefix="kernelfarm-run-") as folder:
        try:
            child.start()
            for digest, content in files.items():
                Path(folder, digest).write_bytes(content)
            failure = child.call(_DEADLINE_SECONDS, SingleRunner.run, submission, parameters, Path(folder))
        except ChildLost as loss:
            failure = str(loss)
        finally:
            child.stop()
        if failure:
            raise RunFailed(failure)
        arrays = submitted_job(submission).data.arrays
        return {each.name: Path(folder, str(position)).read_bytes() for position, each in enumerate(arrays)}
