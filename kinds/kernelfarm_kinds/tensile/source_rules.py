"""The solutions that Tensile's `Source` generator accepts. It loads others silently, and marks them invalid."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_shared.canonical import Json

_WAVEFRONT = 64
_LDS_BYTES = 64 << 10
_WIDEST_VECTOR_BYTES = 16
# Twice the default StaggerUStride.
_STAGGER_BYTES = 512
_WITHOUT_ATOMIC_ADD = ("C", "Z", "H", "HSS", "BSS")


@dataclass(frozen=True)
class SourceSolution:
    """The parameters that decide validity, with no -1 left to resolve. All others are at Tensile's defaults."""

    work_group: tuple[int, ...]
    thread_tile: tuple[int, ...]
    depth_u: int
    vector_width: int
    global_read_width: int
    prefetch_global_read: int = 1
    prefetch_local_read: int = 1
    global_split_u: int = 1
    split_algorithm: str = "SingleBuffer"
    lds_pad_a: int = 0
    lds_pad_b: int = 0

    @property
    def threads(self) -> int:
        return math.prod(self.work_group)

    @property
    def local_split_u(self) -> int:
        return self.work_group[2]

    @property
    def macro_tile(self) -> tuple[int, int]:
        return self.work_group[0] * self.thread_tile[0], self.work_group[1] * self.thread_tile[1]

    def to_json(self) -> Json:
        return {
            "WorkGroup": list(self.work_group),
            "ThreadTile": list(self.thread_tile),
            "DepthU": self.depth_u,
            "VectorWidth": self.vector_width,
            "GlobalReadVectorWidth": self.global_read_width,
            "PrefetchGlobalRead": self.prefetch_global_read,
            "PrefetchLocalRead": self.prefetch_local_read,
            "GlobalSplitU": self.global_split_u,
            "GlobalSplitUAlgorithm": self.split_algorithm,
            "LdsPadA": self.lds_pad_a,
            "LdsPadB": self.lds_pad_b,
        }


def _tile_suits_wavefronts(problem_type: ProblemType, solution: SourceSolution) -> bool:
    shape = max(solution.macro_tile) // min(solution.macro_tile)
    return solution.threads % _WAVEFRONT == 0 and max(solution.thread_tile) <= 16 and shape <= 64


def _one_slab_ahead_at_most(problem_type: ProblemType, solution: SourceSolution) -> bool:
    return solution.prefetch_global_read <= 1


def _depth_fits_the_stagger(problem_type: ProblemType, solution: SourceSolution) -> bool:
    return solution.depth_u * problem_type.data_type.bytes < _STAGGER_BYTES


def _vectors_fit(problem_type: ProblemType, solution: SourceSolution) -> bool:
    widest = max(solution.vector_width, solution.global_read_width) * problem_type.data_type.bytes
    return widest <= _WIDEST_VECTOR_BYTES and all(side % solution.vector_width == 0 for side in solution.thread_tile)


def _threads_store_whole_vectors(problem_type: ProblemType, solution: SourceSolution) -> bool:
    results = math.prod(solution.macro_tile) // solution.threads
    return results >= 1 and results % min(solution.vector_width, results) == 0


def _local_split_divides_the_tile(problem_type: ProblemType, solution: SourceSolution) -> bool:
    return solution.local_split_u == 1 or (
        solution.threads % solution.macro_tile[0] == 0
        and math.prod(solution.macro_tile) % solution.threads == 0
        and problem_type.data_type.bytes > 1
    )


def _local_prefetch_fits_the_depth(problem_type: ProblemType, solution: SourceSolution) -> bool:
    steps, rest = divmod(solution.depth_u, solution.local_split_u)
    if rest or solution.prefetch_local_read >= 2 * steps:
        return False
    ahead = solution.prefetch_local_read % steps
    return ahead <= 1 and solution.depth_u % (ahead + 1) == 0


def _threads_share_the_loads(problem_type: ProblemType, solution: SourceSolution) -> bool:
    along_k = problem_type.transpose_a, not problem_type.transpose_b
    return all(_slab_divides(solution, *operand) for operand in zip(solution.macro_tile, along_k, strict=True))


def _slab_divides(solution: SourceSolution, side: int, k_contiguous: bool) -> bool:
    elements, threads, width = side * solution.depth_u, solution.threads, solution.global_read_width
    if elements % (threads * width):
        if threads * width % elements or elements % threads:
            return False
        width = elements // threads
    if width not in (1, solution.vector_width) or (k_contiguous and width > solution.depth_u):
        return False
    contiguous, across = (solution.depth_u, side) if k_contiguous else (side, solution.depth_u)
    loads = elements // (threads * width)
    return across % (loads // math.gcd(loads, contiguous // width)) == 0


def _slabs_fit_local_memory(problem_type: ProblemType, solution: SourceSolution) -> bool:
    a, b = (
        (side + pad) * solution.depth_u * problem_type.data_type.bytes
        for side, pad in zip(solution.macro_tile, (solution.lds_pad_a, solution.lds_pad_b), strict=True)
    )
    needed = _aligned(a) + b
    if solution.prefetch_global_read:
        needed += 1 << (_aligned(a) + _aligned(b) - 1).bit_length()
    if solution.local_split_u > 1:
        partial_sums = solution.local_split_u * math.prod(solution.macro_tile)
        needed = max(needed, partial_sums * problem_type.compute_type.bytes)
    return needed <= _LDS_BYTES


def _aligned(size: int) -> int:
    return -(-size // 256) * 256


def _pads_are_equal(problem_type: ProblemType, solution: SourceSolution) -> bool:
    return solution.lds_pad_a == solution.lds_pad_b


def _wide_sums_are_declared(problem_type: ProblemType, solution: SourceSolution) -> bool:
    return problem_type.high_precision_accumulate or problem_type.compute_type.bytes <= problem_type.data_type.bytes


def _split_sums_can_be_added(problem_type: ProblemType, solution: SourceSolution) -> bool:
    atomic = solution.global_split_u > 1 and solution.split_algorithm == "SingleBuffer"
    return not (atomic and problem_type.letters in _WITHOUT_ATOMIC_ADD)


_RULES: tuple[Callable[[ProblemType, SourceSolution], bool], ...] = (
    _tile_suits_wavefronts,
    _one_slab_ahead_at_most,
    _depth_fits_the_stagger,
    _vectors_fit,
    _threads_store_whole_vectors,
    _local_split_divides_the_tile,
    _local_prefetch_fits_the_depth,
    _threads_share_the_loads,
    _slabs_fit_local_memory,
    _pads_are_equal,
    _wide_sums_are_declared,
    _split_sums_can_be_added,
)


def is_valid_source(problem_type: ProblemType, solution: SourceSolution) -> bool:
    return all(rule(problem_type, solution) for rule in _RULES)
