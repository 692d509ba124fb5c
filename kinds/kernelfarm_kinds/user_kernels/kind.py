"""Users' own kernels, as the scheduler and the store see them."""

import math
from collections.abc import Collection, Mapping, Sequence

from kernelfarm_kinds.user_kernels.definition import KernelData, KernelProblem
from kernelfarm_kinds.user_kernels.exports import EXPORTERS
from kernelfarm_kinds.user_kernels.formulas import FormulaError, whole_number
from kernelfarm_kinds.user_kernels.launching import (
    block_of,
    kernel_of,
    launch_numbers,
    size_variables,
    variables_for,
)
from kernelfarm_kinds.user_kernels.reading import read_submission
from kernelfarm_kinds.user_kernels.space import spaces_of
from kernelfarm_kinds.user_kernels.submission import submitted_job
from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.canonical import Json, digest
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.kernel import Kernel
from kernelfarm_shared.kind import Kind, Outline
from kernelfarm_shared.spaces import Export, Problem, Rejection, SizeKey, Space, Submission, Winner

NOT_VALIDATED = (
    "this job has no reference, so no result was validated: the winner is the fastest kernel, and it may be wrong"
)


class OpenClKernelKind(Kind):
    export_formats = tuple(EXPORTERS)
    exports_trials = runs_users_code = True
    expects_wrong_results = True
    wanted_device = "a device whose worker was started with --own-kernels"

    def submission(self, name: str, content: bytes, sizes: str | None) -> Submission:
        """The submission has the kind of its language, whichever of the two was asked."""
        return read_submission(name, content, sizes)

    def runs_in(self, environment: Environment) -> bool:
        return environment.architecture.user_kernels is not None

    def spaces(self, submission: Submission, architecture: Architecture, *, sample: bool = False) -> Sequence[Space]:
        job = submitted_job(submission)
        return spaces_of(job, job.sizes, architecture)

    def kernel(self, problem: Problem, solution: Json, architecture: Architecture) -> Kernel:
        return kernel_of(KernelProblem.model_validate(problem.definition), solution)

    def size_names(self, problem: Problem, size: SizeKey) -> Sequence[str]:
        return KernelProblem.model_validate(problem.definition).size_names

    def operations(self, problem: Problem, size: SizeKey) -> int | None:
        if problem.definition["operations"] is None:
            return None
        own = KernelProblem.model_validate(problem.definition)
        return whole_number(problem.definition["operations"], size_variables(own, size)) or None

    def data_conditions(self, data: Json) -> Json:
        """Leaves out the checks and the arguments' names, which change no time."""
        inputs = [
            {field: value for field, value in each.items() if field != "name"}
            for each in (*data["arguments"], *data["symbols"])
        ]
        return {"arguments": digest(inputs)[:12]}

    def data_digests(self, data: Json) -> Collection[str]:
        return KernelData.model_validate(data).digests

    def broken_promise(self, problem: Problem, solution: Json, size: SizeKey, data: Json | None = None) -> str | None:
        own = KernelProblem.model_validate(problem.definition)
        arguments = KernelData.model_validate(data) if data else KernelData(arguments=())
        try:
            launch_numbers(own.code, arguments, variables_for(own, solution, size))
        except FormulaError as error:
            return f"it has no launch on this size: {error}"
        return None

    def notes(self, submission: Submission, architecture: Architecture) -> Sequence[str]:
        job = submitted_job(submission)
        notes = [*job.notes] if job.data.is_validated else [NOT_VALIDATED, *job.notes]
        for space in spaces_of(job, job.sizes, architecture) if job.start else ():
            if isinstance(space.start, Rejection):
                where = self.size_text(space.sizes[0])
                notes.append(f"start fails {space.start.rule} on {where}, so no gain over it is given there")
        return tuple(notes)

    def config(self, submission: Submission) -> str | None:
        return submitted_job(submission).config

    def outline(self, submission: Submission, architecture: Architecture, most_candidates: int) -> Outline:
        # This brings in NumPy.
        from kernelfarm_kinds.user_kernels.planning import outline

        return outline(submission, architecture, most_candidates)

    def resources(self, problem: Problem, solution: Json, architecture: Architecture) -> Mapping[str, int]:
        own = KernelProblem.model_validate(problem.definition)
        return {"threads": math.prod(block_of(own.code, variables_for(own, solution)))}

    def export(self, export_format: str, winners: Sequence[Winner], revoked: Collection[str] = ()) -> Export:
        return EXPORTERS[export_format](winners)


class CudaKernelKind(OpenClKernelKind):
    wanted_device = (
        "an NVIDIA card whose worker was started with --own-kernels and has NVRTC (the CUDA toolkit, or the cuda extra)"
    )

    def runs_in(self, environment: Environment) -> bool:
        support = environment.architecture.user_kernels
        return support is not None and support.nvrtc is not None
