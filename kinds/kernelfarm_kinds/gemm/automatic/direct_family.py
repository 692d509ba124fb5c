"""The axes of the kernels for skinny products, which read their operands straight into registers."""

import itertools
from collections.abc import Iterator

from kernelfarm_kinds.gemm.automatic.axes import GpuFamily, axes_of, has_matrix_cores
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.spaces import Axis


class DirectFamily(GpuFamily):
    def axes(self) -> list[Axis]:
        traits = self.traits
        tiles = list(self._streaming_tiles() if self.skinny else ())
        if traits.skinny_k:
            tiles += self._storing_tiles()
        loads = self._loads((False, False))[0] | {"StoreVectorWidth": traits.store_width}
        return axes_of(
            tiles,
            self._splits(),
            PrefetchGlobalRead=(1, 0),
            PersistentKernel=(0, 2, 4),
            ReadOnce=self._read_once(),
            Fixed=[loads | {"BypassLds": True, "WorkGroupMapping": 1}],
        )

    def _storing_tiles(self) -> Iterator[Json]:
        """Yields tiles for a short K. A thread's runs are as wide as D allows, so that a warp's stores are adjacent."""
        widest, depth = self.traits.store_width, min(self.traits.skinny_k, 4)
        shapes = [(widest, widest * runs, columns) for runs in (1, 2, 4) for columns in (2, 4, 8)]
        # The smallest products end soonest if each thread has next to nothing to do.
        shapes += [(min(widest, 2), min(widest, 2), columns) for columns in (1, 4)]
        for group, (width, rows, columns) in itertools.product(
            ((32, 8, 1), (32, 4, 1), (128, 1, 1), (8, 8, 1)), shapes
        ):
            if rows <= max(widest, 4):
                yield {"WorkGroup": group, "ThreadTile": (rows, columns), "VectorWidth": width, "DepthU": depth}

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
        # Widening many 8-bit floats makes a kernel take ten seconds to compile, and matrix cores are faster anyway.
        is_outdone = self.problem_type.scalars.a.is_float8 and has_matrix_cores(self.problem_type, self.architecture)
        most_loaded = 128 if is_outdone else 640 // self.bytes
        for (along, along_k, share, dot), steps in itertools.product(shapes, (2, 1, 4)):
            if steps * dot * (share + short) <= most_loaded and share * short <= 64:
                yield {
                    "WorkGroup": (along, 1, along_k) if tall else (1, along, along_k),
                    "ThreadTile": (share, short) if tall else (short, share),
                    "VectorWidth": 16 // min(self.bytes, 4),
                    "LocalDotLayout": dot,
                    "DepthU": steps * along_k * dot,
                }
