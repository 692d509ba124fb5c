"""How a solution cuts a product into slabs, and where they lie in local memory. Rules and generator both use it."""

from dataclasses import dataclass

from kernelfarm_shared.architectures import KernelPath
from kernelfarm_shared.gemm.datatypes import Scalar
from kernelfarm_shared.gemm.problem_type import ProblemType
from kernelfarm_shared.gemm.solution import Solution

# Every NVIDIA matrix instruction that we use consumes this much of K.
INSTRUCTION_DEPTH_BYTES = 32
# The tensor memory accelerator moves boxes whose rows are one swizzle span long. The pattern repeats every 8 rows.
SWIZZLE_BYTES = 128
SWIZZLE_PERIOD_BYTES = 8 * SWIZZLE_BYTES
# A warp's way out through local memory: two boxes of 16 columns, one filling while the other leaves.
STAGING_BYTES_PER_WARP = 2 * 16 * SWIZZLE_BYTES
# That of the widest vector, double16.
_SLAB_ALIGNMENT = 128


def ceil_div(amount: int, unit: int) -> int:
    return -(-amount // unit)


def round_up(amount: int, unit: int) -> int:
    return ceil_div(amount, unit) * unit


def power_of_two_in(number: int) -> int:
    """The largest one that divides it."""
    return number & -number


@dataclass(slots=True)
class Operand:
    """A or B. A slab of it is `side` (along M or N) by `depth` (along K)."""

    name: str
    scalar: Scalar
    side: int
    depth: int
    k_contiguous: bool
    load_width: int
    pad: int
    # Matrix instructions read a slab either way round, so it stays as it came. FMAs need the side contiguous.
    k_contiguous_in_lds: bool

    @property
    def lds_pitch(self) -> int:
        return (self.depth if self.k_contiguous_in_lds else self.side) + self.pad

    @property
    def slab_bytes(self) -> int:
        rows = self.side if self.k_contiguous_in_lds else self.depth
        return round_up(rows * self.lds_pitch * self.scalar.bytes, _SLAB_ALIGNMENT)

    @property
    def loads_per_row(self) -> int:
        return (self.depth if self.k_contiguous else self.side) // self.load_width

    @property
    def loads_per_slab(self) -> int:
        return self.side * self.depth // self.load_width


class Tiling:
    def __init__(self, problem_type: ProblemType, solution: Solution) -> None:
        self.problem_type = problem_type
        self.solution = solution
        self.tile_m, self.tile_n = solution.macro_tile
        scalars, depth, matrix = problem_type.scalars, solution.depth_u, solution.path is not KernelPath.VECTOR
        along_k = problem_type.transpose_a
        self.a = Operand(
            "a", scalars.a, self.tile_m, depth, along_k, solution.load_width_a, solution.lds_pad_a, along_k and matrix
        )
        along_k = not problem_type.transpose_b
        self.b = Operand(
            "b", scalars.b, self.tile_n, depth, along_k, solution.load_width_b, solution.lds_pad_b, along_k and matrix
        )

    @property
    def operands(self) -> tuple[Operand, Operand]:
        return self.a, self.b

    @property
    def stages(self) -> int:
        """Slabs in local memory at once. The vector path holds a second prefetched slab in registers."""
        stages = self.solution.prefetch_global_read + 1
        return min(stages, 2) if self.solution.path is KernelPath.VECTOR else stages

    @property
    def local_split(self) -> int:
        return self.solution.work_group[2] if self.solution.work_group else 1

    @property
    def real_bytes(self) -> int:
        """Partial sums, alpha and beta are float, or double for doubles."""
        return max(self.problem_type.compute_type.bytes, 4)

    @property
    def computing_threads(self) -> int:
        return self.solution.threads - 32 * (self.solution.path is KernelPath.WGMMA)

    @property
    def sums_per_thread(self) -> int:
        return self.tile_m * self.tile_n * self.local_split // self.computing_threads

    @property
    def lds_bytes(self) -> int:
        slabs = self.stages * (self.a.slab_bytes + self.b.slab_bytes)
        if self.solution.path is KernelPath.WGMMA:
            staging = bool(self.solution.store_remap_width) * self.computing_threads // 32 * STAGING_BYTES_PER_WARP
            barriers = 2 * 8 * self.stages
            return SWIZZLE_PERIOD_BYTES + slabs + staging + barriers
        if self.local_split > 1:
            return max(slabs, self.local_split * self.tile_m * self.tile_n * self.real_bytes)
        return slabs
