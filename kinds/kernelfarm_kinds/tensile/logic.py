"""Writes library logic files."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import yaml

from kernelfarm_kinds.gemm.datatypes import DataType
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.gemm.solution import Solution
from kernelfarm_kinds.releases.tables import kernel_path
from kernelfarm_kinds.tensile.comments import comments_in
from kernelfarm_kinds.tensile.document import utf8_text
from kernelfarm_kinds.tensile.library_names import LibraryNames
from kernelfarm_kinds.tensile.logic_reader import OURS, SOLUTIONS, TABLE, Logic, LogicRow, LogicSolution, Provenance
from kernelfarm_kinds.tensile.problem_types import FLOAT8_TYPES
from kernelfarm_kinds.tensile.schedules import DEFAULT_SCHEDULE, GFX_NAME, truthful_schedule
from kernelfarm_kinds.tensile.stand_ins import tensile_keys
from kernelfarm_shared.architectures import known_architecture
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.spaces import SizeKey, Winner

ANY_GPU = "fallback"
# Any architecture name but these and ANY_GPU crashes Tensile's reader.
_GFX_NAME = re.compile(rf"\b{GFX_NAME}\b")

_HEADER = """\
# Tuned by kernelfarm in the environment {environments}.
# The timings are of kernelfarm's OpenCL kernels, not of the code that Tensile generates from these solutions.
# Stand-ins: {stand_ins} of {solutions} solutions. A stand-in has a similar tile, where Tensile cannot express what ran.
# Each solution's KernelFarm key holds what ran, and the path of its source.
"""
_MIXED = "# That holds for the solutions with such a key. Tensile timed the others.\n"
_OUR_COMMENT = re.compile(
    "|".join(re.sub(r"\\{\w+\\}", ".*", re.escape(line)) for line in (_HEADER + _MIXED).splitlines())
)


class LogicFile(NamedTuple):
    name: str
    text: str
    solutions: int
    stand_ins: int


def logic_file(winners: Sequence[Winner], names: LibraryNames) -> LogicFile:
    problem_type, environment = ProblemType.from_problem(winners[0].problem), winners[0].environment
    other_times: defaultdict[str, list[Any]] = defaultdict(list)
    hashes = [winner.kernel.hash for winner in winners]
    for own, winner in zip(hashes, winners, strict=True):
        for key in winner.others_ns.keys() - {own}:
            other_times[key].append([list(size_in_row(problem_type, winner.size)), winner.others_ns[key]])
    solutions: dict[str, LogicSolution] = {}
    rows = []
    for key, winner in zip(hashes, winners, strict=True):
        solution = _solution(problem_type, winner, other_times[key])
        solution = solutions.setdefault(solution.identity, solution)
        numbers = row_size(problem_type, winner.size)
        speed = rounded_speed(problem_type.operations(*winner.size[:4]) / winner.time_ns)
        rows.append(LogicRow(numbers, speed, winner.size, solution, winner.conditions))
    schedule = truthful_schedule(names.schedule, architecture_name(environment))
    devices = () if names_another_architecture(names, environment) else names.devices
    items = [
        {"MinimumRequiredVersion": "4.33.0"},
        schedule,
        logic_architecture(names, environment),
        list(devices or [environment.device_model]),
        problem_type_keys(problem_type),
        [],
        [2, 3, 0, 1] if problem_type.batched else [2, 0, 1],
        [],
        None,
        None,
        "DeviceEfficiency",
    ]
    stem = re.sub(r"[^A-Za-z0-9_-]+", "-", schedule)[:80].strip("-") or DEFAULT_SCHEDULE
    text, stand_ins = logic_text(items, list(solutions.values()), rows), _stand_ins(solutions.values())
    return LogicFile(f"{stem}_{problem_type.name}.yaml", text, len(solutions), stand_ins)


def rewritten(logic: Logic) -> bytes:
    """Returns the content of a file that was read. One that has not changed since keeps every byte.

    In any other, the comments that are not ours stand at the top.
    """
    if logic.is_as_read:
        return logic.content
    comments = (each for each in comments_in(utf8_text(logic.file, logic.content)) if not _OUR_COMMENT.fullmatch(each))
    return ("".join(f"{each}\n" for each in comments) + logic_text(logic.items, logic.solutions, logic.rows)).encode()


def logic_text(items: Sequence[Any], solutions: Sequence[LogicSolution], rows: Sequence[LogicRow]) -> str:
    """Writes a logic file's `items` as YAML, with these solutions and rows in place of their own."""
    positions = {each: at for at, each in enumerate(solutions)}
    document = list(items)
    own_rows: defaultdict[LogicSolution, list[LogicRow]] = defaultdict(list)
    for row in rows:
        own_rows[row.solution].append(row)
    document[SOLUTIONS] = [_written(each, at, own_rows[each]) for each, at in positions.items()]
    document[TABLE] = [[row.numbers, [positions[row.solution], row.speed]] for row in rows]
    environments = sorted({each.ours.environment.name for each in solutions if each.ours})
    header = _HEADER.format(
        environments=", ".join(environments), stand_ins=_stand_ins(solutions), solutions=len(solutions)
    )
    header += _MIXED * (not all(each.ours for each in solutions))
    body: str = yaml.dump(document, Dumper=yaml.CSafeDumper, sort_keys=False, default_flow_style=None, width=120)
    return header + body if environments else body


def _written(solution: LogicSolution, position: int, rows: Sequence[LogicRow]) -> Json:
    keys: Json = solution.keys | ({"SolutionIndex": position} if "SolutionIndex" in solution.keys else {})
    if solution.ours:
        keys[OURS] = {name: value for name, value in keys[OURS].items() if name != "ColdSizes"}
        sizes: defaultdict[str, list[list[int]]] = defaultdict(list)
        for row in rows:
            if row.conditions:
                sizes[row.conditions.model_dump_json(exclude_defaults=True)].append(list(row.numbers))
        keys[OURS]["Conditions"] = [[json.loads(conditions), each] for conditions, each in sizes.items()]
    return keys


def rounded_speed(gflops: float) -> float:
    return float(f"{gflops:.6g}")


def _stand_ins(solutions: Iterable[LogicSolution]) -> int:
    return sum(each.ours.stand_in for each in solutions if each.ours)


def size_in_row(problem_type: ProblemType, size: SizeKey) -> SizeKey:
    return Size.of(problem_type, size[:8]).key


def architecture_name(environment: Environment) -> str:
    """Returns the device's gfx name, if it has one. A card that we do not know has it only in its model."""
    found = _GFX_NAME.search(f"{environment.architecture.name} {environment.device_model}")
    return found[0] if found else ANY_GPU


def logic_architecture(names: LibraryNames, environment: Environment) -> str:
    """Returns the architecture that the rows were timed on. A config may only ask for the name that claims none."""
    return ANY_GPU if names.architecture.lower() == ANY_GPU else architecture_name(environment)


def names_another_architecture(names: LibraryNames, environment: Environment) -> bool:
    known = known_architecture(names.architecture)
    asked = known.name if known else names.architecture.lower()
    return asked not in ("", ANY_GPU, environment.architecture.name, architecture_name(environment))


def kernel_stem(winner: Winner) -> str:
    """Returns the path of a winner's source and launch plan from the logic file's folder, with no suffix."""
    return kernel_path(winner.problem.name, winner.kernel.hash)


def _solution(problem_type: ProblemType, winner: Winner, other_times: list[Any]) -> LogicSolution:
    solution = Solution.from_json(winner.solution)
    keys = tensile_keys(problem_type, solution, winner.size)
    # A merge drops comments and headers. This key is the one place that travels with a solution.
    provenance = {
        "StandIn": keys.stand_in,
        "Job": winner.job,
        "Timed": "kernelfarm's OpenCL kernel, not Tensile's code",
        "Source": f"{kernel_stem(winner)}.cl",
        "KernelHash": winner.kernel.hash,
        "Parameters": solution.to_json(),
        "Environment": winner.environment.model_dump(mode="json"),
    }
    if problem_type.data_type in FLOAT8_TYPES:
        provenance["Float8Encoding"] = winner.environment.architecture.float8_encoding.upper()
    if other_times:
        provenance["OtherTimesNs"] = other_times
    described = {"SolutionIndex": 0, "ProblemType": problem_type_keys(problem_type), "KernelLanguage": "Source"}
    return LogicSolution(described | keys.parameters | {OURS: provenance}, Provenance.model_validate(provenance))


def row_size(problem_type: ProblemType, size: SizeKey) -> list[int]:
    """Returns a size's numbers as a row holds them, which is without batch strides."""
    return list(size[:8]) if problem_type.batched else [*size[:2], *size[3:8]]


def problem_type_keys(problem_type: ProblemType) -> Json:
    batch = [2] if problem_type.batched else []
    k = 2 + len(batch)
    keys: Json = {
        "OperationType": "GEMM",
        "DataType": problem_type.data_type.number,
        "DestDataType": problem_type.dest_type.number,
        "ComputeDataType": problem_type.compute_type.number,
        "HighPrecisionAccumulate": problem_type.high_precision_accumulate,
        "TransposeA": problem_type.transpose_a,
        "TransposeB": problem_type.transpose_b,
        "ComplexConjugateA": problem_type.conjugate_a,
        "ComplexConjugateB": problem_type.conjugate_b,
        "UseBeta": problem_type.use_beta,
        "Batched": problem_type.batched,
        "StridedBatched": problem_type.strided_batched,
        "IndexAssignmentsA": [k, 0, *batch] if problem_type.transpose_a else [0, k, *batch],
        "IndexAssignmentsB": [1, k, *batch] if problem_type.transpose_b else [k, 1, *batch],
        "NumIndicesC": k,
        "TotalIndices": k + 1,
        "IndicesFree": [0, 1],
        "IndicesBatch": batch,
        "IndicesSummation": [k],
    }
    if problem_type.xfloat32:
        keys["F32XdlMathOp"] = DataType.X.number
    return keys
