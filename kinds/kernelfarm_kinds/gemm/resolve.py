"""From the parameters that a user wrote to the solution that will run."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from math import gcd
from typing import Any, NamedTuple

from kernelfarm_kinds.gemm import matrix_tile as tiles
from kernelfarm_kinds.gemm.datatypes import Scalar
from kernelfarm_kinds.gemm.matrix_tile import MatrixTile, OwnInstruction
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.quantised_tiling import quantised_parameters, tiling_of
from kernelfarm_kinds.gemm.rules import solution_rules, type_rules
from kernelfarm_kinds.gemm.solution import (
    PROMISES_BY_POSITION,
    Cluster,
    EdgeType,
    Solution,
    SplitAlgorithm,
    by_position,
)
from kernelfarm_kinds.gemm.tiling import (
    WARPGROUP_SIDE,
    WIDEST_ACCESS_BYTES,
    ceil_div,
    k_contiguous,
    natural_run,
    power_of_two_in,
    round_up,
)
from kernelfarm_shared.architectures import Architecture, KernelPath
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.spaces import Rejection

DEFAULTS: Json = {
    "WorkGroup": (16, 16, 1),
    "ThreadTile": (4, 4),
    "MatrixInstruction": (),
    "WavefrontSize": 64,
    "PrefetchGlobalRead": 1,
    "PrefetchLocalRead": 1,
    "EdgeType": "Branch",
    "LoopTail": True,
    "WorkGroupMapping": 8,
    "LocalDotLayout": 1,
    "GlobalSplitU": 1,
    "GlobalSplitUAlgorithm": "SingleBuffer",
    **dict.fromkeys(("DepthU", "VectorWidth", "StoreVectorWidth", "LdsPadA", "LdsPadB"), -1),
    **dict.fromkeys(("GlobalReadVectorWidth", "GlobalLoadVectorWidthA", "GlobalLoadVectorWidthB"), -1),
    **dict.fromkeys(("AssertFree0ElementMultiple", "AssertFree1ElementMultiple", "AssertSummationElementMultiple"), 1),
    **dict.fromkeys(("PersistentKernel", "StoreRemapVectorWidth", "StreamK", "NonTemporalA", "NonTemporalB"), 0),
    "ScaleSums": False,
    "VectorTypeHint": False,
    "TransposeTile": False,
    "PingPong": False,
    "TrimEdges": False,
    "ClusterShape": (1, 1, 1),
    **dict.fromkeys(("AssertAlphaValue", "AssertBetaValue", "AssertCEqualsD"), 0),
    **dict.fromkeys(("BypassLds", "AsyncCopy", "LateCopy", "WarpLanesM", "WarpgroupColumns", "RepackA", "RepackB"), 0),
}
_WIDEST_VECTOR = 16
# A grouped product's tiles are found on the device, and end with their expert. These parameters cannot follow that.
_GROUPED: Json = {
    "StreamK": 0,
    "GlobalSplitUAlgorithm": SplitAlgorithm.SINGLE_KERNEL,
    "StoreRemapVectorWidth": 0,
    "WorkGroupMapping": 1,
    "EdgeType": EdgeType.SHIFT_POINTER,
    "RepackA": False,
    "RepackB": False,
    "TransposeTile": False,
    "PingPong": False,
    "TrimEdges": False,
    "ClusterShape": (1, 1, 1),
}


class _Wish(NamedTuple):
    """The parameters that a user asked for, with the defaults filled in, and what they are for."""

    problem_type: ProblemType
    architecture: Architecture
    asked: Json

    def k_contiguous(self, *, matrix: bool, bypass_lds: bool = False) -> tuple[bool, bool]:
        repacked = bool(self.asked["RepackA"]), bool(self.asked["RepackB"])
        return k_contiguous(self.problem_type, repacked, matrix=matrix, bypass_lds=bypass_lds)

    @property
    def widest(self) -> int:
        """The number of input elements in the widest load."""
        return WIDEST_ACCESS_BYTES // self.problem_type.data_type.bytes

    def load_widths(self, vector_width: int) -> tuple[int, int]:
        both = self.asked["GlobalReadVectorWidth"] if self.asked["GlobalReadVectorWidth"] > 0 else vector_width
        a, b = self.asked["GlobalLoadVectorWidthA"], self.asked["GlobalLoadVectorWidthB"]
        return a if a > 0 else both, b if b > 0 else both


def resolve(
    problem_type: ProblemType, parameters: Mapping[str, Any], architecture: Architecture
) -> Solution | Rejection:
    """Returns the solution that runs, or why none can. Parameters have Tensile's names and defaults."""
    if rejection := type_rules.first_failure(problem_type, architecture):
        return rejection
    wish = _Wish(problem_type, architecture, {**DEFAULTS, **parameters, **(_GROUPED if problem_type.grouped else {})})
    own = quantised_parameters(problem_type, wish.asked) if problem_type.is_quantised else _on_own_path(wish)
    solution = Solution(**_on_every_path(wish) | _promises(wish.asked) | own)
    solution = _remapped(wish, solution)
    if (store_width := wish.asked["StoreVectorWidth"]) > 0 and solution.local_split == 1:
        store_width = power_of_two_in(store_width)
        if store_width < natural_run(problem_type, solution, architecture) and not solution.store_remap_width:
            solution = replace(solution, store_width=int(store_width))
    if solution.trim_edges or solution.cluster.k > 1:
        solution = with_stages_that_fit(problem_type, solution, architecture)
    return solution_rules.first_failure(tiling_of(problem_type, solution, architecture), architecture) or solution


def with_stages_that_fit(problem_type: ProblemType, solution: Solution, architecture: Architecture) -> Solution:
    """Gives up as many of a wgmma kernel's stages as its other uses of local memory need, but keeps two."""
    tiling = tiling_of(problem_type, solution, architecture)
    excess = ceil_div(tiling.lds_bytes - architecture.local_memory_bytes, tiling.stage_bytes)
    return (
        replace(solution, prefetch_global_read=max(solution.prefetch_global_read - excess, 1))
        if excess > 0
        else solution
    )


def _remapped(wish: _Wish, solution: Solution) -> Solution:
    """Resolves StoreRemapVectorWidth for the paths whose threads use local memory, if the tile fits there."""
    problem_type, architecture, asked = wish
    width, widest = asked["StoreRemapVectorWidth"], min(WIDEST_ACCESS_BYTES // problem_type.dest_type.bytes, 8)
    if not width or architecture.vendor != "nvidia" or problem_type.is_quantised or problem_type.scalars.a.is_complex:
        return solution
    if solution.path is KernelPath.WGMMA or solution.bypass_lds or solution.local_split > 1:
        return solution
    remapped = replace(solution, store_remap_width=gcd(max(width, 0), widest, solution.macro_tile[0]))
    tiling = tiling_of(problem_type, remapped, architecture)
    return solution if tiling.adds_parts_later or tiling.lds_bytes > architecture.local_memory_bytes else remapped


def _on_every_path(wish: _Wish) -> Json:
    asked = wish.asked
    # To add their parts within one launch, groups need a device-wide fence, which plain OpenCL C lacks.
    can_merge = wish.architecture.vendor != "generic"
    stream_k = int(asked["StreamK"]) * can_merge
    split = 1 if stream_k or (wish.problem_type.grouped and not can_merge) else int(asked["GlobalSplitU"])
    algorithm = SplitAlgorithm(asked["GlobalSplitUAlgorithm"]) if split > 1 else SplitAlgorithm.SINGLE_BUFFER
    if algorithm is SplitAlgorithm.SINGLE_KERNEL and not can_merge:
        algorithm = SplitAlgorithm.MULTIPLE_BUFFER
    return {
        "work_group_mapping": max(abs(asked["WorkGroupMapping"]), 1),
        "global_split_u": split,
        "split_algorithm": algorithm,
        "stream_k": stream_k,
        "persistent_kernel": max(abs(asked["PersistentKernel"]), min(stream_k, 1)),
        "repack_a": bool(asked["RepackA"]),
        "repack_b": bool(asked["RepackB"]),
    }


def _promises(asked: Json) -> Json:
    return {
        "m_multiple": int(asked["AssertFree0ElementMultiple"]),
        "n_multiple": int(asked["AssertFree1ElementMultiple"]),
        "k_multiple": int(asked["AssertSummationElementMultiple"]),
        "alpha_value": int(asked["AssertAlphaValue"]),
        "beta_value": int(asked["AssertBetaValue"]),
        "c_equals_d": bool(asked["AssertCEqualsD"]),
        **{attribute: by_position(asked[name]) for name, attribute in PROMISES_BY_POSITION.items() if name in asked},
    }


def _on_own_path(wish: _Wish) -> Json:
    problem_type, architecture, asked = wish
    work_group, thread_tile, width = tuple(asked["WorkGroup"]), tuple(asked["ThreadTile"]), asked["VectorWidth"]
    if not asked["MatrixInstruction"]:
        if asked["BypassLds"]:
            return _direct(wish, work_group, thread_tile, width if width > 0 else wish.widest)
        return _vector(wish, work_group, thread_tile, width if width > 0 else gcd(wish.widest, *thread_tile))

    tile = tiles.matrix_tile(asked["MatrixInstruction"], work_group, thread_tile, asked["WavefrontSize"])
    if width < 0:
        width = max(4 // problem_type.data_type.bytes, 1)
    a_along_k, b_along_k = wish.k_contiguous(matrix=True)
    along_k = (b_along_k, a_along_k) if asked["TransposeTile"] else (a_along_k, b_along_k)
    if own := tiles.warpgroup_instruction(tile, problem_type, architecture, along_k, trims=_trims(asked)):
        return _warpgroups(wish, tile, own)
    if own := tiles.wave_instruction(tile, problem_type, architecture, work_group[2]):
        return _waves(wish, tile, own, width)
    threads, thread_tile = tiles.plain_tile(tile, asked["WavefrontSize"])
    return _vector(wish, (*threads, work_group[2]), thread_tile, gcd(width, *thread_tile))


def _vector(wish: _Wish, work_group: tuple[int, ...], thread_tile: tuple[int, ...], width: int) -> Json:
    problem_type, architecture, asked = wish
    scalars, nvidia = problem_type.scalars, architecture.vendor == "nvidia"
    macro_tile = work_group[0] * thread_tile[0], work_group[1] * thread_tile[1]
    wanted, along_k = wish.load_widths(width), wish.k_contiguous(matrix=False)
    depth, dot = asked["DepthU"], 1 if scalars.a.is_complex else min(int(asked["LocalDotLayout"]), 8)
    if depth < 0:
        threads = work_group[0] * work_group[1] * work_group[2]
        depth = _automatic_depth(depth, macro_tile, threads, wanted, work_group[2] * dot)
    steps = max(depth // (work_group[2] * dot), 1)
    # NVIDIA's compiler fails on runs of halves in unaligned rows.
    pad_unit = power_of_two_in(width) if scalars.compute is Scalar.HALF and nvidia else 1
    widest = 1 if scalars.a.bytes == WIDEST_ACCESS_BYTES else _WIDEST_VECTOR
    if async_copy := bool(asked["AsyncCopy"] and nvidia and scalars.a.bytes >= 4 and dot == 1):
        # cp.async cannot transpose a vector, and needs aligned rows.
        wanted = 1 if along_k[0] else wanted[0], 1 if along_k[1] else wanted[1]
        pad_unit = widest = wish.widest
    lanes_m = int(asked["WarpLanesM"])
    tiles_warps = 0 < lanes_m < work_group[0] and not (work_group[0] % lanes_m or work_group[1] % (32 // lanes_m))
    return {
        "work_group": work_group,
        "thread_tile": thread_tile,
        "vector_width": width,
        "prefetch_global_read": min(int(asked["PrefetchGlobalRead"]), 7 if async_copy else 2),
        "prefetch_local_read": asked["PrefetchLocalRead"] % steps,
        "lds_pad_a": round_up(max(asked["LdsPadA"], 0), pad_unit),
        "lds_pad_b": round_up(max(asked["LdsPadB"], 0), pad_unit),
        "local_dot_layout": dot,
        "async_copy": async_copy,
        "warp_lanes_m": lanes_m * tiles_warps,
        **_loads(asked, along_k, macro_tile, depth, wanted, widest),
    }


def _direct(wish: _Wish, work_group: tuple[int, ...], thread_tile: tuple[int, ...], width: int) -> Json:
    """Resolves BypassLds. A thread's vector loads stay within its own runs along M or N, or its own values of K."""
    asked = wish.asked
    dot, runs = int(asked["LocalDotLayout"]), (gcd(width, thread_tile[0]), gcd(width, thread_tile[1]))
    widest = _WIDEST_VECTOR if wish.architecture.cpu and not wish.problem_type.scalars.a.is_complex else wish.widest
    along_k = wish.k_contiguous(matrix=False, bypass_lds=True)
    return {
        "bypass_lds": True,
        "vector_type_hint": bool(asked["VectorTypeHint"] and wish.architecture.cpu and runs[0] > 1),
        "work_group": work_group,
        "thread_tile": thread_tile,
        "vector_width": max(runs) if max(runs) % min(runs) == 0 else width,
        "local_dot_layout": dot,
        "prefetch_global_read": min(int(asked["PrefetchGlobalRead"]), 1),
        **_loads(asked, along_k, runs, dot, wish.load_widths(width), widest),
        "depth_u": round_up(max(asked["DepthU"], 1), work_group[2] * dot),
        **_non_temporal(wish),
    }


def _waves(wish: _Wish, tile: MatrixTile, own: OwnInstruction, width: int) -> Json:
    asked, along_k, mma = wish.asked, wish.k_contiguous(matrix=True), own.path is KernelPath.MMA
    macro_tile = tile.wave_m * tile.waves_m, tile.wave_n * tile.waves_n
    depth = round_up(asked["DepthU"], own.depth_unit) if asked["DepthU"] > 0 else 2 * own.depth_unit
    # Rows begin at multiples of 16 bytes. These spare elements spread a warp's reads over all banks.
    # mma needs none, as it swizzles its rows, unless it has to transpose bytes.
    best = [0 if mma and (each or wish.problem_type.data_type.bytes > 1) else wish.widest for each in along_k]
    pad_a, pad_b = (
        default if asked[name] < 0 else round_up(asked[name], wish.widest)
        for name, default in zip(("LdsPadA", "LdsPadB"), best, strict=True)
    )
    local_split = asked["WorkGroup"][2]
    ahead = asked["PrefetchLocalRead"] % max(depth // (own.numbers[2] * local_split), 1)
    return {
        "path": own.path,
        "matrix_instruction": own.numbers,
        "work_group": (32 * own.numbers[7], own.numbers[8], local_split) if local_split > 1 else (),
        # Without asynchronous copies, a third stage gains nothing.
        "prefetch_global_read": min(int(asked["PrefetchGlobalRead"]), 7 if mma else 1),
        # With one slab ahead, no copy would be in flight during the multiplication.
        "late_copy": bool(asked["LateCopy"] and mma and asked["PrefetchGlobalRead"] > 1),
        "prefetch_local_read": ahead,
        "lds_pad_a": pad_a,
        "lds_pad_b": pad_b,
        **_loads(asked, along_k, macro_tile, depth, wish.load_widths(width), wish.widest),
    }


def _warpgroups(wish: _Wish, tile: MatrixTile, own: OwnInstruction) -> Json:
    problem_type, _, asked = wish
    cluster, trims, transposed = _cluster(asked), _trims(asked), bool(asked["TransposeTile"])
    can_narrow = tile.wave_n * tile.waves_n == WARPGROUP_SIDE and (trims or wish.k_contiguous(matrix=True)[1])
    columns = int(asked["WarpgroupColumns"]) if can_narrow and not transposed else 0
    stores_parts = asked["GlobalSplitU"] > 1 and asked["GlobalSplitUAlgorithm"] != SplitAlgorithm.SINGLE_KERNEL
    fills_boxes = tile.wave_m >= 16 if transposed else trims or tile.wave_m % 64 == 0
    has_boxes = problem_type.dest_type.bytes == 2 and fills_boxes and not (stores_parts or columns)
    # Only pairs are sure to fill every compute unit. A cluster that adds up its parts does so once.
    one_tile_each: Json = {"persistent_kernel": 0} if cluster.size > 2 or cluster.k > 1 else {}
    return one_tile_each | {
        "path": own.path,
        "matrix_instruction": own.numbers,
        "depth_u": round_up(max(asked["DepthU"], 1), own.depth_unit),
        "prefetch_global_read": max(int(asked["PrefetchGlobalRead"]), 1),
        "store_remap_width": 8 if asked["StoreRemapVectorWidth"] and has_boxes else 0,
        "warpgroup_columns": columns,
        "trim_edges": trims,
        "transpose_tile": transposed,
        "ping_pong": bool(asked["PingPong"]),
        "cluster_shape": tuple(cluster) if cluster.size > 1 else (),
        **_non_temporal(wish),
    }


def _trims(asked: Json) -> bool:
    return bool(asked["TrimEdges"] or asked["TransposeTile"]) or _cluster(asked).size > 1


def _cluster(asked: Json) -> Cluster:
    m, n, k = map(int, asked["ClusterShape"])
    in_one_launch = asked["GlobalSplitUAlgorithm"] == SplitAlgorithm.SINGLE_KERNEL
    return Cluster() if asked["StreamK"] else Cluster(m, n, gcd(k, asked["GlobalSplitU"]) if in_one_launch else 1)


def _non_temporal(wish: _Wish) -> Json:
    nvidia = wish.architecture.vendor == "nvidia"
    return {f"non_temporal_{name}": int(nvidia and wish.asked[f"NonTemporal{name.upper()}"] > 0) for name in "ab"}


def _loads(
    asked: Json, along_k: tuple[bool, bool], sides: tuple[int, int], depth: int, wanted: tuple[int, int], widest: int
) -> Json:
    """Resolves the loads. Each has the widest power of two that divides the width asked for and the slab's row."""
    return {
        "depth_u": depth,
        "load_width_a": min(power_of_two_in(gcd(wanted[0], depth if along_k[0] else sides[0])), widest),
        "load_width_b": min(power_of_two_in(gcd(wanted[1], depth if along_k[1] else sides[1])), widest),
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
