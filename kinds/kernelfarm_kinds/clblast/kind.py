"""CLBlast, as the scheduler and the store see it."""

from collections.abc import Collection, Sequence

from kernelfarm_kinds.clblast.export import EXPORTERS
from kernelfarm_kinds.clblast.families import FAMILIES, WHOLE_GEMM, size_names, size_text
from kernelfarm_kinds.clblast.precisions import PRECISIONS
from kernelfarm_kinds.clblast.space import ClblastSpace
from kernelfarm_kinds.clblast.subject import Subject, idle_families
from kernelfarm_kinds.clblast.submission import json_submission, submitted
from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.kernel import ClblastCall, Kernel, LaunchPlan
from kernelfarm_shared.kind import Kind
from kernelfarm_shared.spaces import Export, Problem, SizeKey, Space, Submission, Winner

_MOVING_BYTES = frozenset(
    Subject(family, precision).name
    for family in FAMILIES.values()
    for precision in PRECISIONS.values()
    if family.moves_bytes
)


class ClblastKind(Kind):
    export_formats = tuple(EXPORTERS)
    exports_timings = True
    wanted_device = "a device whose worker has CLBlast (Debian and Ubuntu: 'apt install libclblast1')"

    def submission(self, name: str, content: bytes, sizes: str | None) -> Submission:
        return json_submission(content, sizes)

    def runs_in(self, environment: Environment) -> bool:
        return environment.architecture.clblast is not None

    def spaces(self, submission: Submission, architecture: Architecture, *, sample: bool = False) -> Sequence[Space]:
        return [
            ClblastSpace(subject, variation, subject.sizes_that_reach_it(sizes, architecture), architecture)
            for subject, sizes in submitted(submission)
            for variation in subject.family.variations
        ]

    def confines_winners(self, submission: Submission) -> bool:
        return False

    def notes(self, submission: Submission, architecture: Architecture) -> Sequence[str]:
        """Says which tuned families a product never reaches.

        If the threshold is tuned too, the export says it instead.
        """
        notes: list[str] = []
        asked = submitted(submission)
        for precision, sizes in (
            (subject.precision, sizes) for subject, sizes in asked if subject.family is WHOLE_GEMM
        ):
            families = [subject.family.id for subject, _ in asked if subject.precision == precision]
            threshold = Subject.of("gemm_routine", precision.bits).built_in(architecture)
            if threshold and "gemm_routine" not in families:
                notes += idle_families(families, precision, sizes, threshold, "built-in")
        return notes

    def kernel(self, problem: Problem, solution: Json, architecture: Architecture) -> Kernel:
        family, precision = Subject.from_problem(problem)
        call = ClblastCall(
            library=architecture.clblast.digest if architecture.clblast else "",
            family=family.id,
            precision=precision.bits,
            parameters={name: solution[name] for name in family.names},
        )
        return Kernel(source="", plan=LaunchPlan(launches=()), call=call)

    def size_text(self, size: SizeKey) -> str:
        return size_text(size)

    def size_names(self, problem: Problem, size: SizeKey) -> Sequence[str]:
        return size_names(size)

    def operations(self, problem: Problem, size: SizeKey) -> int:
        return Subject.from_problem(problem).work(size)

    def speed_unit(self, name: str) -> str:
        return "GB/s" if name in _MOVING_BYTES else "GFLOPS"

    def export(self, export_format: str, winners: Sequence[Winner], revoked: Collection[str] = ()) -> Export:
        return EXPORTERS[export_format](winners)
