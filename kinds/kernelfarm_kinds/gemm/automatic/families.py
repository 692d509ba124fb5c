"""Which families of kernels can multiply a problem on a device."""

from kernelfarm_kinds.gemm.automatic.axes import PLAIN_TILE, GpuFamily, axes_of, has_matrix_cores, repacking, splits_of
from kernelfarm_kinds.gemm.automatic.direct_family import DirectFamily
from kernelfarm_kinds.gemm.automatic.tiled_families import SlabFamily, WaveFamily
from kernelfarm_kinds.gemm.automatic.traits import Traits
from kernelfarm_kinds.gemm.automatic.warpgroup_family import WarpgroupFamily
from kernelfarm_kinds.gemm.datatypes import Scalar
from kernelfarm_kinds.gemm.matrix_tile import warpgroup_instruction
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.spaces import Axis


def families(problem_type: ProblemType, architecture: Architecture, traits: Traits) -> list[list[Axis]]:
    if architecture.cpu:
        return [_cpu(problem_type, traits)]
    has_waves = has_matrix_cores(problem_type, architecture)
    # Where there is mma, FMAs win only on 16-bit types with a short K, by starting sooner.
    starts_sooner = traits.skinny_k and problem_type.data_type.bytes == 2
    # But mma takes floats as doubles, which some cards do slowly.
    is_float = problem_type.scalars.a is Scalar.FLOAT
    outdone = has_waves and architecture.vendor == "nvidia" and not (starts_sooner or is_float)
    found: list[type[GpuFamily]] = [] if outdone else [SlabFamily]
    # A grouped product is never repacked, so wgmma must be able to read it as it lies.
    as_it_lies = all(traits.mappable[:2]) and (problem_type.transpose_a or problem_type.data_type.bytes == 2)
    if warpgroup_instruction(PLAIN_TILE, problem_type, architecture, (True, True)) and (
        as_it_lies or not problem_type.grouped
    ):
        found.append(WarpgroupFamily)
    if has_waves:
        found.append(WaveFamily)
    if traits.skinny_m or traits.skinny_n or traits.skinny_k:
        found.append(DirectFamily)
    return [each(problem_type, architecture, traits).axes() for each in found]


def _cpu(problem_type: ProblemType, traits: Traits) -> list[Axis]:
    """Returns a CPU's axes. Each work-item computes a block in registers, with vectors of 32 or 64 bytes."""
    lanes = 1 if problem_type.scalars.a.is_complex else 32 // max(problem_type.compute_type.bytes, 4)
    blocks = [(lanes, 2, 6), (2 * lanes, 2, 8), (2 * lanes, 4, 4), (2 * lanes, 2, 12), (lanes, 2, 4), (lanes, 1, 4)]
    tiles: list[Json] = [
        {"VectorWidth": width, "ThreadTile": (width * vectors, min(columns, traits.skinny_n or columns))}
        for width, vectors, columns in blocks
    ]
    if traits.skinny_m:
        tiles += [{"VectorWidth": 1, "ThreadTile": (rows, 4)} for rows in {1, min(traits.skinny_m, 4)}]
    direct = {"BypassLds": True, "VectorTypeHint": True, "PrefetchGlobalRead": 0}
    packs = not (traits.skinny_m or traits.skinny_n or traits.skinny_k)
    return axes_of(
        tiles,
        splits_of((1, 4, 16), "MultipleBuffer"),
        WorkGroup=((4, 8, 1), (2, 16, 1), (1, 32, 1), (8, 4, 1)),
        Repack=repacking((packs, False), (not packs, False), (True, True)),
        DepthU=(4, 1, 8),
        Fixed=[direct | {"GlobalLoadVectorWidthB": 1, "WorkGroupMapping": 1}],
    )
