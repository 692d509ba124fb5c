"""What it is about a size that decides which kernels are worth a try."""

from math import gcd
from typing import NamedTuple

from kernelfarm_kinds.gemm.experts import as_batch
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.size import Layout, Size
from kernelfarm_kinds.gemm.tiling import SWIZZLE_BYTES, WARPGROUP_SIDE, WIDEST_ACCESS_BYTES

# Up to this side a product is bound by memory.
_SKINNY_SIDE = 32
_SHORT_K = 128
_LONG_K_BYTES = 4096
MOST_TOKENS = 256


class Traits(NamedTuple):
    # The widest vectors that the matrices allow, in elements.
    load_width_a: int
    load_width_b: int
    store_width: int
    # Whether TMA can address A, B and D.
    mappable: tuple[bool, bool, bool]
    # The next power of two if a side is skinny, else 0.
    skinny_m: int
    skinny_n: int
    skinny_k: int
    short_k: bool
    # "A" or "B", if an input of 8 or 16 bits is so much longer than the other that it only streams past.
    long_input: str = ""
    # Whether wgmma's usual tiles of 128 columns would leave a partial one.
    ragged_n: bool = False
    # Whether an input of 8 or 16 bits has rows that do not begin with a cache line.
    across_lines: bool = False
    # Whether such inputs have enough slabs along K to gain from a deep ring of stages.
    long_k: bool = False


def traits_of(problem_type: ProblemType, size: Size) -> Traits:
    inputs, outputs = (WIDEST_ACCESS_BYTES // each.bytes for each in (problem_type.data_type, problem_type.dest_type))

    def width(layout: Layout, widest: int, *, to_the_edge: bool) -> int:
        return gcd(widest, layout.leading, layout.batch_stride * (layout.batch > 1), layout.rows * to_the_edge)

    def is_mappable(layout: Layout, unit: int) -> bool:
        return layout.batch_stride > 0 and gcd(unit, layout.leading, layout.batch_stride) == unit

    m, n, k = (1 << max(side - 1, 0).bit_length() if side <= _SKINNY_SIDE else 0 for side in (size.m, size.n, size.k))
    if problem_type.is_quantised:
        # The tile takes all the tokens, up to the most that an instruction can.
        tokens = min(1 << max(size.n - 1, 0).bit_length(), MOST_TOKENS)
        aligned = size.k % inputs == 0 and is_mappable(size.a, inputs) and is_mappable(size.b, inputs)
        return Traits(1, 1, 1, (aligned, aligned, False), 0, tokens, 0, size.k <= _SHORT_K)
    if problem_type.grouped:
        # Most experts should fit one tile, as a second one reads their weights again.
        wanted = min(size.n, 2 * as_batch(problem_type, size).n + 4)
        m, n = 0, 1 << (wanted - 1).bit_length() if wanted <= _SKINNY_SIDE else 0
    element_bytes = problem_type.data_type.bytes
    is_for_wide_tiles = element_bytes <= 2 and not (m or n or problem_type.grouped)
    return Traits(
        width(size.a, inputs, to_the_edge=not problem_type.transpose_a),
        width(size.b, inputs, to_the_edge=problem_type.transpose_b),
        min(width(each, outputs, to_the_edge=True) for each in (size.c, size.d)),
        (is_mappable(size.a, inputs), is_mappable(size.b, inputs), is_mappable(size.d, outputs)),
        m,
        n,
        k,
        size.k <= _SHORT_K,
        "" if m or n or problem_type.grouped else _long_input(problem_type, size),
        is_for_wide_tiles and size.n > WARPGROUP_SIDE and size.n % (2 * WARPGROUP_SIDE) > 0,
        is_for_wide_tiles and any(each.leading * element_bytes % SWIZZLE_BYTES for each in (size.a, size.b)),
        is_for_wide_tiles and size.k * element_bytes >= _LONG_K_BYTES,
    )


def _long_input(problem_type: ProblemType, size: Size) -> str:
    short, long = sorted((size.m, size.n))
    if problem_type.data_type.bytes > 2 or size.k <= _SHORT_K or short > MOST_TOKENS or long < 4 * short:
        return ""
    return "A" if size.m == long else "B"
