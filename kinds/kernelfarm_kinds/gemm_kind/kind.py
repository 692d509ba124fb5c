"""GEMM, as the scheduler and the store see it."""

from collections.abc import Collection, Mapping, Sequence

from kernelfarm_kinds.gemm.automatic import AutomaticSpace, automatic_spaces
from kernelfarm_kinds.gemm.experts import as_batch
from kernelfarm_kinds.gemm.generator import generate
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.promises import broken_by_call, broken_promise
from kernelfarm_kinds.gemm.quantised_tiling import tiling_of
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.gemm.solution import Solution
from kernelfarm_kinds.gemm.timed_data import Fill, TimedData
from kernelfarm_kinds.gemm_kind.submission import (
    config_submission,
    has_config,
    submitted_config,
    submitted_sizes,
    submitted_type,
)
from kernelfarm_kinds.gemm_kind.wording import kernel_text, type_name, type_text
from kernelfarm_kinds.releases.tables import tuned_tables, with_general_kernels
from kernelfarm_kinds.tensile.candidates import group_spaces
from kernelfarm_kinds.tensile.export import export_logic
from kernelfarm_kinds.tensile.library_names import LibraryNames
from kernelfarm_kinds.tensile.notes import config_notes
from kernelfarm_kinds.tensile.plan import plan_config
from kernelfarm_kinds.tensile.resizing import resized_text
from kernelfarm_kinds.workloads.submission import has_workload, workload_notes, workload_spaces
from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.kernel import Kernel
from kernelfarm_shared.kind import Intensity, Kind, Outline
from kernelfarm_shared.phrases import mnk_names, mnk_text
from kernelfarm_shared.spaces import Export, Problem, SizeKey, Space, Submission, Winner


class GemmKind(Kind):
    export_formats = ("logic", "c")

    def __init__(self) -> None:
        # A name says everything about a problem type, and the scheduler asks for every kernel and size.
        self._problem_types: dict[str, ProblemType] = {}

    def submission(self, name: str, content: bytes, sizes: str | None) -> Submission:
        return config_submission(name, content, sizes)

    def runs_in(self, environment: Environment) -> bool:
        return environment.architecture.is_plain

    def spaces(self, submission: Submission, architecture: Architecture, *, sample: bool = False) -> Sequence[Space]:
        # Choosing the families for a size takes some 20 ms, and each has a kernel if the type can run at all.
        most_sizes = 1 if sample else None
        if has_workload(submission):
            return workload_spaces(submission, architecture, most_sizes)
        if not has_config(submission):
            return automatic_spaces(submitted_type(submission), submitted_sizes(submission)[:most_sizes], architecture)
        config = submitted_config(submission)
        return [each for group in config.groups if group.sizes for each in group_spaces(config, group, architecture)]

    def for_cache(self, space: Space, cache: str) -> Space:
        return space.for_warm_cache() if isinstance(space, AutomaticSpace) and cache == "warm" else space

    def confines_winners(self, submission: Submission) -> bool:
        return has_config(submission)

    def notes(self, submission: Submission, architecture: Architecture) -> Sequence[str]:
        if has_workload(submission):
            return workload_notes(submission)
        return config_notes(submitted_config(submission), architecture) if has_config(submission) else ()

    def kernel(self, problem: Problem, solution: Json, architecture: Architecture) -> Kernel:
        return generate(self._problem_type(problem), Solution.from_json(solution), architecture)

    def problem_text(self, name: str) -> str:
        return type_text(name)

    def problem_name(self, text: str) -> str | None:
        return type_name(text)

    def solution_text(self, solution: Json) -> str:
        return kernel_text(solution)

    def size_text(self, size: SizeKey) -> str:
        return mnk_text(size)

    def size_names(self, problem: Problem, size: SizeKey) -> Sequence[str]:
        return mnk_names(size)

    def operations(self, problem: Problem, size: SizeKey) -> int:
        return self._problem_type(problem).operations(*size[:4])

    def data_conditions(self, data: Json) -> Json:
        timed = TimedData.model_validate(data)
        # The workspace only limits which kernels run, and C is not read if beta is zero.
        idle = {"workspace_bytes", "c"} if timed.beta is Fill.ZERO else {"workspace_bytes"}
        stated = timed.model_dump(mode="json", exclude=idle, exclude_defaults=True)
        fills = {name: value.name.lower() for name, value in timed if name in stated and isinstance(value, Fill)}
        return stated | fills

    def broken_promise(self, problem: Problem, solution: Json, size: SizeKey, data: Json | None = None) -> str | None:
        problem_type = self._problem_type(problem)
        subject = problem_type, Solution.from_json(solution), Size.of(problem_type, size)
        return broken_by_call(*subject, TimedData.model_validate(data)) if data else broken_promise(*subject)

    def config(self, submission: Submission) -> str | None:
        text: str | None = submission.definition.get("config")
        return resized_text(text, submitted_config(submission)) if text and submitted_sizes(submission) else text

    def outline(self, submission: Submission, architecture: Architecture, most_candidates: int) -> Outline | None:
        if not has_config(submission):
            return None
        config = submitted_config(submission)
        try:
            planned, rules_applied = plan_config(config, architecture, most_candidates=most_candidates), True
        except InputError:
            planned, rules_applied = plan_config(config, architecture, rules=False), False
        return Outline(planned["groups"], list(planned["notes"]), rules_applied)

    def resources(self, problem: Problem, solution: Json, architecture: Architecture) -> Mapping[str, int]:
        parameters = Solution.from_json(solution)
        tiling = tiling_of(self._problem_type(problem), parameters, architecture)
        return {"threads": parameters.threads, "local_bytes": tiling.lds_bytes}

    def intensity(self, problem: Problem, size: SizeKey, data: Json) -> Intensity:
        """Counts each matrix as moved once, also one that a batch shares."""
        problem_type = self._problem_type(problem)
        laid_out = Size.of(problem_type, size)
        reads_c = problem_type.use_beta and TimedData.model_validate(data).beta is not Fill.ZERO
        a, b, dest, _ = (scalar.bytes for scalar in problem_type.scalars)
        weight_bytes = problem_type.weight_bits / 8 or a
        read = laid_out.a._replace(batch=as_batch(problem_type, laid_out).batch)
        matrices = (read, weight_bytes), (laid_out.b, b), (laid_out.c, dest * reads_c), (laid_out.d, dest)
        moved = sum(x.rows * x.columns * (x.batch if x.batch_stride else 1) * each for x, each in matrices)
        input_type = "X" if problem_type.xfloat32 else problem_type.data_type.letter
        return Intensity(input_type, max(self.operations(problem, size), 1) / max(moved, 1))

    def export(self, export_format: str, winners: Sequence[Winner], revoked: Collection[str] = ()) -> Export:
        if export_format not in self.export_formats:
            formats = ", ".join(self.export_formats)
            raise InputError(f"GEMM winners cannot be exported as {export_format!r}. Choose from {formats}")
        if export_format == "c":
            return _c_export(winners, revoked)
        submissions = {winner.job: winner.submission for winner in winners}.values()
        for_tensile = any(map(has_config, submissions))
        logic = export_logic(winners, _library_names, revoked, for_tensile=for_tensile, type_text=type_text)
        if not any(has_config(each) and submitted_config(each).wants_client for each in submissions):
            return logic
        client = _c_export(winners, revoked)
        return Export({**logic.files, **client.files}, [*logic.notes, *client.notes])

    def _problem_type(self, problem: Problem) -> ProblemType:
        if problem.name not in self._problem_types:
            self._problem_types[problem.name] = ProblemType.from_problem(problem)
        return self._problem_types[problem.name]


def _library_names(submission: Submission) -> LibraryNames:
    return submitted_config(submission).library_names if has_config(submission) else LibraryNames()


def _c_export(winners: Sequence[Winner], revoked: Collection[str]) -> Export:
    # It brings in NumPy and SciPy.
    from kernelfarm_kinds.gemm_kind.c_projects import c_projects

    return c_projects(with_general_kernels(tuned_tables(winners), revoked))
