"""A rough time for a wgmma kernel that trims its edges. It was fitted on an H200, with cold operands."""

from math import gcd

from kernelfarm_kinds.gemm.size import Layout, Size
from kernelfarm_kinds.gemm.tiling import SWIZZLE_BYTES, WARPGROUP_SIDE, Input, Tiling, ceil_div, round_up

# Costs are in cycles of one compute unit. A row is 128 bytes of a slab.
_START = 1200
_PERSISTENT_START = 460
_MULTICAST_START = 300
_NEW_GROUP = 4900
_ROUND_TRIP = 2100
_PER_ROW_MULTIPLIED = 2.3
_PER_ROW_READ = 1.3
_PER_ROW_FETCHED = 1.2
_PER_ROW_RECEIVED = 1.5
_PER_TILE = 340
_PER_ACCUMULATOR = 5.8
_PER_ACCUMULATOR_WITH_ONE_BOX = 13.3
_PER_BYTE_SENT = 0.017
_PER_OUTPUT_STORED = 0.25
_CLUSTER_SUM = 780
_PER_BYTE_IN_CLUSTER = 0.043
_MERGE = 2400
_PER_PIECE = 200
_PER_BYTE_MERGED = 0.021
_FURTHER_LAUNCH = 4500
_MEMORY_BYTES_PER_CYCLE = 18.3
# The further share of a fetch that a row costs if it lies across two of the cache's lines, or of its sectors.
_ACROSS_LINES = 1.3
_ACROSS_SECTORS = 1.1
# These are relative to reading the same bytes once, and to the same slabs without stream-K.
_TIME_OF_WRITING = 1.4
_TIME_OF_WRITING_HALF_SECTORS = 4.5
_TIME_OF_READING_AGAIN = 0.34
_TIME_OF_STREAM_K = 1.2
# Under its power limit, a card is faster in a wave that leaves compute units idle.
_GAIN_FROM_IDLE_UNITS = 0.25
_SLAB_SHARPNESS = 6.9
_OVERALL_SHARPNESS = 4.1
# A cluster lies within one GPC. So larger ones leave some of an H200's 132 compute units unused.
_USABLE_SHARE = {3: 117 / 132, 4: 120 / 132, 5: 110 / 132, 6: 102 / 132, 7: 105 / 132, 8: 120 / 132}


def usable_units(tiling: Tiling, compute_units: int) -> int:
    return max(round(compute_units * _USABLE_SHARE.get(tiling.cluster.size, 1)), 1)


def warpgroup_cycles(tiling: Tiling, size: Size, compute_units: int) -> float:
    """Returns the cycles besides those of the launch."""
    solution, cluster = tiling.solution, tiling.cluster
    along_m, along_n = ceil_div(size.m, tiling.tile_m), ceil_div(size.n, tiling.tile_n)
    tiles = max(ceil_div(along_m, cluster.m) * ceil_div(along_n, cluster.n) * size.batch, 1) * cluster.sharers
    groups, slabs = tiles * solution.global_split_u, max(ceil_div(size.k, solution.depth_u), 1)
    units = usable_units(tiling, compute_units)
    waves, pieces = ceil_div(groups, units), tiling.pieces
    turns = waves - _GAIN_FROM_IDLE_UNITS * (waves - groups / compute_units)
    own_slabs = turns * ceil_div(slabs, solution.global_split_u)
    if solution.stream_k:
        own_slabs = _TIME_OF_STREAM_K * ceil_div(tiles * slabs, units)
        pieces = ceil_div(min(units, tiles * slabs), tiles) + 1
    resident = min(waves, _resident_groups(tiling))
    starts = 1 if solution.persistent_kernel else ceil_div(waves, resident)

    rows, columns = min(tiling.tile_m, size.m), min(tiling.tile_n, size.n)
    output_bytes = tiling.problem_type.dest_type.bytes
    per_output = _PER_BYTE_SENT * output_bytes if solution.store_remap_width else _PER_OUTPUT_STORED
    finishers = min(cluster.k, tiling.warps // tiling.storing_warps)
    per_accumulator = _PER_ACCUMULATOR_WITH_ONE_BOX if tiling.store_boxes == 1 else _PER_ACCUMULATOR
    storing = _PER_TILE + tiling.accumulators_per_thread * per_accumulator + rows * columns * per_output / finishers
    # The first slabs are all fetched at once. Each later one waits until a stage is free.
    waiting = _ROUND_TRIP / (tiling.stages - 1) / resident * max(1 - tiling.stages * resident / own_slabs, 0)
    working = own_slabs * _slab_cycles(tiling, size, waiting) + (starts - 1) * _NEW_GROUP
    between_tiles = (waves - 1) * storing / resident
    working = max(working, (working + between_tiles) / 2) if solution.ping_pong else working + between_tiles

    depth_bytes, bandwidth = size.k * size.batch * tiling.a.scalar.bytes, _MEMORY_BYTES_PER_CYCLE * compute_units
    outputs = size.m * size.n * size.batch
    # Neighbours read the same lines together. An input that others read too has to reach both halves of the cache.
    sharing_a, sharing_b = (cluster.n, cluster.m) if cluster.size > 1 else (2, 1) if along_n > 1 else (1, 2)
    read_again = size.m * (along_n > sharing_a) + size.n * (along_m > sharing_b)
    inputs = size.m + size.n + _TIME_OF_READING_AGAIN * read_again
    # The last wave's results stay in the cache. From registers, 16-bit results are stored in pieces of 16 bytes.
    writing = _TIME_OF_WRITING if solution.store_remap_width or output_bytes > 2 else _TIME_OF_WRITING_HALF_SECTORS
    memory = (inputs * depth_bytes + writing * outputs * output_bytes * (1 - 1 / waves)) / bandwidth
    cycles = _START + _soft_maximum(_OVERALL_SHARPNESS, working, memory) + storing
    cycles += _PERSISTENT_START * bool(solution.persistent_kernel) + _MULTICAST_START * (cluster.sharers > 1)

    part_bytes = tiling.tile_m * columns * tiling.real_bytes
    if cluster.k > 1:
        cycles += starts * (_CLUSTER_SUM + part_bytes * (cluster.k - 1) / min(finishers, 4) * _PER_BYTE_IN_CLUSTER)
    if tiling.adds_parts_later:
        cycles += _FURTHER_LAUNCH + pieces * outputs * tiling.real_bytes / bandwidth
    elif pieces > 1:
        moves = pieces + 1 if solution.stream_k else pieces + 2 * waves - 1
        cycles += _MERGE + moves * (_PER_PIECE + part_bytes / cluster.k * _PER_BYTE_MERGED)
    if repacked := sum(side for side, each in zip((size.m, size.n), tiling.inputs, strict=True) if each.repacked):
        cycles += _FURTHER_LAUNCH + 2 * repacked * depth_bytes / bandwidth
    return cycles


def _slab_cycles(tiling: Tiling, size: Size, waiting: float) -> float:
    """The tensor cores, local memory, TMA and the wait for a stage to fill each set a limit."""
    cluster, spans = tiling.cluster, tiling.solution.depth_u * tiling.a.scalar.bytes / SWIZZLE_BYTES
    wide, fixed = (tiling.tile_n, tiling.tile_m) if tiling.solution.transpose_tile else (tiling.tile_m, tiling.tile_n)
    instructions = spans * max(fixed / WARPGROUP_SIDE, 1)
    rows_a, rows_b = _rows(tiling.a, size.m), _rows(tiling.b, size.n)
    a, b = rows_a * _straddling(tiling.a, size.a), rows_b * _straddling(tiling.b, size.b)
    return _soft_maximum(
        _SLAB_SHARPNESS,
        instructions * wide * _PER_ROW_MULTIPLIED,
        instructions * (WARPGROUP_SIDE + wide) * _PER_ROW_READ,
        spans * (a / cluster.n + b / cluster.m) * _PER_ROW_FETCHED,
        spans * (rows_a + rows_b) * _PER_ROW_RECEIVED,
        waiting,
    )


def _rows(operand: Input, length: int) -> int:
    """Returns the rows of a tile's slab for 128 bytes along K."""
    inside = min(operand.side, length)
    return inside if operand.k_contiguous else round_up(inside, operand.span)


def _straddling(operand: Input, layout: Layout) -> float:
    """Returns how many aligned rows it takes as long to fetch as one of this input."""
    step = 0 if operand.repacked else layout.leading
    if not operand.k_contiguous and layout.rows > operand.side:
        step = gcd(step, operand.side)
    alignment = gcd(SWIZZLE_BYTES, step * operand.scalar.bytes)
    return 1 + _ACROSS_LINES * (1 - alignment / SWIZZLE_BYTES) + _ACROSS_SECTORS * (alignment < 32)


def _resident_groups(tiling: Tiling) -> int:
    registers = tiling.solution.threads * (tiling.accumulators_per_thread + 48)
    room = tiling.architecture.local_memory_bytes // (tiling.lds_bytes + 1024)
    return max(min(65536 // registers, room, tiling.solution.persistent_kernel or 16), 1)


def _soft_maximum(sharpness: float, *limits: float) -> float:
    """Limits that are close to each other add up a little."""
    return float(sum(each**sharpness for each in limits) ** (1 / sharpness))
