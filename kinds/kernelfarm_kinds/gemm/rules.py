"""What a problem type and a solution must satisfy on an architecture. Each rule says how to pass it."""

from collections.abc import Callable
from typing import Generic, TypeVar

from kernelfarm_kinds.gemm.datatypes import DataType
from kernelfarm_kinds.gemm.matrix_cores import depth_unit
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.tiling import BORROWER_REGISTERS, Tiling
from kernelfarm_shared.architectures import Architecture, KernelPath
from kernelfarm_shared.spaces import Rejection

Subject = TypeVar("Subject")
Test = Callable[[Subject, Architecture], str | None]

MAX_ACCUMULATORS_PER_THREAD = 256
MAX_BOX_SIDE = 256
MAX_CLUSTER_SIZE = 8
# The registers that a wgmma thread needs beside its accumulators.
_SPARE_REGISTERS = 32
# The registers that each quarter of a multiprocessor has for one lane.
_REGISTERS_PER_LANE = 512


class Rules(Generic[Subject]):
    def __init__(self) -> None:
        self.tests: dict[str, Test[Subject]] = {}

    def rule(self, name: str) -> Callable[[Test[Subject]], Test[Subject]]:
        return lambda test: self.tests.setdefault(name, test)

    def first_failure(self, subject: Subject, architecture: Architecture) -> Rejection | None:
        for name, test in self.tests.items():
            if message := test(subject, architecture):
                return Rejection(name, message)
        return None


type_rules = Rules[ProblemType]()
solution_rules = Rules[Tiling]()


@type_rules.rule("input-type")
def input_type(problem_type: ProblemType, architecture: Architecture) -> str | None:
    if problem_type.data_type in (DataType.D, DataType.Z) and not architecture.double:
        return "this device has no double precision; use DataType S or C, or another device"
    return None


@type_rules.rule("problem-variant")
def problem_variant(problem_type: ProblemType, architecture: Architecture) -> str | None:
    scalars = problem_type.scalars
    if problem_type.bias and scalars.dest.bytes == 1:
        return "a bias has the type of D, which cannot then be an 8-bit float; use a wider DestDataType"
    float_scales = problem_type.scaled + problem_type.row_scales + problem_type.block_scales
    if float_scales and not scalars.a.is_float8:
        return "scales are for 8-bit floats; leave them out, and use alpha"
    if float_scales > 1:
        return "a product has one kind of scales; give only one of +scales, +rowscales and +blockscales"
    if (problem_type.row_scales or problem_type.block_scales) and scalars.dest.bytes == 1:
        return "scales for rows or blocks need a result of 16 bits or more, as in F8BS"
    if problem_type.weight_bits and problem_type.letters not in ("HHS", "BBS"):
        return "integer weights multiply half or bfloat16; write fp16 or bf16 before them"
    if problem_type.zeros + problem_type.offsets > bool(problem_type.weight_bits):
        return "one of +zeros and +offsets may follow integer weights, as in bf16+int4g128+zeros"
    if problem_type.is_quantised and (problem_type.spelling[1] != "TN" or not problem_type.strided_batched):
        return "integer weights and block scales are for linear layers; give --trans TN"
    if problem_type.grouped and (problem_type.bias or problem_type.row_scales or problem_type.is_quantised):
        return "a grouped product has no bias, integer weights, row scales or block scales; leave them out"
    if problem_type.grouped and (problem_type.transpose_b or not problem_type.strided_batched):
        return "in a grouped product each token is contiguous; give --trans TN or NN"
    if problem_type.variants:
        return "there are no kernels for Fp16AltImpl, UseInitialStrides or StochasticRounding; leave them out"
    return None


@type_rules.rule("high-precision-accumulate")
def high_precision_accumulate(problem_type: ProblemType, architecture: Architecture) -> str | None:
    if problem_type.compute_type.bytes > problem_type.data_type.bytes and not problem_type.high_precision_accumulate:
        return "a ComputeDataType wider than the input needs HighPrecisionAccumulate: True"
    return None


@solution_rules.rule("path-takes-type")
def path_takes_type(tiling: Tiling, architecture: Architecture) -> str | None:
    path, lacks_float8 = tiling.solution.path, not depth_unit(architecture, "float8", 16)
    if path not in architecture.paths or (path is KernelPath.MMA and tiling.problem_type.block_scales and lacks_float8):
        return f"{path} cannot multiply this type on {architecture.name}; leave out MatrixInstruction"
    return None


@solution_rules.rule("threads-fit-group")
def threads_fit_group(tiling: Tiling, architecture: Architecture) -> str | None:
    if tiling.solution.threads > architecture.max_threads:
        return f"{tiling.solution.threads} threads exceed the {architecture.max_threads} of a group; use fewer"
    return None


@solution_rules.rule("vector-width-divides-tile")
def vector_width_divides_tile(tiling: Tiling, architecture: Architecture) -> str | None:
    solution = tiling.solution
    reads_directly = solution.bypass_lds or tiling.problem_type.is_quantised
    if not reads_directly and any(side % solution.vector_width for side in solution.thread_tile):
        return f"VectorWidth {solution.vector_width} must divide both sides of ThreadTile {list(solution.thread_tile)}"
    return None


@solution_rules.rule("depth-divides-evenly")
def depth_divides_evenly(tiling: Tiling, architecture: Architecture) -> str | None:
    unit = tiling.local_split * tiling.solution.local_dot_layout
    if tiling.solution.depth_u % unit:
        return f"DepthU {tiling.solution.depth_u} must be a multiple of WorkGroup[2] x LocalDotLayout = {unit}"
    return None


@solution_rules.rule("sums-fit-registers")
def sums_fit_registers(tiling: Tiling, architecture: Architecture) -> str | None:
    limit = MAX_ACCUMULATORS_PER_THREAD
    if tiling.solution.lends_registers:
        limit = BORROWER_REGISTERS - _SPARE_REGISTERS
    elif tiling.solution.path is KernelPath.WGMMA:
        # wgmma's accumulators cannot spill. The producer warp shares a quarter with one warp of each warpgroup.
        limit = min(limit, _REGISTERS_PER_LANE // (tiling.computing_threads // 128 + 1)) - _SPARE_REGISTERS
        limit -= tiling.working_registers
    if tiling.accumulators_per_thread > limit:
        return (
            f"{tiling.accumulators_per_thread} sums for each thread exceed {limit}; use a smaller tile or more threads"
        )
    return None


@solution_rules.rule("slab-fits-tensor-map")
def slab_fits_tensor_map(tiling: Tiling, architecture: Architecture) -> str | None:
    # A quantised product's slab is a row of boxes along K, so it may have any depth.
    longest = max(tiling.tile_m, tiling.tile_n, 0 if tiling.problem_type.is_quantised else tiling.solution.depth_u)
    if tiling.solution.path is KernelPath.WGMMA and longest > MAX_BOX_SIDE:
        return f"wgmma takes a macro tile and DepthU of at most {MAX_BOX_SIDE}, not {longest}"
    return None


@solution_rules.rule("cluster-shares-slabs")
def cluster_shares_slabs(tiling: Tiling, architecture: Architecture) -> str | None:
    if tiling.cluster.size > MAX_CLUSTER_SIZE:
        return f"a cluster has at most {MAX_CLUSTER_SIZE} groups, not {tiling.cluster.size}; lower ClusterShape"
    for each in tiling.inputs:
        if each.sharers > 1 and (each.side if each.k_contiguous else each.depth) % (8 * each.sharers):
            what = f"the macro tile along {each.side_name}" if each.k_contiguous else "DepthU"
            return f"for {each.sharers} groups to share {each.name.upper()}, {8 * each.sharers} must divide {what}"
    return None


@solution_rules.rule("ping-pong-takes-whole-tiles")
def ping_pong_takes_whole_tiles(tiling: Tiling, architecture: Architecture) -> str | None:
    solution = tiling.solution
    walks = solution.persistent_kernel and solution.global_split_u == 1 and not solution.stream_k
    if solution.ping_pong and not (walks and solution.matrix_instruction[7:] == (1, 1)):
        return "PingPong needs PersistentKernel, a MatrixInstruction that ends in 1, 1, and no split of K"
    return None


@solution_rules.rule("slabs-fit-local-memory")
def slabs_fit_local_memory(tiling: Tiling, architecture: Architecture) -> str | None:
    if tiling.lds_bytes > architecture.local_memory_bytes:
        return (
            f"{tiling.lds_bytes} bytes of local memory exceed {architecture.local_memory_bytes}; "
            "lower DepthU, PrefetchGlobalRead or the tile"
        )
    return None
