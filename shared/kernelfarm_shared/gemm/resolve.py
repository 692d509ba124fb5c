"""From the parameters that a user wrote to the solution that will run."""

from collections.abc import Mapping
from functools import lru_cache
from math import gcd
from typing import Any

from kernelfarm_shared.architectures import Architecture, KernelPath
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.gemm.datatypes import Scalar
from kernelfarm_shared.gemm.matrix_tile import matrix_tile, own_instruction, plain_tile
from kernelfarm_shared.gemm.problem_type import ProblemType
from kernelfarm_shared.gemm.rules import solution_rules, type_rules
from kernelfarm_shared.gemm.solution import EdgeType, Solution, SplitAlgorithm
from kernelfarm_shared.gemm.tiling import INSTRUCTION_DEPTH_BYTES, SWIZZLE_BYTES, Tiling, power_of_two_in, round_up
from kernelfarm_shared.spaces import Rejection

TENSILE_DEFAULTS: Json = {
    "WorkGroup": (16, 16, 1),
    "ThreadTile": (4, 4),
    "MatrixInstruction": (),
    "WavefrontSize": 64,
    "DepthU": -1,
    "VectorWidth": -1,
    "GlobalReadVectorWidth": -1,
    "GlobalLoadVectorWidthA": -1,
    "GlobalLoadVectorWidthB": -1,
    "PrefetchGlobalRead": 1,
    "PrefetchLocalRead": 1,
    "EdgeType": "Branch",
    "LoopTail": True,
    "WorkGroupMapping": 8,
    "LdsPadA": -1,
    "LdsPadB": -1,
    "LocalDotLayout": 1,
    "GlobalSplitU": 1,
    "GlobalSplitUAlgorithm": "SingleBuffer",
    "PersistentKernel": 0,
    "StoreRemapVectorWidth": 0,
    "AssertFree0ElementMultiple": 1,
    "AssertFree1ElementMultiple": 1,
    "AssertSummationElementMultiple": 1,
}
_WIDEST_VECTOR = 16
_WIDEST_ACCESS_BYTES = 16


def resolve(
    problem_type: ProblemType, parameters: Mapping[str, Any], architecture: Architecture
) -> Solution | Rejection:
    """Parameters go by Tensile's names. Those that are missing take Tensile's defaults."""
    if rejection := type_rules.first_failure(problem_type, architecture):
        return rejection
    asked = {**TENSILE_DEFAULTS, **parameters}
    solution = Solution(**_on_every_path(asked), **_on_own_path(problem_type, asked, architecture))
    return solution_rules.first_failure(Tiling(problem_type, solution), architecture) or solution


def _on_every_path(asked: Json) -> Json:
    split = int(asked["GlobalSplitU"])
    algorithm = SplitAlgorithm(asked["GlobalSplitUAlgorithm"]) if split > 1 else SplitAlgorithm.SINGLE_BUFFER
    return {
        "work_group_mapping": max(abs(asked["WorkGroupMapping"]), 1),
        "global_split_u": split,
        "split_algorithm": algorithm,
        "persistent_kernel": abs(asked["PersistentKernel"]),
        "m_multiple": int(asked["AssertFree0ElementMultiple"]),
        "n_multiple": int(asked["AssertFree1ElementMultiple"]),
        "k_multiple": int(asked["AssertSummationElementMultiple"]),
    }


def _on_own_path(problem_type: ProblemType, asked: Json, architecture: Architecture) -> Json:
    work_group, thread_tile, width = tuple(asked["WorkGroup"]), tuple(asked["ThreadTile"]), asked["VectorWidth"]
    element_bytes = problem_type.data_type.bytes
    if not asked["MatrixInstruction"]:
        if width < 0:
            width = gcd(_WIDEST_ACCESS_BYTES // element_bytes, *thread_tile)
        return _vector(problem_type, asked, architecture, work_group, thread_tile, width)

    tile = matrix_tile(asked["MatrixInstruction"], work_group, thread_tile, asked["WavefrontSize"])
    if width < 0:
        width = max(4 // element_bytes, 1)
    if (own := own_instruction(tile, problem_type, architecture)) is None:
        threads, thread_tile = plain_tile(tile, asked["WavefrontSize"])
        group = (*threads, work_group[2])
        return _vector(problem_type, asked, architecture, group, thread_tile, gcd(width, *thread_tile))
    path, instruction = own
    macro_tile = tile.wave_m * tile.waves_m, tile.wave_n * tile.waves_n
    rest = (
        _mma(problem_type, asked, macro_tile, width)
        if path is KernelPath.MMA
        else _wgmma(problem_type, asked, tile.wave_m)
    )
    return {"path": path, "matrix_instruction": instruction, **rest}


def _vector(
    problem_type: ProblemType,
    asked: Json,
    architecture: Architecture,
    work_group: tuple[int, ...],
    thread_tile: tuple[int, ...],
    width: int,
) -> Json:
    macro_tile = work_group[0] * thread_tile[0], work_group[1] * thread_tile[1]
    wanted = _wanted_load_widths(asked, width)
    depth, dot = asked["DepthU"], int(asked["LocalDotLayout"])
    if depth < 0:
        threads = work_group[0] * work_group[1] * work_group[2]
        depth = _automatic_depth(depth, macro_tile, threads, wanted, work_group[2] * dot)
    steps = max(depth // (work_group[2] * dot), 1)
    # NVIDIA's compiler fails on runs of halves in unaligned rows.
    halves = problem_type.scalars.compute is Scalar.HALF and architecture.vendor == "nvidia"
    pad_unit = power_of_two_in(width) if halves else 1
    return {
        "work_group": work_group,
        "thread_tile": thread_tile,
        "vector_width": width,
        "prefetch_global_read": min(int(asked["PrefetchGlobalRead"]), 2),
        "prefetch_local_read": asked["PrefetchLocalRead"] % steps,
        "lds_pad_a": round_up(max(asked["LdsPadA"], 0), pad_unit),
        "lds_pad_b": round_up(max(asked["LdsPadB"], 0), pad_unit),
        "local_dot_layout": dot,
        **_loads(problem_type, asked, macro_tile, depth, wanted, _WIDEST_VECTOR),
    }


def _mma(problem_type: ProblemType, asked: Json, macro_tile: tuple[int, int], width: int) -> Json:
    element_bytes = problem_type.data_type.bytes
    step, widest = INSTRUCTION_DEPTH_BYTES // element_bytes, _WIDEST_ACCESS_BYTES // element_bytes
    depth = round_up(asked["DepthU"], step) if asked["DepthU"] > 0 else 2 * step
    # ldmatrix needs rows at multiples of 16 bytes, and one spare unit spreads them over all banks.
    pad_a, pad_b = (widest if asked[name] < 0 else round_up(asked[name], widest) for name in ("LdsPadA", "LdsPadB"))
    return {
        "prefetch_global_read": int(asked["PrefetchGlobalRead"]),
        "lds_pad_a": pad_a,
        "lds_pad_b": pad_b,
        **_loads(problem_type, asked, macro_tile, depth, _wanted_load_widths(asked, width), widest),
    }


def _wgmma(problem_type: ProblemType, asked: Json, wave_m: int) -> Json:
    span = SWIZZLE_BYTES // problem_type.data_type.bytes
    can_stage = problem_type.dest_type.bytes == 2 and wave_m % 64 == 0 and asked["GlobalSplitU"] == 1
    return {
        "depth_u": round_up(max(asked["DepthU"], 1), span),
        "prefetch_global_read": max(int(asked["PrefetchGlobalRead"]), 1),
        "store_remap_width": 8 if asked["StoreRemapVectorWidth"] and can_stage else 0,
    }


def _wanted_load_widths(asked: Json, vector_width: int) -> tuple[int, int]:
    both = asked["GlobalReadVectorWidth"] if asked["GlobalReadVectorWidth"] > 0 else vector_width
    a, b = asked["GlobalLoadVectorWidthA"], asked["GlobalLoadVectorWidthB"]
    return a if a > 0 else both, b if b > 0 else both


def _loads(
    problem_type: ProblemType,
    asked: Json,
    macro_tile: tuple[int, int],
    depth: int,
    wanted: tuple[int, int],
    widest: int,
) -> Json:
    """A load is as wide as asked, or the widest power of two that divides both that and the slab's row."""
    row_a = depth if problem_type.transpose_a else macro_tile[0]
    row_b = macro_tile[1] if problem_type.transpose_b else depth
    return {
        "depth_u": depth,
        "load_width_a": min(power_of_two_in(gcd(wanted[0], row_a)), widest),
        "load_width_b": min(power_of_two_in(gcd(wanted[1], row_b)), widest),
        "edge_type": EdgeType(asked["EdgeType"]),
        "loop_tail": bool(asked["LoopTail"]),
    }


@lru_cache(maxsize=4096)
def _automatic_depth(code: int, macro_tile: tuple[int, int], threads: int, wanted: tuple[int, int], unit: int) -> int:
    """Tensile's negative DepthU: the least depth at which all threads load alike.

    -1 asks no more, -2 wants one operand at its full load width, -3 both, and each step below that doubles it.
    """
    for depth in range(2, 1025, 2):
        shares = [(side * depth / threads, width) for side, width in zip(macro_tile, wanted, strict=True)]
        full = [share % width == 0 for share, width in shares]
        even = all(share.is_integer() and (share % width == 0 or width % share == 0) for share, width in shares)
        if even and depth % unit == 0 and sum(full) >= min(-code - 1, 2):
            return depth << max(-code - 3, 0)
    return round_up(16, unit)
