"""The launches, scratch memory and tensor maps of a GEMM kernel."""

from kernelfarm_shared.architectures import KernelPath
from kernelfarm_shared.gemm.solution import SplitAlgorithm
from kernelfarm_shared.gemm.tiling import SWIZZLE_BYTES, Operand, Tiling
from kernelfarm_shared.kernel import Argument, Expression, Launch, LaunchPlan, Scratch, TensorMap

_ELEMENTWISE_THREADS = 64
_OUTPUTS: Expression = ("mul", "m", "n", "batch")


def launch_plan(tiling: Tiling) -> LaunchPlan:
    solution = tiling.solution
    tensor_maps = _tensor_maps(tiling)
    arguments = _arguments(tiling, tensor_maps)
    tiles = ("ceil_div", "m", tiling.tile_m), ("ceil_div", "n", tiling.tile_n)
    groups: Expression = ("mul", *tiles, "batch", solution.global_split_u)
    if solution.persistent_kernel:
        groups = ("min", groups, ("mul", "compute_units", solution.persistent_kernel))
    gemm = Launch(function="gemm", groups=groups, threads=solution.threads, arguments=arguments)
    if solution.global_split_u == 1:
        return LaunchPlan(launches=(gemm,), tensor_maps=tensor_maps)

    per_output: Expression = ("ceil_div", _OUTPUTS, _ELEMENTWISE_THREADS)
    clear, finish = (
        Launch(function=function, groups=per_output, threads=_ELEMENTWISE_THREADS, arguments=arguments)
        for function in ("clear_parts", "add_parts")
    )
    atomic = solution.split_algorithm is SplitAlgorithm.SINGLE_BUFFER
    parts = Scratch(name="parts", bytes=("mul", _OUTPUTS, tiling.real_bytes, 1 if atomic else solution.global_split_u))
    launches = (clear, gemm, finish) if atomic else (gemm, finish)
    return LaunchPlan(launches=launches, scratch=(parts,), tensor_maps=tensor_maps)


def _arguments(tiling: Tiling, tensor_maps: tuple[TensorMap, ...]) -> tuple[Argument, ...]:
    """In the order of PARAMETERS in problem.cl.j2."""
    buffers = [*"abcd", *["parts"] * (tiling.solution.global_split_u > 1), *(each.name for each in tensor_maps)]
    return (
        *(Argument(name=name, type="buffer") for name in buffers),
        *(Argument(name=name, type="float32" if tiling.real_bytes == 4 else "float64") for name in ("alpha", "beta")),
        *(Argument(name=name, type="int32") for name in ("m", "n", "batch", "k", "lda", "ldb", "ldc", "ldd")),
        *(Argument(name=f"stride_{name}", type="int64") for name in "abcd"),
    )


def _tensor_maps(tiling: Tiling) -> tuple[TensorMap, ...]:
    if tiling.solution.path is not KernelPath.WGMMA:
        return ()
    maps = [_operand_map(tiling.a, "m"), _operand_map(tiling.b, "n")]
    if tiling.solution.store_remap_width:
        maps.append(_map("d", tiling.problem_type.dest_type.bytes, ("m", "n"), box_columns=16))
    return tuple(maps)


def _operand_map(operand: Operand, side: str) -> TensorMap:
    if operand.k_contiguous:
        return _map(operand.name, operand.scalar.bytes, ("k", side), box_columns=operand.side)
    return _map(operand.name, operand.scalar.bytes, (side, "k"), box_columns=operand.depth)


def _map(matrix: str, element_bytes: int, shape: tuple[str, str], box_columns: int) -> TensorMap:
    return TensorMap(
        name=f"map_{matrix}",
        buffer=matrix,
        element_bytes=element_bytes,
        extents=(*shape, "batch"),
        strides=(f"ld{matrix}", f"stride_{matrix}"),
        box=(SWIZZLE_BYTES // element_bytes, box_columns, 1),
    )
