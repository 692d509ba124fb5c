"""Writes one library logic file: the winners of one problem type in one environment."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import yaml

from kernelfarm_shared.canonical import Json, canonical_json
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.gemm.datatypes import DataType
from kernelfarm_shared.gemm.problem_type import ProblemType
from kernelfarm_shared.gemm.solution import Solution
from kernelfarm_shared.spaces import SizeKey, Winner
from kernelfarm_shared.tensile.library_names import LibraryNames
from kernelfarm_shared.tensile.problem_types import FLOAT8_TYPES
from kernelfarm_shared.tensile.stand_ins import tensile_keys

ANY_GPU = "fallback"
# Any other architecture name crashes Tensile's reader.
_LOADABLE_ARCHITECTURE = re.compile(rf"gfx[0-9]{{2,3}}[0-9a-f]|{ANY_GPU}")
# A library build takes every file with this in its name.
_DEFAULT_SCHEDULE = "hip"

_HEADER = """\
# Tuned by kernelfarm in the environment {environment}.
# The timings are of kernelfarm's OpenCL kernels, not of the code that Tensile generates from these solutions.
# Stand-ins: {stand_ins} of {solutions} solutions. A stand-in has a similar tile, where Tensile cannot express what ran.
# Each solution's KernelFarm key holds what ran, and the path of its source.
"""


class LogicFile(NamedTuple):
    name: str
    text: str
    solutions: int
    stand_ins: int


def logic_file(winners: Sequence[Winner], names: LibraryNames) -> LogicFile:
    problem_type, environment = ProblemType.from_problem(winners[0].problem), winners[0].environment
    solutions: list[Json] = []
    positions: dict[str, int] = {}
    table = []
    for winner in winners:
        solution = _solution(problem_type, winner)
        position = positions.setdefault(canonical_json(solution), len(solutions))
        if position == len(solutions):
            solutions.append({"SolutionIndex": position, **solution})
        table.append([_row_size(problem_type, winner.size), [position, float(f"{winner.gflops:.6g}")]])
    schedule = names.schedule or _DEFAULT_SCHEDULE
    document = [
        {"MinimumRequiredVersion": "4.33.0"},
        schedule,
        logic_architecture(names, environment),
        list(names.devices or [environment.device_model]),
        _problem_type(problem_type),
        solutions,
        [2, 3, 0, 1] if problem_type.batched else [2, 0, 1],
        table,
        None,
        None,
        "DeviceEfficiency",
    ]
    stand_ins = sum(solution["KernelFarm"]["StandIn"] for solution in solutions)
    header = _HEADER.format(environment=environment.name, stand_ins=stand_ins, solutions=len(solutions))
    body = yaml.dump(document, Dumper=yaml.CSafeDumper, sort_keys=False, default_flow_style=None, width=120)
    file_stem = re.sub(r"[^A-Za-z0-9_-]+", "-", schedule)[:80].strip("-") or _DEFAULT_SCHEDULE
    return LogicFile(f"{file_stem}_{problem_type.name}.yaml", header + body, len(solutions), stand_ins)


def logic_architecture(names: LibraryNames, environment: Environment) -> str:
    wanted = (names.architecture or environment.architecture.name).lower()
    return wanted if _LOADABLE_ARCHITECTURE.fullmatch(wanted) else ANY_GPU


def kernel_stem(winner: Winner) -> str:
    """Where its source and launch plan lie, from the logic file's folder."""
    return f"kernels/{winner.problem.name}_{winner.kernel.hash[:12]}"


def _solution(problem_type: ProblemType, winner: Winner) -> Json:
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
    described = {"ProblemType": _problem_type(problem_type), "KernelLanguage": "Source"}
    return described | keys.parameters | {"KernelFarm": provenance}


def _row_size(problem_type: ProblemType, size: SizeKey) -> list[int]:
    """A row has no place for batch strides."""
    return list(size[:8]) if problem_type.batched else [*size[:2], *size[3:8]]


def _problem_type(problem_type: ProblemType) -> Json:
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
