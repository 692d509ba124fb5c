"""The spaces that the farm picks when it is given only a problem type and sizes."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernelfarm_shared.architectures import Architecture, KernelPath
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.gemm.problem_type import ProblemType
from kernelfarm_shared.gemm.promises import broken_promise
from kernelfarm_shared.gemm.size import Size
from kernelfarm_shared.gemm.solution import Solution
from kernelfarm_shared.gemm.space import GemmSpace
from kernelfarm_shared.gemm.tiling import INSTRUCTION_DEPTH_BYTES, SWIZZLE_BYTES, ceil_div
from kernelfarm_shared.spaces import Axis, Point, SizeKey

# Up to this side a product is bound by memory, and matrix instructions may not pay.
_SKINNY_SIDE = 16
# Above this many outputs wgmma's large tiles fill a card, and mma.sync cannot catch up.
_MANY_OUTPUTS = 1 << 22
_FIRST_TILES = 8
_FIRST_POINTS_PER_TILE = 3


@dataclass(frozen=True)
class AutomaticSpace(GemmSpace):
    """Its first axis is the tile and its second the split of K. Every other axis lists its likeliest value first."""

    def first_points(self, size: SizeKey, compute_units: int) -> Sequence[Point]:
        dimensions = Size.of(self.problem_type, size)
        estimates: list[tuple[float, list[Point]]] = []
        for tile, split in itertools.product(*(range(len(axis.values)) for axis in self.axes[:2])):
            if found := list(itertools.islice(self.runnable((tile, split), dimensions), _FIRST_POINTS_PER_TILE)):
                estimates.append((_estimate(found[0][1], dimensions, compute_units), [point for point, _ in found]))
        best = [points for _, points in sorted(estimates)[:_FIRST_TILES]]
        return [point for rank in itertools.zip_longest(*best) for point in rank if point]

    def runnable(self, tile_and_split: Point, size: Size) -> Iterator[tuple[Point, Solution]]:
        """The likeliest point, and then those that differ from it on one axis."""
        likeliest = (*tile_and_split, *[0] * (len(self.axes) - 2))
        neighbours = (
            (*likeliest[:place], index, *likeliest[place + 1 :])
            for place, axis in enumerate(self.axes[2:], start=2)
            for index in range(1, len(axis.values))
        )
        for point in itertools.chain([likeliest], neighbours):
            solution = self.resolve(point)
            if isinstance(solution, Solution) and not broken_promise(self.problem_type, solution, size):
                yield point, solution


def _estimate(solution: Solution, size: Size, compute_units: int) -> float:
    """A rough time, in multiply-adds of one compute unit. It only orders the first candidates."""
    tile_m, tile_n = solution.macro_tile
    split = solution.global_split_u
    per_load = 16 if solution.path is KernelPath.VECTOR else 96
    waves = ceil_div(ceil_div(size.m, tile_m) * ceil_div(size.n, tile_n) * size.batch * split, compute_units)
    slabs = ceil_div(size.k, solution.depth_u * split) + 2
    per_k: float = tile_m * tile_n + per_load * (tile_m + tile_n)
    if solution.thread_tile:
        per_k += 2 * tile_m * tile_n * sum(1 / side for side in solution.thread_tile)
    adding_parts = 0 if split == 1 else per_load * (8 * split * size.m * size.n * size.batch / compute_units + 20_000)
    return waves * slabs * solution.depth_u * per_k + adding_parts


def automatic_spaces(
    problem_type: ProblemType, sizes: Sequence[SizeKey], architecture: Architecture
) -> list[GemmSpace]:
    """One space for each path, over the sizes on which that path has a chance."""

    def space(axes: Sequence[Axis], chosen: Sequence[SizeKey]) -> AutomaticSpace:
        return AutomaticSpace(problem_type, architecture, chosen, axes, exhaustive=False)

    def served_by(path: KernelPath, axes: Sequence[Axis]) -> list[SizeKey]:
        def serves(size: SizeKey) -> bool:
            candidates = space(axes, ()).runnable((0, 0), Size.of(problem_type, size))
            return any(solution.path is path for _, solution in candidates)

        return [size for size in sizes if serves(size)] if path in architecture.paths else []

    element_bytes = min(problem_type.data_type.bytes, 8)
    wgmma_axes, mma_axes = _wgmma_axes(element_bytes), _mma_axes(element_bytes)
    wgmma, mma = served_by(KernelPath.WGMMA, wgmma_axes), served_by(KernelPath.MMA, mma_axes)
    large = {size for size in wgmma if size[0] * size[1] >= _MANY_OUTPUTS}
    on_tensor_cores = {size for size in (*wgmma, *mma) if min(size[0], size[1], size[3]) > _SKINNY_SIDE}
    spaces: list[GemmSpace] = [
        space(wgmma_axes, wgmma),
        space(mma_axes, [size for size in mma if size not in large]),
        space(_vector_axes(element_bytes), [size for size in sizes if size not in on_tensor_cores]),
    ]
    return [each for each in spaces if each.sizes]


def _axes(tiles: Sequence[Json], **parameters: Sequence[object]) -> list[Axis]:
    # Summing parts in a fixed order gives the same result every time, which atomics do not.
    parameters = {"GlobalSplitU": (1, 2, 4, 8, 16, 64), **parameters, "GlobalSplitUAlgorithm": ["MultipleBuffer"]}
    return [Axis("Tile", tuple(tiles)), *(Axis(name, tuple(values)) for name, values in parameters.items())]


def _load_widths(element_bytes: int) -> list[int]:
    """The narrow ones are for leading dimensions that the widest does not divide."""
    return sorted({16 // element_bytes, max(4 // element_bytes, 1), 1}, reverse=True)


def _vector_axes(element_bytes: int) -> list[Axis]:
    square = itertools.product(
        ((16, 16, 1), (16, 8, 1), (8, 16, 1), (32, 8, 1), (8, 8, 1)), ((8, 8), (16, 8), (8, 16), (8, 4), (4, 4), (2, 2))
    )
    tall = [
        ((64, 1, 4), (1, 1)),
        ((32, 1, 8), (1, 1)),
        ((16, 1, 16), (1, 1)),
        ((16, 2, 8), (2, 2)),
        ((16, 4, 4), (4, 4)),
    ]
    wide = [((n, m, k), tile) for (m, n, k), tile in tall]
    return _axes(
        [{"WorkGroup": group, "ThreadTile": tile} for group, tile in (*square, *tall, *wide)],
        DepthU=(8, 16, 32, 64),
        GlobalReadVectorWidth=_load_widths(element_bytes),
        PrefetchGlobalRead=(2, 1, 0),
        PrefetchLocalRead=(0, 1),
        LdsPad=[{"LdsPadA": pad, "LdsPadB": pad} for pad in (16 // element_bytes, 0)],
        EdgeType=("ShiftPtr", "Branch"),
        WorkGroupMapping=(8, 1),
    )


def _mma_axes(element_bytes: int) -> list[Axis]:
    k = INSTRUCTION_DEPTH_BYTES // element_bytes
    warps = ((32, 32), (64, 64), (64, 32), (32, 64), (32, 16), (16, 32), (16, 16))
    grids = ((2, 2), (4, 2), (2, 4), (4, 1), (1, 4))
    return _axes(
        [{"MatrixInstruction": (8, 16, k, 1, 1, m // 8, n // 16, *grid)} for m, n in warps for grid in grids],
        GlobalReadVectorWidth=_load_widths(element_bytes),
        DepthU=(4 * k, 2 * k, 8 * k),
        PrefetchGlobalRead=(2, 3, 1, 5),
        EdgeType=("Branch", "ShiftPtr"),
        WorkGroupMapping=(8, 1),
    )


def _wgmma_axes(element_bytes: int) -> list[Axis]:
    k, span = INSTRUCTION_DEPTH_BYTES // element_bytes, SWIZZLE_BYTES // element_bytes
    # The warpgroup's side along M, its repeats along N, and the warpgroups along M and N.
    shapes = [(m, 1, 1, groups) for m in (128, 256, 192, 64) for groups in (2, 1)]
    shapes += [(128, 2, 1, 2), (128, 2, 2, 1), (64, 2, 1, 2), (32, 1, 1, 1), (16, 1, 1, 1), (16, 1, 1, 2)]
    return _axes(
        [{"MatrixInstruction": (m, 64, k, 1, 1, 1, *rest)} for m, *rest in shapes],
        PrefetchGlobalRead=(3, 5, 4, 2, 7),
        StoreRemapVectorWidth=(8, 0),
        WorkGroupMapping=(16, 8, 4, 32, 1),
        PersistentKernel=(1, 0, 2),
        DepthU=(span, 2 * span),
    )
