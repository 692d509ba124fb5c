"""What a kernel assumes of a size and of a call. One that breaks a promise is skipped, never launched.

The C export repeats these in `c_export.plans.conditions`.
"""

import operator
from collections.abc import Callable, Iterator

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.size import Layout, Size
from kernelfarm_kinds.gemm.solution import EdgeType, Solution, SplitAlgorithm
from kernelfarm_kinds.gemm.tiling import ceil_div
from kernelfarm_kinds.gemm.timed_data import Fill, TimedData
from kernelfarm_shared.architectures import KernelPath

TENSOR_MAP_ALIGNMENT = 16
# Kernels count in 32 bits, and step a little past the last tile or slab.
LARGEST_DIMENSION = 1 << 30
LARGEST_OFFSET = 1 << 32
# What repacking may add to a leading dimension.
MOST_PADDING = 384
_FILL_OF = {1: Fill.ONE, -1: Fill.MINUS_ONE}


def broken_promise(problem_type: ProblemType, solution: Solution, size: Size) -> str | None:
    return next(_asserted(problem_type, solution, size), None) or next(_implied(problem_type, solution, size), None)


def broken_by_call(problem_type: ProblemType, solution: Solution, size: Size, data: TimedData) -> str | None:
    for name, promised, fill in (("Alpha", solution.alpha_value, data.alpha), ("Beta", solution.beta_value, data.beta)):
        if promised and fill is not _FILL_OF[promised]:
            remedy = f"set DataInitType{name} to {_FILL_OF[promised]}"
            if name == "Beta" and not problem_type.use_beta:
                remedy = "set UseBeta to True"
            return f"Assert{name}Value needs {name.lower()} to be {promised}: {remedy}"
    if solution.c_equals_d and not data.c_equals_d:
        return "AssertCEqualsD needs C and D in one buffer: set CEqualD to True"
    if data.workspace_bytes is not None and solution.global_split_u > 1:
        parts = 1 if solution.split_algorithm is SplitAlgorithm.SINGLE_BUFFER else solution.global_split_u
        needed = parts * size.m * size.n * size.batch * max(problem_type.compute_type.bytes, 4)
        if needed > data.workspace_bytes:
            return f"GlobalSplitU needs {needed:,} bytes of scratch, and MaxWorkspaceSize is {data.workspace_bytes:,}"
    return broken_promise(problem_type, solution, size.at_offsets(*data.offsets))


def _asserted(problem_type: ProblemType, solution: Solution, size: Size) -> Iterator[str]:
    tile_m, tile_n = solution.macro_tile
    multiples = [
        ("AssertFree0ElementMultiple", "M", size.m, solution.m_multiple),
        ("AssertFree1ElementMultiple", "N", size.n, solution.n_multiple),
        ("AssertSummationElementMultiple", "K", size.k, solution.k_multiple),
    ]
    if solution.edge_type is EdgeType.NONE:
        multiples += [("EdgeType None", "M", size.m, tile_m), ("EdgeType None", "N", size.n, tile_n)]
    if not solution.loop_tail:
        multiples.append(("LoopTail False", "K", size.k, solution.depth_u))
    for promise, name, value, unit in multiples:
        if value % unit:
            yield f"{promise} needs {name} to be a multiple of {unit}, and it is {value}"

    sides = [("M", size.m), ("N", size.n), *[("the batch", size.batch)] * problem_type.batched, ("K", size.k)]
    relations: list[tuple[str, tuple[tuple[int, int], ...], str, Callable[[int, int], bool]]] = [
        ("AssertSizeEqual", solution.size_equal, "", operator.eq),
        ("AssertSizeGreaterThan", solution.size_above, "above ", operator.gt),
        ("AssertSizeLessThan", solution.size_below, "below ", operator.lt),
        ("AssertSizeMultiple", solution.size_multiple, "a multiple of ", lambda side, unit: not (unit and side % unit)),
    ]
    for promise, pairs, relation, holds in relations:
        for position, number in pairs:
            for name, value in sides[position : position + 1]:
                if not holds(value, number):
                    yield f"{promise} needs {name} to be {relation}{number}, and it is {value}"

    strides = solution.strides_a, solution.strides_b, solution.strides_c, solution.strides_d
    for matrix, pairs, layout in zip("ABCD", strides, (size.a, size.b, size.c, size.d), strict=True):
        for position, number in pairs:
            for stride in (1, layout.leading, layout.batch_stride)[position : position + 1]:
                if stride != number:
                    yield f"AssertStride{matrix}Equal needs stride {position} to be {number}, and it is {stride}"


def _implied(problem_type: ProblemType, solution: Solution, size: Size) -> Iterator[str]:
    tile_m, tile_n = solution.macro_tile
    if 0 in (size.m, size.n, size.batch):
        yield "D is empty, so there is nothing to time"
    leading = max(size.a.leading, size.b.leading, size.c.leading, size.d.leading)
    if solution.repack_a or solution.repack_b:
        leading = max(leading, size.m, size.n, size.k) + MOST_PADDING
    if max(size.m, size.n, size.k, leading) > LARGEST_DIMENSION:
        yield f"a dimension is above {LARGEST_DIMENSION}"
    if leading * max(tile_m, tile_n, solution.depth_u) >= LARGEST_OFFSET:
        yield f"with a leading dimension of {leading}, offsets within a tile do not fit 32 bits"
    pieces = ceil_div(size.k, solution.depth_u) if solution.stream_k else solution.global_split_u
    columns_of_tiles = ceil_div(size.n, tile_n) * size.d.batch + (size.batch if problem_type.grouped else 0)
    if ceil_div(size.m, tile_m) * columns_of_tiles * pieces > LARGEST_DIMENSION:
        yield f"it has more than {LARGEST_DIMENSION} pieces of work"

    if problem_type.is_quantised:
        yield from _unlike_a_layer(problem_type, solution, size)
    if solution.path is KernelPath.WGMMA:
        if not size.k:
            yield "wgmma cannot map an empty A or B"
        if not solution.repack_a:
            yield from _unmappable("A", size.a, problem_type.data_type.bytes)
        if not solution.repack_b:
            yield from _unmappable("B", size.b, problem_type.data_type.bytes)
        if solution.store_remap_width:
            yield from _unmappable("D", size.d, problem_type.dest_type.bytes)


def _unlike_a_layer(problem_type: ProblemType, solution: Solution, size: Size) -> Iterator[str]:
    if size.batch > 1:
        yield "integer weights and block scales take no batch"
    if problem_type.weight_bits and (size.a.leading != size.k or size.a.offset):
        yield "packed weights have no leading dimension or offset"
    unit = TENSOR_MAP_ALIGNMENT // problem_type.data_type.bytes
    steps = size.k, size.a.leading, size.a.offset, size.b.leading, size.b.offset
    if solution.path is KernelPath.MMA and any(each % unit for each in steps):
        yield f"mma needs K, and the leading dimensions and offsets of A and B, to be multiples of {unit}"


def _unmappable(name: str, layout: Layout, element_bytes: int) -> Iterator[str]:
    unit = TENSOR_MAP_ALIGNMENT // element_bytes
    if layout.leading % unit or layout.batch_stride % unit or layout.offset % unit:
        yield f"wgmma needs the leading dimension, batch stride and offset of {name} to be multiples of {unit}"
    if not layout.batch_stride:
        yield f"wgmma cannot map a broadcast {name}"
