"""Maps the tile of a config's MatrixInstruction onto the instructions that a device has."""

from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

from kernelfarm_shared.architectures import Architecture, KernelPath
from kernelfarm_shared.gemm.problem_type import ProblemType
from kernelfarm_shared.gemm.tiling import INSTRUCTION_DEPTH_BYTES, SWIZZLE_BYTES

# wgmma's fixed side. It lies along N, so that each thread's sums are neighbours in column-major D.
WARPGROUP_SIDE = 64


class MatrixTile(NamedTuple):
    """A grid of waves, and the tile of each. A side of 64 along N asks for warpgroups of four warps instead."""

    wave_m: int
    wave_n: int
    waves_m: int
    waves_n: int
    warpgroups: bool


def matrix_tile(
    instruction: Sequence[int], work_group: Sequence[int], thread_tile: Sequence[int], wavefront: int
) -> MatrixTile:
    """By Tensile's formulas for four and for nine numbers."""
    m, n, _, blocks = instruction[:4]
    if len(instruction) == 4:
        across = max(work_group[0], m) // m
        waves = max(work_group[0] * work_group[1] // wavefront, 1)
        blocks_m = min(across, blocks)
        waves_m = min(across // blocks_m, waves)
        repeat_m, repeat_n, waves_n = thread_tile[0], max(thread_tile[1] // n, 1), waves // waves_m
    else:
        blocks_m, repeat_m, repeat_n, waves_m, waves_n = instruction[4:]
    wave_n = n * max(blocks // blocks_m, 1) * repeat_n
    return MatrixTile(m * blocks_m * repeat_m, wave_n, waves_m, waves_n, warpgroups=n == WARPGROUP_SIDE)


def own_instruction(
    tile: MatrixTile, problem_type: ProblemType, architecture: Architecture
) -> tuple[KernelPath, tuple[int, ...]] | None:
    """The path and the nine numbers that compute this tile on the device, if it has any."""
    element_bytes = problem_type.data_type.bytes
    if element_bytes > 2 or (element_bytes == 1 and not architecture.float8_matrix):
        return None
    k = INSTRUCTION_DEPTH_BYTES // element_bytes
    wave_m, wave_n, waves_m, waves_n, warpgroups = tile
    if warpgroups:
        if KernelPath.WGMMA in architecture.paths and _wgmma_reads(wave_m, problem_type):
            return KernelPath.WGMMA, (wave_m, WARPGROUP_SIDE, k, 1, 1, 1, wave_n // WARPGROUP_SIDE, waves_m, waves_n)
        wave_n, waves_n = wave_n // 4, waves_n * 4
    if KernelPath.MMA in architecture.paths and wave_m % 16 == 0 and wave_n % 16 == 0:
        return KernelPath.MMA, (8, 16, k, 1, 1, wave_m // 8, wave_n // 16, waves_m, waves_n)
    return None


def _wgmma_reads(wave_m: int, problem_type: ProblemType) -> bool:
    """It transposes only 16-bit operands, and then in whole swizzle spans."""
    element_bytes = problem_type.data_type.bytes
    if element_bytes == 1 and (problem_type.transpose_b or not problem_type.transpose_a):
        return False
    return wave_m % (8 if problem_type.transpose_a else SWIZZLE_BYTES // element_bytes) == 0


def plain_tile(tile: MatrixTile, wavefront: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """The threads along M and N, and the thread tile, that cover the same macro tile with FMAs."""
    lanes = 128 if tile.warpgroups else wavefront
    lanes_n = gcd(tile.wave_n, 8)
    lanes_m = gcd(tile.wave_m, lanes // lanes_n)
    return (lanes_m * tile.waves_m, lanes_n * tile.waves_n), (tile.wave_m // lanes_m, tile.wave_n // lanes_n)
