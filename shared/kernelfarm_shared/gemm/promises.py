"""What a kernel assumes of a size. A size that breaks a promise is skipped, never launched."""

from collections.abc import Iterator

from kernelfarm_shared.architectures import KernelPath
from kernelfarm_shared.gemm.problem_type import ProblemType
from kernelfarm_shared.gemm.size import Layout, Size
from kernelfarm_shared.gemm.solution import EdgeType, Solution

_TENSOR_MAP_ALIGNMENT = 16
# Kernels count in 32 bits, and step a little past the last tile or slab.
_LARGEST_DIMENSION = 1 << 30
_LARGEST_OFFSET = 1 << 32


def broken_promise(problem_type: ProblemType, solution: Solution, size: Size) -> str | None:
    return next(_broken_promises(problem_type, solution, size), None)


def _broken_promises(problem_type: ProblemType, solution: Solution, size: Size) -> Iterator[str]:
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

    if 0 in (size.m, size.n, size.batch):
        yield "D is empty, so there is nothing to time"
    leading = max(size.a.leading, size.b.leading, size.c.leading, size.d.leading)
    if max(size.m, size.n, size.k, leading) > _LARGEST_DIMENSION:
        yield f"a dimension is above {_LARGEST_DIMENSION}"
    if leading * max(tile_m, tile_n, solution.depth_u) >= _LARGEST_OFFSET:
        yield f"with a leading dimension of {leading}, offsets within a tile do not fit 32 bits"

    if solution.path is KernelPath.WGMMA:
        yield from _unmappable("A", size.a, problem_type.data_type.bytes)
        yield from _unmappable("B", size.b, problem_type.data_type.bytes)
        if solution.store_remap_width:
            yield from _unmappable("D", size.d, problem_type.dest_type.bytes)


def _unmappable(name: str, layout: Layout, element_bytes: int) -> Iterator[str]:
    unit = _TENSOR_MAP_ALIGNMENT // element_bytes
    if layout.leading % unit or layout.batch_stride % unit:
        yield f"wgmma needs the leading dimension and batch stride of {name} to be multiples of {unit}"
    if not (layout.elements and layout.batch_stride):
        yield f"wgmma cannot map an empty or broadcast {name}"
