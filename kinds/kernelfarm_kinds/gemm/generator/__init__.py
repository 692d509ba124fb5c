"""Generates a kernel from a problem type, a solution and an architecture, and from nothing else."""

from kernelfarm_kinds.gemm.generator.launch_plan import launch_plan
from kernelfarm_kinds.gemm.generator.source import SM_90A, source
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.quantised_tiling import tiling_of
from kernelfarm_kinds.gemm.solution import Solution
from kernelfarm_shared.architectures import Architecture, KernelPath
from kernelfarm_shared.kernel import Kernel


def generate(problem_type: ProblemType, solution: Solution, architecture: Architecture) -> Kernel:
    tiling = tiling_of(problem_type, solution, architecture)
    return Kernel(
        source=source(tiling), plan=launch_plan(tiling), retarget=SM_90A if solution.path is KernelPath.WGMMA else None
    )
