"""How quantised operands lie in memory. Stored kernels read these layouts, so they never change.

Integer weights are cut into bands of 16 rows and blocks of 128 along K, and padded with zeros to whole ones. The codes
go by block and then by band, so the part of a block that any tile needs is contiguous. A band's block is a row of
chunks of 512 bytes. A chunk gives each of a warp's lanes 16 bytes: its fragments for several steps of `mma.m16n8k16`,
which are also those of `wgmma`. The instruction's rows i and i + 8 are the band's rows 2i and 2i + 1, so a lane's
results are neighbours in D. Codes are in two's complement.

The scales go by group and then by row. A zero point or an offset follows its scale, as a float of the same type.

The functions take NumPy's arrays or PyTorch's tensors.
"""

from typing import Any

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.gemm.tiling import ceil_div

BAND = 16
BLOCK = 128

# The axes of a matrix of codes. A lane is a pair of rows and a place. A register holds the two sides of a pair along K.
_PLAIN_AXES = "band", "pair", "row", "block", "chunk", "step", "half", "place", "side"
# A mask picks both sides of a register from a word at once, so they lie 16 bits apart.
_PACKED_AXES = {
    4: ("block", "band", "chunk", "pair", "place", "step", "side", "half", "row"),
    8: ("block", "band", "chunk", "pair", "place", "step", "half", "side", "row"),
}


def stored_groups(group: int, k: int) -> int:
    """Returns how many scales each row has, with those of the padding."""
    return ceil_div(k, BLOCK) * BLOCK // group if group else 1


def numbers_per_scale(problem_type: ProblemType) -> int:
    return 2 if problem_type.zeros or problem_type.offsets else 1


def codes_shape(problem_type: ProblemType, size: Size) -> tuple[int, int]:
    """Each column holds one block of one band, in words of 32 bits."""
    return BAND * BLOCK * problem_type.weight_bits // 32, ceil_div(size.k, BLOCK) * ceil_div(size.m, BAND)


def scales_shape(problem_type: ProblemType, size: Size) -> tuple[int, int]:
    """Each column holds one group of one band."""
    return BAND * numbers_per_scale(problem_type), stored_groups(problem_type.group, size.k) * ceil_div(size.m, BAND)


def block_scales_of_a(_: ProblemType, size: Size) -> tuple[int, int]:
    return ceil_div(size.k, BLOCK), ceil_div(size.m, BLOCK)


def block_scales_of_b(_: ProblemType, size: Size) -> tuple[int, int]:
    return ceil_div(size.k, BLOCK), size.n


def packed_codes(codes: Any, bits: int) -> Any:
    """Takes a matrix of whole bands and blocks, with a code in the low bits of each unsigned byte. Returns bytes."""
    moved = _reordered(codes, _sides(codes.shape, bits), _PLAIN_AXES, _PACKED_AXES[bits])
    return (moved if bits == 8 else moved[..., 0] & 15 | moved[..., 1] << 4).reshape(-1)


def unpack_codes(packed: Any, bits: int, into: Any) -> None:
    """Undoes `packed_codes`, into a contiguous matrix of unsigned bytes."""
    sides = _sides(into.shape, bits)
    moved = _reordered(into, sides, _PLAIN_AXES, _PACKED_AXES[bits])
    if bits == 8:
        moved[...] = packed.reshape(moved.shape)
    else:
        packed = packed.reshape(moved.shape[:-1])
        moved[..., 0], moved[..., 1] = packed & 15, packed >> 4


def _sides(shape: tuple[int, int], bits: int) -> tuple[int, ...]:
    rows, k = shape
    return rows // BAND, 8, 2, k // BLOCK, bits // 2, 16 // bits, 2, 4, 2


def _reordered(array: Any, sides: tuple[int, ...], old: tuple[str, ...], new: tuple[str, ...]) -> Any:
    split, order = array.reshape(sides), [old.index(each) for each in new]
    return split.permute(order) if hasattr(split, "permute") else split.transpose(order)
