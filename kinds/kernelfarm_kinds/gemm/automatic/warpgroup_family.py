"""The axes of the kernels for Hopper's wgmma."""

from typing import NamedTuple

from kernelfarm_kinds.gemm.automatic.axes import AS_THE_TILE_SAYS, GpuFamily, axes_of, splits_of
from kernelfarm_kinds.gemm.tiling import STORE_BOX_BYTES, SWIZZLE_BYTES, WARPGROUP_SIDE, round_up
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.spaces import Axis


class _Shape(NamedTuple):
    """A tile. Its warpgroups lie along N, and each has `m` rows and `repeats` times 64 columns."""

    m: int
    warpgroups: int = 1
    repeats: int = 1
    # If fewer than 64 columns are used.
    columns: int = 0
    ping_pong: bool = False
    # If so, the rows above are the tile's columns, and the other way round.
    transposed: bool = False


# There are many widths, so that for any size one of them fills the last wave of groups.
_SHAPES = [
    *(_Shape(m, 2) for m in range(256, 32, -16)),
    *(_Shape(m) for m in (192, 160, 128, 112, 96, 80, 64, 48, 32)),
    *(_Shape(m, 3) for m in (160, 144, 128, 64)),
    *(_Shape(m, 2, repeats=2) for m in (128, 104)),
    *(_Shape(m, repeats=2, ping_pong=True) for m in (208, 192, 176, 160, 128, 112, 96)),
    _Shape(192, ping_pong=True),
    *(_Shape(m, columns=32) for m in (64, 32)),
]
_TRANSPOSED_SHAPES = [
    *(_Shape(n, 2, transposed=True) for n in range(72, 248, 8) if n % WARPGROUP_SIDE),
    *(_Shape(n, transposed=True) for n in (72, 80, 88, 96, 104, 112, 136, 152, 160, 168, 200, 224)),
    *(_Shape(n, 2, repeats=2, transposed=True) for n in (72, 88, 104, 120)),
    *(_Shape(n, repeats=2, ping_pong=True, transposed=True) for n in (96, 112, 144, 160, 176, 200)),
]
_GROUPED_SHAPES = [
    *(_Shape(m, warpgroups) for m in (256, 192, 128, 64) for warpgroups in (2, 1)),
    *(_Shape(128, 2, repeats=2), _Shape(160, 2), _Shape(96, 2), _Shape(96), _Shape(48, 2), _Shape(32, 2), _Shape(32)),
    *(_Shape(m, columns=32) for m in (64, 32)),
]
_MOST_AHEAD = 11
# Splits of K within one launch, each with its cluster along M, N and K.
_SPLITS = [*((count, (1, 1, count)) for count in (2, 3, 4, 6, 8)), (16, (1, 1, 2)), (56, (1, 1, 8))]
_MULTICASTS = [(count, (*pair, count)) for count in (1, 2, 4) for pair in ((1, 2), (2, 1))]
# These leave some compute units idle. That pays only where TMA is slow, as it is on rows that lie across cache lines.
_WIDE_MULTICASTS = [(1, (*sharers, 1)) for sharers in ((2, 2), (1, 4), (4, 1))]


class WarpgroupFamily(GpuFamily):
    def axes(self) -> list[Axis]:
        traits, grouped = self.traits, self.problem_type.grouped
        repack_a, repack_b = (
            not mappable or not (along_k or self.bytes == 2)
            for mappable, along_k in zip(traits.mappable, self.k_contiguous, strict=False)
        )
        fixed = {"RepackA": repack_a, "RepackB": repack_b, "StoreVectorWidth": traits.store_width, "TrimEdges": True}
        return axes_of(
            # The instruction for integers has fewer widths.
            [self._tile(each) for each in self._shapes() if each.m <= 32 or each.m % 16 == 0 or not self._is_integer],
            self._splits() if grouped else self._splits_and_clusters(),
            PrefetchGlobalRead=self._slabs_ahead(),
            PersistentKernel=(0, AS_THE_TILE_SAYS) if grouped else (AS_THE_TILE_SAYS,),
            WorkGroupMapping=(1,) if self.skinny else (16, 4),
            StoreRemapVectorWidth=(8,) if traits.mappable[2] and not self.skinny else (0,),
            DepthU=(AS_THE_TILE_SAYS, SWIZZLE_BYTES // self.bytes),
            ReadOnce=self._read_once(),
            Fixed=[fixed],
        )

    @property
    def _is_integer(self) -> bool:
        return self.problem_type.scalars.a.is_integer

    def _slabs_ahead(self) -> list[Json | int]:
        """The deepest ring that fits hides the memory best, but starts later and leaves less room for storing."""
        if self.skinny or self.traits.short_k or self.problem_type.grouped:
            return [AS_THE_TILE_SAYS, 3, 2]
        return [_MOST_AHEAD, AS_THE_TILE_SAYS, 3] if self.traits.long_k else [AS_THE_TILE_SAYS, 5, 3, _MOST_AHEAD]

    def _shapes(self) -> list[_Shape]:
        traits = self.traits
        if traits.skinny_n:
            return [_Shape(m, columns=max(traits.skinny_n, 8)) for m in (256, 224, 128, 112, 96, 64, 48, 32, 16)]
        if traits.skinny_m:
            m = max(traits.skinny_m, 8)
            return [_Shape(m, 2), _Shape(m), _Shape(m, columns=32), _Shape(m, columns=16)]
        if self.problem_type.grouped:
            return _GROUPED_SHAPES
        return _SHAPES + _TRANSPOSED_SHAPES if traits.ragged_n and traits.mappable[2] else _SHAPES

    def _tile(self, shape: _Shape) -> Json:
        traits, span = self.traits, SWIZZLE_BYTES // self.bytes
        sides = shape.m, shape.columns or WARPGROUP_SIDE * shape.repeats * shape.warpgroups
        slab = SWIZZLE_BYTES * sum(
            side if along_k or self.bytes != 2 else round_up(side, span)
            for side, along_k in zip(sides[::-1] if shape.transposed else sides, self.k_contiguous, strict=True)
        )
        spans = 1 if traits.short_k else 4 if slab <= 7 << 10 else 2 if slab <= 14 << 10 else 1
        warps = 4 * (2 if shape.ping_pong else shape.warpgroups)
        room = self.architecture.local_memory_bytes - warps * 2 * STORE_BOX_BYTES - 2048
        # Of a grouped product's groups, some find no tile. Two for each unit keep the memory busy meanwhile.
        sharers = 2 if self.problem_type.grouped and self.skinny else 1
        stages = min(room // (spans * slab * sharers), 3 if traits.short_k else 8)
        resident = min(room // (stages * spans * slab + (16 << 10)), 256 // shape.m, 4)
        if resident < 2 or warps * shape.m * shape.repeats > 1024 or shape.ping_pong:
            # A group that is alone on its unit hides its stores by fetching far into its next tiles.
            stages, resident = min(room // (spans * slab * sharers), 8), 1
        return {
            "MatrixInstruction": (shape.m, WARPGROUP_SIDE, span // 4, 1, 1, 1, shape.repeats, 1, shape.warpgroups),
            "WarpgroupColumns": shape.columns,
            "PingPong": shape.ping_pong,
            "TransposeTile": shape.transposed,
            "DepthU": spans * span,
            "PrefetchGlobalRead": stages - 1,
            "PersistentKernel": resident,
        }

    def _splits_and_clusters(self) -> list[Json]:
        multicasts = [] if self.skinny else _MULTICASTS + (_WIDE_MULTICASTS if self.traits.across_lines else [])
        in_clusters = [
            splits_of([count], "MultipleBufferSingleKernel")[0] | {"ClusterShape": cluster}
            for count, cluster in _SPLITS + multicasts
            if count == 1 or not self.traits.short_k
        ]
        whole: list[Json] = [{}, {"PersistentKernel": 0}]
        if self.traits.short_k:
            return whole + in_clusters
        # A second launch adds many large parts sooner than the last group to arrive does.
        return [
            *whole,
            *in_clusters,
            *splits_of(() if self.skinny else (4, 8, 16, 32), "MultipleBuffer"),
            {"StreamK": 2},
        ]

    def _read_once(self) -> list[Json]:
        if long_input := self.traits.long_input:
            return [{f"NonTemporal{long_input}": 1}, {}]
        return super()._read_once()
