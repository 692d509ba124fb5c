"""A rough time for a kernel on a size. It only chooses families, and orders their first candidates."""

from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.gemm.tiling import WARPGROUP_SIDE, Tiling, ceil_div
from kernelfarm_shared.architectures import KernelPath

# These costs are in cycles of one compute unit, and are modelled on an H100.
_LAUNCH = 9000
_FURTHER_LAUNCH = 11_000
_MERGE = 3000
_TILE_LATENCY = 1500
_MEMORY_BYTES_PER_CYCLE = 11
_CACHE_BYTES_PER_CYCLE = 40
_FMAS_PER_CYCLE = 128
# To reach its share of the memory bandwidth, a compute unit needs this many bytes in flight.
_BYTES_IN_FLIGHT = 24 << 10


def estimated_cycles(tiling: Tiling, size: Size, compute_units: int) -> float:
    solution, problem_type = tiling.solution, tiling.problem_type
    element_bytes, output_bytes = problem_type.data_type.bytes, problem_type.dest_type.bytes
    tiles = ceil_div(size.m, tiling.tile_m) * ceil_div(size.n, tiling.tile_n) * size.batch
    slabs, split = max(ceil_div(size.k, solution.depth_u), 1), solution.global_split_u
    if solution.stream_k:
        groups = max(min(compute_units * solution.persistent_kernel, tiles * slabs), 1)
        turns, pieces = max(tiles / compute_units, groups / compute_units), ceil_div(groups, max(tiles, 1)) + 1
        # Groups that are at different places along K share less in the cache.
        own_slabs = 1.04 * ceil_div(tiles * slabs, groups) * ceil_div(groups, compute_units)
    else:
        groups, pieces = max(tiles * split, 1), split
        turns = ceil_div(groups, compute_units)
        own_slabs = turns * ceil_div(slabs, split)

    side_bytes = (min(tiling.tile_m, size.m) + min(tiling.tile_n, size.n)) * element_bytes
    per_k = max(_arithmetic_per_k(tiling), side_bytes / _CACHE_BYTES_PER_CYCLE) + side_bytes / 400
    resident = min(_resident_groups(tiling), ceil_div(groups, compute_units))
    if solution.path is not KernelPath.WGMMA and not tiling.architecture.cpu:
        per_k *= max(1.0, 256 / (resident * solution.threads)) ** 0.5
    if solution.path is KernelPath.MMA and element_bytes == 8:
        # Double's instructions are long, and other groups must fill the wait at each barrier.
        per_k *= max(1.0, 512 / (resident * solution.threads)) ** 0.25
    tile_bytes = min(tiling.tile_m, size.m) * min(tiling.tile_n, size.n)
    working = own_slabs * solution.depth_u * per_k + turns * (_TILE_LATENCY / resident + tile_bytes * output_bytes / 64)

    inputs = [side * size.k * size.batch * element_bytes for side in (size.m, size.n)]
    outputs = size.m * size.n * size.batch
    in_flight = min(groups, resident * compute_units) * max(tiling.stages - 1, 1) * min(solution.depth_u, size.k)
    in_flight = in_flight * side_bytes + min(groups, resident * compute_units) * tile_bytes * output_bytes
    share = min(1.0, max(in_flight, 1) / (_BYTES_IN_FLIGHT * compute_units))
    bandwidth = _MEMORY_BYTES_PER_CYCLE * compute_units
    memory = (sum(inputs) + outputs * output_bytes) / (bandwidth * share**0.5)

    cycles: float = _LAUNCH + max(working, memory) + 0.1 * min(working, memory)
    if tiling.merges:
        moves = pieces + 1 if solution.stream_k else pieces + 2 * turns - 1
        cycles += _MERGE + moves * tile_bytes * tiling.real_bytes / _CACHE_BYTES_PER_CYCLE
    elif split > 1:
        cycles += _FURTHER_LAUNCH + 2 * split * outputs * tiling.real_bytes / bandwidth
    if repacked := sum(each for each, operand in zip(inputs, tiling.inputs, strict=True) if operand.repacked):
        cycles += _FURTHER_LAUNCH + 2 * repacked / bandwidth
    return cycles


def _arithmetic_per_k(tiling: Tiling) -> float:
    solution, element_bytes = tiling.solution, tiling.problem_type.data_type.bytes
    outputs = tiling.tile_m * tiling.tile_n
    if solution.path is KernelPath.WGMMA:
        # An instruction with a short side still waits for its 64 columns to be read.
        columns, wave_m = max(tiling.tile_n, WARPGROUP_SIDE), solution.matrix_instruction[0]
        return tiling.tile_m * columns * element_bytes / 4096 * max(1.0, (64 + wave_m) / (2 * wave_m))
    loads = sum(each.side / each.load_width for each in tiling.inputs) / 16
    if solution.path is not KernelPath.VECTOR:
        m, n, _, _, _, repeat_m, repeat_n, _, _ = solution.matrix_instruction
        reads = outputs * (1 / (m * repeat_m) + 1 / (n * repeat_n)) * element_bytes / 128
        return outputs / (128 if element_bytes == 8 else 2600 / element_bytes) + 0.4 * reads + loads
    rows, columns = solution.thread_tile
    scalar = tiling.problem_type.scalars.a
    fmas = (4 if scalar.is_complex else 1) * (2 if scalar.precision > 24 else 1)
    reads = (1 / rows + 1 / columns) * (2 if solution.bypass_lds else 1)
    return outputs * (fmas + reads) / _FMAS_PER_CYCLE + loads * (not solution.bypass_lds)


def _resident_groups(tiling: Tiling) -> int:
    if tiling.architecture.cpu:
        return 1
    registers = tiling.solution.threads * min(tiling.accumulators_per_thread * tiling.real_bytes // 4 + 56, 255)
    room = max(tiling.architecture.local_memory_bytes, 64 << 10) // (tiling.lds_bytes + 1024)
    return max(min(65536 // registers, room, tiling.solution.persistent_kernel or 16), 1)
