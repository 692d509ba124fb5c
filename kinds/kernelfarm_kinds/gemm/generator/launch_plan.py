"""The launches, scratch memory and tensor maps of a GEMM kernel."""

from collections.abc import Iterator

from kernelfarm_kinds.gemm.datatypes import Scalar
from kernelfarm_kinds.gemm.solution import SplitAlgorithm
from kernelfarm_kinds.gemm.tiling import REPACK_LANES, REPACK_WARPS, SWIZZLE_BYTES, Operand, Tiling
from kernelfarm_shared.architectures import KernelPath
from kernelfarm_shared.kernel import Argument, Expression, Launch, LaunchPlan, Scratch, TensorMap

_ELEMENTWISE_THREADS = 64
_OUTPUTS: Expression = ("mul", "m", "n", "batch")


def launch_plan(tiling: Tiling) -> LaunchPlan:
    solution = tiling.solution
    tiles: Expression = ("mul", ("ceil_div", "m", tiling.tile_m), ("ceil_div", "n", tiling.tile_n), "batch")
    pieces = ("max", ("ceil_div", "k", solution.depth_u), 1) if solution.stream_k else solution.global_split_u
    work: Expression = ("mul", tiles, pieces)
    groups = ("min", work, ("mul", "compute_units", solution.persistent_kernel)) if solution.persistent_kernel else work
    repacked = [each for each in tiling.operands if each.repacked]
    scratch = (*map(_packed, repacked), *_parts(tiling, groups if solution.stream_k else work))
    tensor_maps = _tensor_maps(tiling)
    arguments = _arguments(tiling, [each.name for each in scratch] + [each.name for each in tensor_maps])

    def launch(function: str, groups: Expression, threads: int) -> Launch:
        return Launch(function=function, groups=groups, threads=threads, arguments=arguments)

    launches = [launch("gemm", groups, solution.threads)]
    if repacked:
        launches.insert(0, launch("repack", ("add", *map(_repack_groups, repacked)), REPACK_LANES * REPACK_WARPS))
    if solution.global_split_u > 1 and not tiling.merges:
        per_output: Expression = ("ceil_div", _OUTPUTS, _ELEMENTWISE_THREADS)
        launches.append(launch("add_parts", per_output, _ELEMENTWISE_THREADS))
        if solution.split_algorithm is SplitAlgorithm.SINGLE_BUFFER:
            launches.insert(0, launch("clear_parts", per_output, _ELEMENTWISE_THREADS))
    variables = tuple(variable for each in repacked for variable in _packed_layout(tiling, each))
    return LaunchPlan(variables=variables, launches=tuple(launches), scratch=scratch, tensor_maps=tensor_maps)


def _arguments(tiling: Tiling, own_buffers: list[str]) -> tuple[Argument, ...]:
    """In the order of PARAMETERS in problem.cl.j2."""
    problem_type, compute = tiling.problem_type, tiling.problem_type.scalars.compute
    buffers = [*"abcd", *["bias"] * problem_type.bias, *["scale_a", "scale_b"] * problem_type.scaled, *own_buffers]
    factor = "float32" if compute is Scalar.HALF else compute.dtype_name("ocp")
    packed = [each.name for each in tiling.operands if each.repacked]
    typed = [
        *((name, "buffer") for name in buffers),
        *((name, factor) for name in ("alpha", "beta")),
        *((name, "int32") for name in ("m", "n", "batch", "k", "lda", "ldb", "ldc", "ldd")),
        *((f"{kind}_{name}", "int64") for kind in ("stride", "offset") for name in "abcd"),
        *(each for name in packed for each in ((f"packed_ld{name}", "int32"), (f"packed_stride_{name}", "int64"))),
    ]
    return tuple(Argument.model_validate({"name": name, "type": kind}) for name, kind in typed)


def _parts(tiling: Tiling, contributors: Expression) -> Iterator[Scratch]:
    solution = tiling.solution
    if tiling.merges:
        # A streaming group leaves at most two parts: the end of one tile, and the beginning of another.
        part_bytes = tiling.computing_threads * tiling.merged_per_thread * tiling.real_bytes
        yield Scratch(name="parts", bytes=("mul", contributors, part_bytes * (2 if solution.stream_k else 1)))
        yield Scratch(name="arrivals", bytes=("mul", contributors, 4), zeroed=True)
    elif solution.global_split_u > 1:
        count = 1 if solution.split_algorithm is SplitAlgorithm.SINGLE_BUFFER else solution.global_split_u
        yield Scratch(name="parts", bytes=("mul", _OUTPUTS, tiling.real_bytes, count))


def _shape(operand: Operand) -> tuple[str, str]:
    """As the product reads it: the length of a line, and the number of lines."""
    side = operand.side_name.lower()
    return ("k", side) if operand.k_contiguous else (side, "k")


def _packed_layout(tiling: Tiling, operand: Operand) -> Iterator[tuple[str, Expression]]:
    # An odd number of cache lines, so that the lines of the matrix do not compete for the same sets.
    unit = (64 if tiling.architecture.cpu else 128) // operand.scalar.bytes
    length, lines = _shape(operand)
    yield f"packed_ld{operand.name}", ("add", ("mul", ("ceil_div", length, 2 * unit), 2 * unit), unit)
    yield f"packed_stride_{operand.name}", ("mul", f"packed_ld{operand.name}", lines)


def _packed(operand: Operand) -> Scratch:
    name = operand.name
    return Scratch(name=f"packed_{name}", bytes=("mul", f"packed_stride_{name}", "batch", operand.scalar.bytes))


def _repack_groups(operand: Operand) -> Expression:
    blocks = (("ceil_div", side, block) for side, block in zip(_shape(operand), operand.repack_block, strict=True))
    return ("mul", *blocks, "batch")


def _tensor_maps(tiling: Tiling) -> tuple[TensorMap, ...]:
    if tiling.solution.path is not KernelPath.WGMMA:
        return ()
    maps = [
        _map(each.name, each.scalar.bytes, _shape(each), each.side if each.k_contiguous else each.depth, each.repacked)
        for each in tiling.operands
    ]
    if tiling.solution.store_remap_width:
        maps.append(_map("d", tiling.problem_type.dest_type.bytes, ("m", "n"), box_columns=16, packed=False))
    return tuple(maps)


def _map(matrix: str, element_bytes: int, shape: tuple[str, str], box_columns: int, packed: bool) -> TensorMap:
    prefix = "packed_" * packed
    return TensorMap(
        name=f"map_{matrix}",
        buffer=f"{prefix}{matrix}",
        element_bytes=element_bytes,
        extents=(*shape, "batch"),
        offset=0 if packed else f"offset_{matrix}",
        strides=(f"{prefix}ld{matrix}", f"{prefix}stride_{matrix}"),
        box=(SWIZZLE_BYTES // element_bytes, box_columns, 1),
    )
