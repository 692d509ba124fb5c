"""The axes of each family of kernels. A tile comes with the depth and stages that suit it; later axes vary them."""

import itertools
from collections.abc import Iterator, Sequence

from kernelfarm_kinds.gemm.automatic.traits import Traits
from kernelfarm_kinds.gemm.matrix_tile import MatrixTile, warpgroup_instruction, wave_instruction
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.tiling import STORE_BYTES_PER_WARP, SWIZZLE_BYTES, WIDEST_ACCESS_BYTES
from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.spaces import Axis

AS_THE_TILE_SAYS: Json = {}


def families(problem_type: ProblemType, architecture: Architecture, traits: Traits) -> list[list[Axis]]:
    if architecture.cpu:
        return [_cpu(problem_type, traits)]
    maker, tile = _Gpu(problem_type, architecture, traits), MatrixTile(64, 64, 1, 1, warpgroups=True, side=16)
    found = [maker.slabs()]
    # A grouped product is never repacked, so wgmma must be able to read it as it lies.
    as_it_lies = all(traits.mappable[:2]) and (problem_type.transpose_a or problem_type.data_type.bytes == 2)
    if warpgroup_instruction(tile, problem_type, architecture, (True, True)) and (
        as_it_lies or not problem_type.grouped
    ):
        found.append(maker.warpgroups())
    if wave_instruction(tile, problem_type, architecture, 1):
        found.append(maker.waves())
    if traits.skinny_m or traits.skinny_n or traits.skinny_k:
        found.append(maker.direct())
    return found


def axes_of(tiles: Sequence[Json], splits: Sequence[Json], **parameters: Sequence[object]) -> list[Axis]:
    others = (Axis(name, tuple(values)) for name, values in parameters.items())
    return [Axis("Tile", tuple(tiles)), Axis("Split", tuple(splits)), *others]


def splits_of(counts: Sequence[int], algorithm: str) -> list[Json]:
    # Parts are summed in a fixed order, which gives the same result every time. Atomics would not.
    return [{"GlobalSplitU": count, "GlobalSplitUAlgorithm": algorithm} for count in counts]


def _repacking(*choices: tuple[bool, bool]) -> list[Json]:
    return [{"RepackA": a, "RepackB": b} for a, b in dict.fromkeys(choices)]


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
    packs = not (traits.skinny_m or traits.skinny_n or traits.skinny_k)
    return axes_of(
        tiles,
        splits_of((1, 4, 16), "MultipleBuffer"),
        WorkGroup=((4, 8, 1), (2, 16, 1), (1, 32, 1), (8, 4, 1)),
        Repack=_repacking((packs, False), (not packs, False), (True, True)),
        DepthU=(4, 1, 8),
        Fixed=[{"BypassLds": True, "PrefetchGlobalRead": 0, "GlobalLoadVectorWidthB": 1, "WorkGroupMapping": 1}],
    )


class _Gpu:
    def __init__(self, problem_type: ProblemType, architecture: Architecture, traits: Traits) -> None:
        self.problem_type, self.architecture, self.traits = problem_type, architecture, traits
        self.bytes = problem_type.data_type.bytes
        self.widest = WIDEST_ACCESS_BYTES // self.bytes
        self.k_contiguous = problem_type.transpose_a, not problem_type.transpose_b
        self.skinny = bool(traits.skinny_m or traits.skinny_n)
        self.nvidia = architecture.vendor == "nvidia"

    def warpgroups(self) -> list[Axis]:
        traits, span = self.traits, SWIZZLE_BYTES // self.bytes
        # The warpgroup's side along M, its repeats along N, the warpgroups along M and N, and the columns used.
        shapes = [(m, 1, 1, groups, 0) for m in (256, 192, 128, 64) for groups in (2, 1)]
        shapes += [(128, 2, 1, 2, 0), (160, 1, 1, 2, 0), (96, 1, 1, 2, 0), (96, 1, 1, 1, 0), (48, 1, 1, 2, 0)]
        shapes += [(32, 1, 1, 2, 0), (32, 1, 1, 1, 0), (64, 1, 1, 1, 32), (32, 1, 1, 1, 32)]
        if traits.skinny_n:
            shapes = [(m, 1, 1, 1, max(traits.skinny_n, 8)) for m in (256, 224, 128, 112, 96, 64, 48, 32, 16)]
        elif traits.skinny_m:
            m = max(traits.skinny_m, 8) if self.k_contiguous[0] or self.bytes != 2 else span
            shapes = [(m, 1, 1, 2, 0), (m, 1, 1, 1, 0), (m, 1, 1, 1, 32), (m, 1, 1, 1, 16)]
        tiles: list[Json] = []
        for m, repeat_n, groups_m, groups_n, columns in shapes:
            slab = SWIZZLE_BYTES * (m * groups_m + (columns * self.k_contiguous[1] or 64 * repeat_n * groups_n))
            spans = 1 if traits.short_k else 4 if slab <= 7 << 10 else 2 if slab <= 14 << 10 else 1
            room = self.architecture.local_memory_bytes - 4 * groups_m * groups_n * STORE_BYTES_PER_WARP - 2048
            # Of a grouped product's groups, some find no tile. Two for each unit keep the memory busy meanwhile.
            sharers = 2 if self.problem_type.grouped and self.skinny else 1
            stages = min(room // (spans * slab * sharers), 3 if traits.short_k else 8)
            tiles.append(
                {
                    "MatrixInstruction": (m, 64, span // 4, 1, 1, 1, repeat_n, groups_m, groups_n),
                    "WarpgroupColumns": columns,
                    "DepthU": spans * span,
                    "PrefetchGlobalRead": stages - 1,
                    "PersistentKernel": max(min(room // (stages * spans * slab + (16 << 10)), 256 // m, 4), 1),
                }
            )
        repack_a, repack_b = (
            not mappable or not (along_k or self.bytes == 2)
            for mappable, along_k in zip(traits.mappable, self.k_contiguous, strict=False)
        )
        return axes_of(
            tiles,
            self._splits(),
            PrefetchGlobalRead=(AS_THE_TILE_SAYS, 3, 2, 5),
            PersistentKernel=(0, AS_THE_TILE_SAYS) if self.problem_type.grouped else (AS_THE_TILE_SAYS, 0, 2),
            WorkGroupMapping=(1,) if self.skinny else (16, 8, 4, 1),
            StoreRemapVectorWidth=(8, 0) if traits.mappable[2] and not self.skinny else (0,),
            DepthU=(AS_THE_TILE_SAYS, span, 2 * span),
            ReadOnce=self._read_once(),
            Fixed=[{"RepackA": repack_a, "RepackB": repack_b, "StoreVectorWidth": traits.store_width}],
        )

    def waves(self) -> list[Axis]:
        traits = self.traits
        # A wave's tile, and the waves along M, N and K.
        shapes = [(64, 64, 2, 2, 1), (64, 64, 4, 2, 1), (64, 32, 2, 4, 1), (32, 64, 4, 2, 1), (64, 32, 2, 2, 1)]
        shapes += [(32, 64, 2, 2, 1), (32, 32, 4, 2, 1), (32, 32, 2, 2, 1), (32, 16, 2, 4, 1), (32, 16, 2, 2, 1)]
        shapes += [(16, 16, 4, 2, 1), (16, 16, 2, 2, 1), (32, 32, 1, 1, 1), (16, 16, 2, 2, 2), (16, 16, 1, 1, 1)]
        if self.skinny:
            short = max(min(filter(None, (traits.skinny_m, traits.skinny_n))), 16)
            tall = [(32, short, 4, 1, 1), (16, short, 4, 1, 1), (16, short, 4, 1, 2), (16, short, 2, 1, 4)]
            tall += [(16, short, 1, 1, 4), (short, short, 1, 1, 1)]
            shapes = tall if traits.skinny_n else [(n, m, along_n, along_m, k) for m, n, along_m, along_n, k in tall]
        depth = max(64 // self.bytes, 16)
        tiles: list[Json] = [
            {
                "MatrixInstruction": (16, 16, 4, 1, 1, m // 16, n // 16, along_m, along_n),
                "WorkGroup": (32, 1, along_k),
                "DepthU": depth * along_k * (2 if m * n <= 512 and not traits.skinny_k else 1),
            }
            for m, n, along_m, along_n, along_k in shapes
            if m * n * max(self.bytes, 4) <= 64 * 64 * 4
        ]
        return axes_of(
            tiles,
            self._splits(),
            PrefetchGlobalRead=((1, 2) if traits.short_k else (2, 3, 1, 5)) if self.nvidia else (1, 0),
            LateCopy=(False,) if self.skinny or not self.nvidia else (self.bytes == 8, self.bytes != 8),
            PrefetchLocalRead=(0,),
            DepthU=(AS_THE_TILE_SAYS, depth // 2, 2 * depth, 4 * depth),
            Loads=self._loads((False, False)),
            EdgeType=("ShiftPtr", "Branch"),
            WorkGroupMapping=(1,) if self.skinny else (8, 1, 16),
            Fixed=[{"StoreVectorWidth": traits.store_width}],
        )

    def slabs(self) -> list[Axis]:
        traits = self.traits
        shapes = [((32, 8, 1), (8, 16)), ((16, 16, 1), (16, 8)), ((16, 8, 1), (8, 16)), ((16, 16, 1), (8, 8))]
        shapes += [((16, 8, 1), (8, 8)), ((8, 16, 1), (8, 8)), ((16, 16, 1), (8, 4)), ((16, 8, 2), (8, 8))]
        shapes += [((8, 8, 4), (8, 8)), ((16, 16, 1), (4, 4)), ((8, 8, 4), (8, 4)), ((16, 8, 2), (4, 4))]
        shapes += [((8, 8, 1), (4, 4)), ((8, 8, 4), (4, 4)), ((4, 32, 1), (12, 4)), ((4, 16, 4), (12, 4))]
        if self.skinny:
            threads = max(min(filter(None, (traits.skinny_m, traits.skinny_n))) // 4, 1)
            tall = [(along, threads, max(256 // (along * threads), 1)) for along in (32, 16, 8, 4)]
            shapes = [((m, n, k) if traits.skinny_n else (n, m, k), (4, 4)) for m, n, k in tall] + shapes[-4:-2]
        tiles: list[Json] = [
            {"WorkGroup": group, "ThreadTile": tile, "DepthU": max(16, (4 if self.skinny else 8) * group[2])}
            for group, tile in shapes
            if tile[0] * tile[1] * max(self.bytes, 4) <= 512
        ]
        can_copy = self.nvidia and self.bytes >= 4
        pipelines: list[Json] = [{"AsyncCopy": True, "PrefetchGlobalRead": ahead} for ahead in (2, 4) * can_copy]
        return axes_of(
            tiles,
            self._splits(),
            Pipeline=[*pipelines, {"PrefetchGlobalRead": 2}, {"PrefetchGlobalRead": 1}],
            DepthU=(AS_THE_TILE_SAYS, 8, 32),
            Loads=self._loads(self.k_contiguous),
            WarpLanesM=(8, 4, 0),
            PrefetchLocalRead=(0, 1),
            EdgeType=("ShiftPtr", "Branch"),
            WorkGroupMapping=(1,) if self.skinny else (8, 1),
            Fixed=[{"LdsPadA": self.widest, "LdsPadB": self.widest, "StoreVectorWidth": traits.store_width}],
        )

    def direct(self) -> list[Axis]:
        traits = self.traits
        tiles = list(self._streaming_tiles() if self.skinny else ())
        if traits.skinny_k:
            rows = max(WIDEST_ACCESS_BYTES // self.problem_type.dest_type.bytes, 2)
            groups = (32, 8, 1), (64, 4, 1), (128, 1, 1), (8, 8, 1)
            tiles += [
                {"WorkGroup": group, "ThreadTile": (rows, columns), "DepthU": min(traits.skinny_k, 4)}
                for group, columns in itertools.product(groups, (4, 8, 2))
            ]
        loads = self._loads((False, False))[0]
        return axes_of(
            tiles,
            self._splits(),
            PrefetchGlobalRead=(1, 0),
            PersistentKernel=(0, 2, 4),
            ReadOnce=self._read_once(),
            Fixed=[loads | {"BypassLds": True, "VectorWidth": 16 // min(self.bytes, 4), "WorkGroupMapping": 1}],
        )

    def _streaming_tiles(self) -> Iterator[Json]:
        """Yields tiles that read the long operand once, in vectors, along whichever way it is contiguous."""
        traits = self.traits
        tall = bool(traits.skinny_n) and traits.skinny_n <= (traits.skinny_m or traits.skinny_n)
        short = min(traits.skinny_n if tall else traits.skinny_m, 16)
        # Threads along the long side and along K, each thread's share of the long side, and its values of K in a step.
        if self.k_contiguous[not tall]:
            grids = (1, 256, 2), (1, 256, 4), (1, 128, 4), (2, 128, 4), (4, 64, 2), (4, 32, 4), (8, 32, 1), (8, 32, 2)
            shapes = [(*grid, self.widest) for grid in grids]
        else:
            shapes = [(along, 256 // along, self.widest, 4) for along in (2, 4, 8, 16, 32)]
        for (along, along_k, share, dot), steps in itertools.product(shapes, (2, 1, 4)):
            if steps * dot * (share + short) * self.bytes <= 640 and share * short <= 64:
                yield {
                    "WorkGroup": (along, 1, along_k) if tall else (1, along, along_k),
                    "ThreadTile": (share, short) if tall else (short, share),
                    "LocalDotLayout": dot,
                    "DepthU": steps * along_k * dot,
                }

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
        choices = _repacking((False, False)) if self.skinny else _repacking((False, False), (a, b))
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
