"""Says a winner in Tensile's terms: exactly if its `Source` generator can, and else by a stand-in."""

import itertools
import math
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.solution import EdgeType, Solution, SplitAlgorithm, by_position
from kernelfarm_kinds.tensile.parameters import PARAMETERS
from kernelfarm_kinds.tensile.source_rules import SourceSolution, is_valid_source
from kernelfarm_shared.architectures import KernelPath
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.spaces import SizeKey

_WORK_GROUPS = ((16, 16), (16, 8), (8, 16), (32, 8), (8, 32), (8, 8), (16, 4), (4, 16))
_THREAD_TILE_SIDES = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16)
_DEPTHS = (4, 8, 16, 32)


class TensileKeys(NamedTuple):
    parameters: Json
    stand_in: bool


def tensile_keys(problem_type: ProblemType, solution: Solution, size: SizeKey) -> TensileKeys:
    if exact := _exactly(problem_type, solution):
        return TensileKeys(exact | _further_promises(solution), stand_in=False)
    # Tensile passes over a solution whose loads are wider than the matrix.
    widths = tuple(width for width in (4, 2, 1) if width <= max(min(size[:2]), 1))
    stand_in = _stand_in(problem_type, solution.macro_tile, solution.depth_u, widths)
    order = {"EdgeType": EdgeType.SHIFT_POINTER.value, "WorkGroupMapping": solution.work_group_mapping}
    return TensileKeys(stand_in.to_json() | order, stand_in=True)


def _further_promises(solution: Solution) -> Json:
    promises = {name: value for name, value in solution.to_json().items() if name.startswith("Assert")}
    return {name: dict(by_position(value)) if isinstance(value, dict) else value for name, value in promises.items()}


def _exactly(problem_type: ProblemType, solution: Solution) -> Json | None:
    if _needs_assembly(solution):
        return None
    source = SourceSolution(
        solution.work_group,
        solution.thread_tile,
        solution.depth_u,
        solution.vector_width,
        solution.load_width_a,
        solution.prefetch_global_read,
        solution.prefetch_local_read,
        solution.global_split_u,
        solution.split_algorithm.value,
        solution.lds_pad_a,
        solution.lds_pad_b,
    )
    parameters = source.to_json() | {
        "EdgeType": solution.edge_type.value,
        "LoopTail": solution.loop_tail,
        "WorkGroupMapping": solution.work_group_mapping,
        "AssertFree0ElementMultiple": solution.m_multiple,
        "AssertFree1ElementMultiple": solution.n_multiple,
        "AssertSummationElementMultiple": solution.k_multiple,
    }
    values = {name: tuple(value) if isinstance(value, list) else value for name, value in parameters.items()}
    legal = all(PARAMETERS[name].accepts(value) for name, value in values.items())
    return parameters if legal and is_valid_source(problem_type, source) else None


def _needs_assembly(solution: Solution) -> bool:
    """Says whether a solution uses something that `Source` refuses or ignores, or has no known rules for."""
    return (
        solution.path is not KernelPath.VECTOR
        or solution.load_width_a != solution.load_width_b
        or solution.local_dot_layout > 1
        or solution.persistent_kernel != 0
        or solution.store_remap_width != 0
        or solution.split_algorithm is SplitAlgorithm.SINGLE_KERNEL
        or solution.store_width != 0
        or any((solution.bypass_lds, solution.async_copy, solution.warp_lanes_m, solution.repack_a, solution.repack_b))
    )


@lru_cache(maxsize=1024)
def _stand_in(problem_type: ProblemType, tile: tuple[int, int], depth: int, widths: tuple[int, ...]) -> SourceSolution:
    for candidate in _nearest_first(tile, depth, widths):
        if is_valid_source(problem_type, candidate):
            return candidate
    raise ValueError(f"Tensile has no valid solution for {problem_type.name}")


def _nearest_first(tile: tuple[int, int], depth: int, widths: tuple[int, ...]) -> Iterator[SourceSolution]:
    def distance(shape: tuple[tuple[int, int], int, int]) -> tuple[float, float]:
        (threads_m, threads_n), rows, columns = shape
        from_tile = _octaves(threads_m * rows, tile[0]) + _octaves(threads_n * columns, tile[1])
        # Among equal tiles, take the one whose threads do a usual amount of work.
        return from_tile, _octaves(rows, 4) + _octaves(columns, 4)

    shapes = sorted(itertools.product(_WORK_GROUPS, _THREAD_TILE_SIDES, _THREAD_TILE_SIDES), key=distance)
    depths = sorted(_DEPTHS, key=lambda each: _octaves(each, depth))
    for (work_group, rows, columns), depth_u, width in itertools.product(shapes, depths, widths):
        yield SourceSolution((*work_group, 1), (rows, columns), depth_u, width, width)


def _octaves(one: int, other: int) -> float:
    return abs(math.log2(one / other))
