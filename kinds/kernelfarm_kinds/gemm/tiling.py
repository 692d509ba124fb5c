"""How a solution cuts a product into slabs, and where they lie in local memory. Rules and generator both use it."""

from dataclasses import dataclass
from functools import cached_property
from math import gcd

from kernelfarm_kinds.gemm.datatypes import Scalar
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.solution import Solution, SplitAlgorithm
from kernelfarm_shared.architectures import Architecture, KernelPath

WIDEST_ACCESS_BYTES = 16
# Every wgmma instruction consumes this much of K.
INSTRUCTION_DEPTH_BYTES = 32
# wgmma's fixed side. It lies along N, so that a thread's accumulators are neighbours in column-major D.
WARPGROUP_SIDE = 64
# TMA moves boxes whose rows are one swizzle span long. The pattern repeats every 8 rows.
SWIZZLE_BYTES = 128
SWIZZLE_PERIOD_BYTES = 8 * SWIZZLE_BYTES
# To store with TMA, a warp fills boxes of 16 columns in local memory. With two, it fills one while TMA reads the other.
STORE_BOX_BYTES = 16 * SWIZZLE_BYTES
# The registers of each thread after a loan. One lender and two borrowers share 3 x 168.
LENDER_REGISTERS, BORROWER_REGISTERS = 24, 240
# A group of the repacking kernel is 32 by 8 threads.
REPACK_LANES, REPACK_WARPS = 32, 8
# A slab is aligned for the widest vector, double16.
_SLAB_ALIGNMENT = 128


def ceil_div(amount: int, unit: int) -> int:
    return -(-amount // unit)


def round_up(amount: int, unit: int) -> int:
    return ceil_div(amount, unit) * unit


def power_of_two_in(number: int) -> int:
    """Returns the largest power of two that divides the number."""
    return number & -number


def k_contiguous(
    problem_type: ProblemType, repacked: tuple[bool, bool], *, matrix: bool, bypass_lds: bool = False
) -> tuple[bool, bool]:
    """Returns whether the main loop finds A and B contiguous along K. Repacking may transpose them for its path."""
    a, b = problem_type.transpose_a, not problem_type.transpose_b
    if not matrix:
        return a and not repacked[0], b and (bypass_lds or not repacked[1])
    either_way = problem_type.data_type.bytes in (2, 8)
    return (a, b) if either_way else (a or repacked[0], b or repacked[1])


def natural_run(problem_type: ProblemType, solution: Solution, architecture: Architecture) -> int:
    """Returns how many of a thread's accumulators are neighbours along M, and can be stored as one vector."""
    scalars = problem_type.scalars
    if solution.path is KernelPath.VECTOR:
        run = power_of_two_in(gcd(solution.vector_width, solution.thread_tile[0]))
        return 1 if scalars.a.is_complex else run if solution.bypass_lds else min(run, 16 // solution.local_dot_layout)
    if architecture.vendor == "nvidia":
        return 1 if solution.transpose_tile else 2
    return 1 if scalars.a is Scalar.DOUBLE or architecture.family == "gfx11" else 4


@dataclass(slots=True)
class Input:
    """A or B, as a kernel tiles it. A slab of it is `side` (along M or N) by `depth` (along K)."""

    name: str
    scalar: Scalar
    side: int
    depth: int
    k_contiguous: bool
    load_width: int
    pad: int
    # Matrix instructions read a slab either way round, so it stays as it came. FMAs need the side contiguous.
    k_contiguous_in_lds: bool
    repacked: bool
    k_contiguous_for_caller: bool
    # The groups of a cluster that read the same slabs of it.
    sharers: int
    # TMA's boxes are this many elements wide. It is 1 on other paths.
    span: int

    @property
    def side_name(self) -> str:
        return "M" if self.name == "a" else "N"

    @property
    def lds_pitch(self) -> int:
        return round_up(self.depth if self.k_contiguous_in_lds else self.side, self.span) + self.pad

    @property
    def slab_bytes(self) -> int:
        rows = self.side if self.k_contiguous_in_lds else self.depth
        return round_up(rows * self.lds_pitch * self.scalar.bytes, _SLAB_ALIGNMENT)

    @property
    def box_span(self) -> int:
        """The elements in a row of a box that TMA fetches. Rows lie a whole span apart in local memory regardless."""
        return self.span if self.k_contiguous else min(self.span, self.side)

    @property
    def box_rows(self) -> int:
        """The rows of a box that TMA fetches. Groups that share the slab each fetch a slice of its rows for all."""
        return (self.side if self.k_contiguous else self.depth) // self.sharers

    @property
    def load_bytes(self) -> int:
        return self.load_width * self.scalar.bytes

    @property
    def loads_per_row(self) -> int:
        return (self.depth if self.k_contiguous else self.side) // self.load_width

    @property
    def loads_per_slab(self) -> int:
        return self.side * self.depth // self.load_width

    @property
    def turned(self) -> bool:
        return self.k_contiguous != self.k_contiguous_for_caller

    @property
    def repack_block(self) -> tuple[int, int]:
        """The block that one group repacks: the elements along a packed line, and the number of lines."""
        vector = WIDEST_ACCESS_BYTES // self.scalar.bytes
        return (REPACK_WARPS * 2 * vector, REPACK_LANES) if self.turned else (REPACK_LANES * 2 * vector, REPACK_WARPS)


class Tiling:
    """What follows from a solution for a problem type and an architecture."""

    def __init__(self, problem_type: ProblemType, solution: Solution, architecture: Architecture) -> None:
        self.problem_type = problem_type
        self.solution = solution
        self.architecture = architecture
        self.tile_m, self.tile_n = solution.macro_tile
        self.local_split = solution.local_split
        self.cluster = solution.cluster
        matrix, repacked = solution.path is not KernelPath.VECTOR, (solution.repack_a, solution.repack_b)
        span = SWIZZLE_BYTES // problem_type.data_type.bytes if solution.path is KernelPath.WGMMA else 1
        self.inputs = self.a, self.b = tuple(
            Input(name, scalar, side, solution.depth_u, along_k, width, pad, along_k and matrix, *rest)
            for name, scalar, side, along_k, width, pad, *rest in zip(
                "ab",
                problem_type.scalars,
                (self.tile_m, self.tile_n),
                k_contiguous(problem_type, repacked, matrix=matrix, bypass_lds=solution.bypass_lds),
                (solution.load_width_a, solution.load_width_b),
                (solution.lds_pad_a, solution.lds_pad_b),
                repacked,
                (problem_type.transpose_a, not problem_type.transpose_b),
                (self.cluster.n, self.cluster.m),
                (span, span),
                strict=False,
            )
        )

    @property
    def repacked(self) -> list[Input]:
        return [each for each in self.inputs if each.repacked]

    @property
    def mapped(self) -> tuple[str, ...]:
        """The matrices that TMA reads or writes, and the edges of those, each through a tensor map."""
        if self.solution.path is not KernelPath.WGMMA:
            return ()
        edges = (f"{each.name}_edge" for each in self.inputs if self.solution.trim_edges and each.k_contiguous)
        return "a", "b", *edges, *(["d"] if self.solution.store_remap_width else [])

    @property
    def stages(self) -> int:
        """The number of slabs in local memory at once. Without AsyncCopy, the vector path holds more in registers."""
        stages = self.solution.prefetch_global_read + 1
        if self.solution.path is not KernelPath.VECTOR or self.solution.async_copy:
            return stages
        return 0 if self.solution.bypass_lds else min(stages, 2)

    @property
    def slab_bytes_a(self) -> int:
        return self.a.slab_bytes

    @property
    def stage_bytes(self) -> int:
        return self.a.slab_bytes + self.b.slab_bytes

    @property
    def real_bytes(self) -> int:
        """The size of a partial result, of alpha and of beta. They are floats where the compute type is half."""
        return max(self.problem_type.compute_type.bytes, 4)

    @cached_property
    def computing_threads(self) -> int:
        return self.solution.threads - self.solution.feeding_threads

    @cached_property
    def accumulators_per_thread(self) -> int:
        columns = WARPGROUP_SIDE if self.solution.warpgroup_columns else self.tile_n
        return self.tile_m * columns * self.local_split * (1 + self.solution.ping_pong) // self.computing_threads

    @property
    def working_registers(self) -> int:
        """The registers that wgmma's operands take beside the accumulators."""
        return 0

    @property
    def pieces(self) -> int:
        """The parts of a tile that split-K leaves in global memory, once each cluster has added up its own."""
        return self.solution.global_split_u // self.cluster.k

    @property
    def merges(self) -> bool:
        """Whether groups that share a tile add up their parts through global memory, within the launch."""
        in_one_launch = self.solution.split_algorithm is SplitAlgorithm.SINGLE_KERNEL
        return bool(self.solution.stream_k) or (in_one_launch and self.pieces > 1)

    @property
    def adds_parts_later(self) -> bool:
        """Whether groups that share a tile leave their parts for a second launch, which runs the epilogue."""
        return self.pieces > 1 and not self.merges

    @property
    def adds_atomically(self) -> bool:
        """Whether those groups add their parts into one buffer, which an earlier launch clears."""
        return self.adds_parts_later and self.solution.split_algorithm is SplitAlgorithm.SINGLE_BUFFER

    @property
    def merged_per_thread(self) -> int:
        if self.local_split > 1:
            return ceil_div(self.tile_m * self.tile_n, self.computing_threads)
        return self.accumulators_per_thread

    @property
    def storing_warps(self) -> int:
        """The warps of wgmma that fill each other's boxes to store. Those of a transposed tile each have 16 rows."""
        return 4 if self.solution.transpose_tile else 1

    @property
    def inboxes(self) -> int:
        """The most warps whose parts of the tile one group finishes, in a cluster that splits K."""
        teams = self.warps // self.storing_warps
        return self.storing_warps * ceil_div(teams, self.cluster.k) if self.cluster.k > 1 else 0

    @property
    def inbox_bytes(self) -> int:
        """Such a warp gets the other groups' sums there. Afterwards it holds the warp's boxes for storing."""
        parts = (self.cluster.k - 1) * 32 * self.accumulators_per_thread * self.real_bytes
        return max(round_up(parts, SWIZZLE_PERIOD_BYTES), 2 * STORE_BOX_BYTES)

    @property
    def k_fastest(self) -> bool:
        """Whether neighbouring threads lie along K, so that their direct reads of the larger input coalesce."""
        larger = self.a if self.tile_m >= self.tile_n else self.b
        return self.solution.bypass_lds and self.local_split > 1 and larger.k_contiguous

    @property
    def shuffles(self) -> list[int]:
        """The distances between lanes of a warp that hold parts of one sum, where they can add them directly."""
        threads = self.solution.threads
        able = self.solution.bypass_lds and self.architecture.vendor == "nvidia"
        if not able or threads < 32 or threads.bit_count() > 1 or self.problem_type.scalars.a.is_complex:
            return []
        nearest = 1 if self.k_fastest else threads // self.local_split
        return [each for each in (1, 2, 4, 8, 16) if nearest <= each < nearest * self.local_split]

    @property
    def shares(self) -> int:
        """The number of partial results of each output that are added through local memory."""
        return self.local_split >> len(self.shuffles)

    @property
    def sums_in_double(self) -> bool:
        """Whether floats are widened, to be multiplied by mma's instruction for doubles."""
        plain_float = self.a.scalar is Scalar.FLOAT and not self.problem_type.xfloat32
        return plain_float and self.solution.path is KernelPath.MMA

    @property
    def remaps(self) -> bool:
        """Whether threads pass the tile through local memory, and then store it along its columns."""
        return bool(self.solution.store_remap_width) and self.solution.path is not KernelPath.WGMMA

    @property
    def staged_pitch(self) -> int:
        """The length of a column of accumulators in local memory. Padding puts mma's columns in different banks."""
        return self.tile_m + 8 * (self.solution.path is KernelPath.MMA and not self.problem_type.is_quantised)

    @cached_property
    def store_boxes(self) -> int:
        """The boxes that each warp has beside the stages, to store with TMA. They give way to a further stage.

        A group that has only one tile can do with none, and put them where the slabs were.
        """
        if self.solution.path is not KernelPath.WGMMA or not self.solution.store_remap_width or self.inboxes:
            return 0
        has_room = self._ring_bytes + self.warps * 2 * STORE_BOX_BYTES <= self.architecture.local_memory_bytes
        return 2 if has_room or not self.solution.trim_edges else 1 if self.solution.persistent_kernel else 0

    @property
    def warps(self) -> int:
        return self.computing_threads // 32

    @property
    def _ring_bytes(self) -> int:
        """What wgmma takes for its stages, their alignment and the barriers."""
        # The instruction reads all 64 columns of B, even if the last slab has fewer.
        overhang = max(WARPGROUP_SIDE - self.tile_n, 0) * SWIZZLE_BYTES
        barriers = 2 * self.stages + self.inboxes + 2 * self.solution.ping_pong
        return self.stages * self.stage_bytes + SWIZZLE_PERIOD_BYTES + overhang + 8 * barriers + 4 * self.merges

    @cached_property
    def lds_bytes(self) -> int:
        if self.solution.path is KernelPath.WGMMA:
            return self._ring_bytes + self.inboxes * self.inbox_bytes + self.warps * self.store_boxes * STORE_BOX_BYTES
        slabs = self.stages * self.stage_bytes
        if self.local_split > 1 or self.remaps:
            slabs = max(slabs, self.shares * self.staged_pitch * self.tile_n * self.real_bytes)
        return slabs + 4 * self.merges
