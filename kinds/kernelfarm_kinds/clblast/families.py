"""CLBlast's 16 families of kernels: the values that their parameters may take, and their constraints."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from kernelfarm_kinds.clblast import rules
from kernelfarm_kinds.clblast.rules import Parameters, Rule, at_least, local_memory, multiple, only_if, threads
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.phrases import mnk_names, mnk_text
from kernelfarm_shared.spaces import SizeKey

# Values by parameter. Names joined by "=" take the same value.
Variation = Mapping[str, Sequence[int]]


_CONVOLUTION_NAMES = "height", "width", "channels", "filters", "batch"


def size_text(size: SizeKey) -> str:
    """Spells a size as `--sizes` does. Only a convolution has five numbers."""
    if len(size) != len(_CONVOLUTION_NAMES):
        return mnk_text(size)
    *sides, batch = size
    return "x".join(map(str, sides)) + (f":{batch}" if batch != 1 else "")


def size_names(size: SizeKey) -> Sequence[str]:
    return _CONVOLUTION_NAMES if len(size) == len(_CONVOLUTION_NAMES) else mnk_names(size)


@dataclass(frozen=True)
class Family:
    id: str
    # The kernel that CLBlast's own tuner times.
    kernel: str
    variations: Sequence[Variation]
    rules: Sequence[Rule]
    default_sizes: Sequence[SizeKey]
    # How a user writes a size. None if its sizes are fixed.
    size_form: str | None
    # Floating-point operations, or for a family that `moves_bytes`, the elements that it moves.
    work: Callable[..., int]
    moves_bytes: bool = False
    precisions: str = "HSCDZ"
    # The numbers that a size's sides must be multiples of, or else CLBlast uses another kernel.
    tile: Callable[[Parameters], tuple[int, ...]] | None = None

    @property
    def camel(self) -> str:
        return self.id.title().replace("_", "")

    @property
    def names(self) -> list[str]:
        """Lists the parameters' names in the order of the headers."""
        return sorted(name for joined in self.variations[0] for name in joined.split("="))


def _doubling(first: int, last: int) -> list[int]:
    return [first << step for step in range((last // first).bit_length())]


def _product(*size: int) -> int:
    return 2 * math.prod(size)


def _gemv_elements(m: int, n: int) -> int:
    return m * n + 2 * m + n


_FLAG = 0, 1
_GEMV: dict[str, Any] = {
    "default_sizes": [(2048, 2048)],
    "size_form": "MxN",
    "work": _gemv_elements,
    "moves_bytes": True,
}
_COPY: dict[str, Any] = {"default_sizes": [(1024, 1024)], "size_form": "MxN", "work": _product, "moves_bytes": True}
_GEMM_FORM = "MxNxK:batch"

_XGEMM_IN_LOCAL_MEMORY: Variation = {
    "GEMMK": [0],
    "KREG": [1],
    "KWG": [16, 32],
    "KWI": [2],
    **dict.fromkeys(("MDIMA", "MDIMC", "NDIMB", "NDIMC"), _doubling(8, 32)),
    **dict.fromkeys(("MWG", "NWG"), _doubling(16, 128)),
    **dict.fromkeys(("SA", "SB", "STRM", "STRN"), _FLAG),
    **dict.fromkeys(("VWM", "VWN"), _doubling(1, 8)),
}
_XGEMM_IN_REGISTERS: Variation = {
    "GEMMK": [1],
    "KREG": _doubling(1, 16),
    "KWG": [1],
    "KWI": [1],
    **dict.fromkeys(("MDIMA=MDIMC", "NDIMB=NDIMC"), _doubling(2, 32)),
    **dict.fromkeys(("MWG", "NWG"), _doubling(8, 128)),
    **dict.fromkeys(("SA", "SB", "STRM", "STRN"), (0,)),
    **dict.fromkeys(("VWM", "VWN"), _doubling(1, 8)),
}
_XGEMM_RULES = (
    multiple("KWG", "KWI"),
    *(multiple("MWG", side, "VWM") for side in ("MDIMC", "MDIMA")),
    *(multiple("NWG", side, "VWN") for side in ("NDIMC", "NDIMB")),
    *(only_if("GEMMK", 0, multiple("KWG", "MDIMC", "NDIMC", over=side)) for side in ("MDIMA", "NDIMB")),
    only_if("GEMMK", 1, multiple("KREG", "VWN")),
    threads("MDIMC", "NDIMC"),
    local_memory(lambda p: p["KWG"] * (p["SA"] * p["MWG"] + p["SB"] * p["NWG"])),
    rules.SUMS_FIT_REGISTERS,
    rules.SQUARE_TILE_IN_OLD_LIBRARY,
)
_DIRECT_TILE: dict[str, Sequence[int]] = {
    **dict.fromkeys(("MDIMAD", "MDIMCD", "NDIMBD", "NDIMCD"), _doubling(8, 32)),
    **dict.fromkeys(("VWMD", "VWND"), _doubling(1, 8)),
}
_DIRECT_RULES = (
    multiple("WGD", "KWID"),
    *(multiple("WGD", side, "VWMD") for side in ("MDIMCD", "MDIMAD")),
    *(multiple("WGD", side, "VWND") for side in ("NDIMCD", "NDIMBD")),
    *(multiple("WGD", "MDIMCD", "NDIMCD", over=side) for side in ("MDIMAD", "NDIMBD")),
    threads("MDIMCD", "NDIMCD"),
    local_memory(lambda p: p["WGD"] * (2 * p["WGD"] + p["PADA"] + p["PADB"])),
)


def _simple(family_id: str, kernel: str, variation: Variation, *constraints: Rule, **facts: Any) -> Family:
    return Family(family_id, kernel, [variation], constraints, **facts)


_FAMILIES = (
    Family(
        "xaxpy",
        "XaxpyFastest",
        [{"VW": _doubling(1, 8), "WGS": _doubling(64, 2048), "WPT": _doubling(1, 8)}],
        [threads("WGS")],
        [(4194304,)],
        "N",
        lambda n: 3 * n,
        moves_bytes=True,
        tile=lambda p: (p["WGS"] * p["WPT"] * p["VW"],),
    ),
    Family(
        "xdot",
        "Xdot",
        [dict.fromkeys(("WGS1", "WGS2"), _doubling(32, 1024))],
        [threads("WGS1"), threads("WGS2"), local_memory(lambda p: max(p["WGS1"], p["WGS2"]))],
        [(2097152,)],
        "N",
        lambda n: 2 * n + 1,
        moves_bytes=True,
    ),
    _simple(
        "xgemv",
        "Xgemv",
        {"WGS1": _doubling(32, 256), "WPT1": _doubling(1, 4)},
        threads("WGS1"),
        local_memory(lambda p: p["WGS1"]),
        **_GEMV,
    ),
    _simple(
        "xgemv_fast",
        "XgemvFast",
        {"VW2": _doubling(1, 8), "WGS2": _doubling(16, 256), "WPT2": _doubling(1, 4)},
        multiple("WPT2", "VW2"),
        threads("WGS2"),
        local_memory(lambda p: p["WGS2"]),
        tile=lambda p: (p["WGS2"] * p["WPT2"], p["WGS2"]),
        **_GEMV,
    ),
    _simple(
        "xgemv_fast_rot",
        "XgemvFastRot",
        {"VW3": _doubling(1, 8), "WGS3": _doubling(16, 128), "WPT3": _doubling(1, 32)},
        multiple("WPT3", "VW3"),
        at_least("WGS3", "WPT3"),
        threads("WGS3"),
        local_memory(lambda p: p["WGS3"] * (1 + p["WPT3"])),
        tile=lambda p: (p["WGS3"] * p["WPT3"], p["WGS3"]),
        **_GEMV,
    ),
    _simple(
        "xger",
        "Xger",
        {"WGS1": _doubling(4, 512), "WGS2": _doubling(1, 256), "WPT": _doubling(1, 4)},
        threads("WGS1", "WGS2"),
        **_COPY | {"work": lambda m, n: 2 * m * n + m + n},
    ),
    _simple(
        "copy",
        "CopyMatrixFast",
        dict.fromkeys(("COPY_DIMX", "COPY_DIMY"), _doubling(8, 32))
        | dict.fromkeys(("COPY_VW", "COPY_WPT"), _doubling(1, 8)),
        threads("COPY_DIMX", "COPY_DIMY"),
        tile=lambda p: (p["COPY_VW"] * p["COPY_DIMX"], p["COPY_WPT"] * p["COPY_DIMY"]),
        **_COPY,
    ),
    _simple(
        "pad",
        "CopyPadMatrix",
        dict.fromkeys(("PAD_DIMX", "PAD_DIMY"), _doubling(8, 32))
        | dict.fromkeys(("PAD_WPTX", "PAD_WPTY"), _doubling(1, 4)),
        threads("PAD_DIMX", "PAD_DIMY"),
        **_COPY,
    ),
    _simple(
        "transpose",
        "TransposeMatrixFast",
        {"TRA_DIM": _doubling(4, 64), "TRA_PAD": _FLAG, "TRA_SHUFFLE": _FLAG, "TRA_WPT": _doubling(1, 16)},
        threads("TRA_DIM", "TRA_DIM"),
        local_memory(lambda p: p["TRA_WPT"] ** 2 * p["TRA_DIM"] * (p["TRA_DIM"] + p["TRA_PAD"])),
        tile=lambda p: (p["TRA_WPT"] * p["TRA_DIM"],) * 2,
        **_COPY,
    ),
    _simple(
        "padtranspose",
        "TransposePadMatrix",
        {"PADTRA_PAD": _FLAG, "PADTRA_TILE": _doubling(8, 64), "PADTRA_WPT": _doubling(1, 16)},
        threads("PADTRA_TILE", "PADTRA_TILE"),
        local_memory(lambda p: (side := p["PADTRA_WPT"] * p["PADTRA_TILE"]) * (side + p["PADTRA_PAD"])),
        **_COPY,
    ),
    Family(
        "invert",
        "TripleMatMul16Part1Lower",
        [{"INTERNAL_BLOCK_SIZE": [16], "LOCALPAD": _FLAG, "TMMWGSX": [4], "TMMWGSY": [4]}],
        [],
        [(128, 64, 16)],
        None,
        lambda n, _block, step: n * step * step,
    ),
    Family(
        "xgemm",
        "Xgemm",
        [_XGEMM_IN_LOCAL_MEMORY, _XGEMM_IN_REGISTERS],
        _XGEMM_RULES,
        [(1024, 1024, 1, 1024)],
        _GEMM_FORM,
        _product,
    ),
    Family(
        "xgemm_direct",
        "XgemmDirectTN",
        [_DIRECT_TILE | {"KWID": [2, 8, 16], "PADA": _FLAG, "PADB": _FLAG, "WGD": _doubling(8, 64)}],
        _DIRECT_RULES,
        [(256, 256, 1, 256)],
        _GEMM_FORM,
        _product,
    ),
    Family(
        "xconvgemm",
        "XconvgemmNormal",
        [_DIRECT_TILE | {"KWID": [1], "PADA": [0], "PADB": [0], "WGD": _doubling(8, 32)}],
        _DIRECT_RULES,
        [(66, 66, 32, 32, 16)],
        "HEIGHTxWIDTHxCHANNELSxFILTERS:batch",
        lambda height, width, *rest: _product(height - 2, width - 2, 3 * 3, *rest),
        precisions="HSD",
    ),
    # A product is direct below this size cubed. One threshold lies in each gap between the default sizes.
    Family(
        "gemm_routine",
        "gemm_kernel_selection",
        [{"XGEMM_MIN_INDIRECT_SIZE": [64, 192, 384, 640, 896, 1280, 1984]}],
        [],
        [(side, side, 1, side) for side in (128, 256, 512, 768, 1024, 1536)],
        _GEMM_FORM,
        _product,
    ),
    Family(
        "trsv_routine",
        "trsv_routine",
        [{"TRSV_BLOCK_SIZE": [8, 16, 24, 32]}],
        [],
        [(1024,)],
        "N",
        lambda n: n * n,
        precisions="SCDZ",
    ),
)
FAMILIES = {family.id: family for family in _FAMILIES}

# No family of CLBlast's: a plain GEMM call, with all of a job's winners or with none.
WHOLE_GEMM = Family("gemm", "", [{"Tuned": _FLAG}], [], [], _GEMM_FORM, _product)


def family_named(text: str) -> Family:
    wanted = text.strip().lower().replace("_", "").replace("-", "")
    for family in _FAMILIES:
        if wanted == family.camel.lower():
            return family
    raise InputError(f"unknown CLBlast family {text!r}. Choose from all, {', '.join(FAMILIES)}")
