"""Winners with real kernels and made-up times."""

from kernelfarm_kinds.gemm.generator import generate
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.resolve import resolve
from kernelfarm_kinds.gemm_kind.submission import type_submission
from kernelfarm_kinds.releases.archive import Release, pack
from kernelfarm_kinds.releases.tables import tuned_tables, with_general_kernels
from kernelfarm_shared.architectures import GENERIC
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.spaces import Timing, Winner

QUICK_TO_BUILD = {"WorkGroup": (8, 8, 1), "ThreadTile": (1, 1), "PrefetchGlobalRead": 0, "DepthU": 4}


def environment(architecture=GENERIC, model="Card", compute_units=8):
    facts = {"device_type": "gpu", "os": "", "driver": "", "compiler": ""}
    return Environment(device_model=model, compute_units=compute_units, architecture=architecture, **facts)


def winner(size=(64, 64, 1, 64), time_ns=1000, letters="S", trans="NN", where=None, job=1, **parameters):
    problem_type, where = ProblemType.from_letters(letters, trans), where or environment()
    solution = resolve(problem_type, QUICK_TO_BUILD | parameters, where.architecture)
    return Winner(
        job=job,
        submission=type_submission(letters, trans, "1x1x1"),
        problem=problem_type.to_problem(),
        size=size,
        environment=where,
        solution=solution.to_json(),
        kernel=generate(problem_type, solution, where.architecture),
        time_ns=time_ns,
        conditions=Timing().conditions(where.name, {}),
    )


def under(won, **conditions):
    """The same winner, timed under other conditions."""
    return won.model_copy(update={"conditions": won.conditions.model_copy(update=conditions)})


def winners_among(candidates, sizes, time_of, **options):
    """Each candidate is timed on each size."""
    found = []
    for size in sizes:
        timed = [(time_of(each, size), winner(size, time_of(each, size), **options, **each)) for each in candidates]
        others = {each.kernel.hash: time for time, each in timed}
        found.append(min(timed, key=lambda pair: pair[0])[1].model_copy(update={"others_ns": others}))
    return found


def tables(*winners):
    return with_general_kernels(tuned_tables(winners))


def release_file(folder, *winners):
    path = folder / "release.zip"
    path.write_bytes(pack(Release(number=1, tables=tables(*winners))))
    return path
