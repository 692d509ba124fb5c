"""CLBlast, as the scheduler and the store see it."""

from collections.abc import Sequence

from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.clblast.export import EXPORTERS
from kernelfarm_shared.clblast.space import ClblastSpace
from kernelfarm_shared.clblast.subject import Subject
from kernelfarm_shared.clblast.submission import submitted
from kernelfarm_shared.kernel import Kernel, LaunchPlan, LibraryCall
from kernelfarm_shared.spaces import Export, Problem, SizeKey, Space, Submission, Winner


class ClblastKind:
    export_formats = tuple(EXPORTERS)
    exports_timings = True
    wanted_device = "a device whose worker has CLBlast (Debian and Ubuntu: 'apt install libclblast1')"

    def spaces(self, submission: Submission, architecture: Architecture) -> Sequence[Space]:
        return [
            ClblastSpace(subject, variation, sizes, architecture)
            for subject, sizes in submitted(submission)
            for variation in subject.family.variations
        ]

    def notes(self, submission: Submission, architecture: Architecture) -> Sequence[str]:
        notes = []
        for (family, precision), sizes in submitted(submission):
            threshold = Subject.of("gemm_routine", precision.bits).built_in(architecture)
            if threshold and family.id in ("xgemm", "xgemm_direct") and family.id in submission.definition["sizes"]:
                side = threshold["XGEMM_MIN_INDIRECT_SIZE"]
                notes += [
                    f"{family.camel}{precision.name} plays no part in a call of {m}x{n}x{k}: with its built-in "
                    f"threshold, CLBlast takes XgemmDirect below {side} cubed, and Xgemm from there on. "
                    "Tuning gemm_routine moves that threshold"
                    for m, n, _, k in sizes
                    if (m * n * k < side**3) == (family.id == "xgemm")
                ]
        return notes

    def kernel(self, problem: Problem, solution: Json, architecture: Architecture) -> Kernel:
        family, precision = Subject.from_problem(problem)
        call = LibraryCall(
            library=architecture.clblast.digest if architecture.clblast else "",
            family=family.id,
            precision=precision.bits,
            parameters={name: solution[name] for name in family.names},
        )
        return Kernel(source="", plan=LaunchPlan(launches=()), call=call)

    def operations(self, problem: Problem, size: SizeKey) -> int:
        return Subject.from_problem(problem).work(size)

    def broken_promise(self, problem: Problem, solution: Json, size: SizeKey) -> str | None:
        return Subject.from_problem(problem).bypassed_at(solution, size)

    def export(self, export_format: str, winners: Sequence[Winner]) -> Export:
        return EXPORTERS[export_format](winners)
