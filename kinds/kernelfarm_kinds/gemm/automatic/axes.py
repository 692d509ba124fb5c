"""The axes that families share. A tile comes with the depth and stages that suit it; later axes vary them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from kernelfarm_kinds.gemm.automatic.traits import Traits
from kernelfarm_kinds.gemm.matrix_tile import MatrixTile, wave_instruction
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.tiling import WIDEST_ACCESS_BYTES
from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.spaces import Axis

AS_THE_TILE_SAYS: Json = {}
# Every matrix path has this tile, if it takes a type at all.
PLAIN_TILE = MatrixTile(64, 64, 1, 1, warpgroups=True, side=16)


def axes_of(tiles: Sequence[Json], splits: Sequence[Json], **parameters: Sequence[object]) -> list[Axis]:
    others = (Axis(name, tuple(values)) for name, values in parameters.items())
    return [Axis("Tile", tuple(tiles)), Axis("Split", tuple(splits)), *others]


def splits_of(counts: Sequence[int], algorithm: str) -> list[Json]:
    # Parts are summed in a fixed order, which gives the same result every time. Atomics would not.
    return [{"GlobalSplitU": count, "GlobalSplitUAlgorithm": algorithm} for count in counts]


def repacking(*choices: tuple[bool, bool]) -> list[Json]:
    return [{"RepackA": a, "RepackB": b} for a, b in dict.fromkeys(choices)]


def has_matrix_cores(problem_type: ProblemType, architecture: Architecture) -> bool:
    """Says whether mma, MFMA or WMMA takes the type."""
    return wave_instruction(PLAIN_TILE, problem_type, architecture, 1) is not None


class GpuFamily(ABC):
    """What the families for GPUs have in common."""

    def __init__(self, problem_type: ProblemType, architecture: Architecture, traits: Traits) -> None:
        self.problem_type, self.architecture, self.traits = problem_type, architecture, traits
        self.bytes = problem_type.data_type.bytes
        self.widest = WIDEST_ACCESS_BYTES // self.bytes
        self.k_contiguous = problem_type.transpose_a, not problem_type.transpose_b
        self.skinny = bool(traits.skinny_m or traits.skinny_n)
        self.nvidia = architecture.vendor == "nvidia"

    @abstractmethod
    def axes(self) -> list[Axis]:
        """Returns the tile, the split of K, and other axes that list their likeliest value first."""

    def _splits(self) -> list[Json]:
        if self.architecture.vendor == "generic":
            return splits_of((1, 2, 4, 8, 16, 64), "MultipleBuffer")
        if self.traits.short_k:
            return splits_of((1,), "MultipleBuffer")
        fixed = splits_of((1, 2, 3, 4, 6, 8, 16, 32, 64), "MultipleBufferSingleKernel")
        if self.problem_type.grouped:
            return fixed[:4]
        return [*fixed, {"StreamK": 2}, {"StreamK": 2, "PersistentKernel": 2}]

    def _loads(self, worth_turning: tuple[bool, bool]) -> list[Json]:
        """Returns the ways to load A and B: as they are, and repacked where one is unaligned or worth transposing."""
        widths = self.traits.load_width_a, self.traits.load_width_b
        a, b = (turn or width < self.widest for turn, width in zip(worth_turning, widths, strict=True))
        choices = repacking((False, False)) if self.skinny else repacking((False, False), (a, b))
        return [
            each
            | {
                f"GlobalLoadVectorWidth{name}": self.widest if each[f"Repack{name}"] else width
                for name, width in zip("AB", widths, strict=True)
            }
            for each in choices
        ]

    def _read_once(self) -> list[Json]:
        """Returns the choices of non-temporal loads. A skinny product reads its long operand only once."""
        long_a = bool(self.traits.skinny_n) or not self.traits.skinny_m
        once: Json = {"NonTemporalA": int(long_a), "NonTemporalB": int(bool(self.traits.skinny_m))}
        return [{}] if not self.nvidia else [once, {}] if self.skinny else [{}, once]
