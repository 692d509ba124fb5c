"""The kernel that runs what no tuned kernel can."""

import itertools
from collections.abc import Collection, Iterator
from dataclasses import replace

from kernelfarm_kinds.gemm.generator import generate
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.resolve import resolve
from kernelfarm_kinds.gemm.solution import Solution
from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.kernel import Kernel

_PARAMETERS = {"WorkGroup": (8, 8, 1), "ThreadTile": (4, 4), "VectorWidth": 1, "PrefetchGlobalRead": 0}
_DEPTHS = 8, 16, 4


def relatives(problem_type: ProblemType) -> Iterator[ProblemType]:
    """Yields a problem type with the same data types, batches and beta for each pair of transposes."""
    full = replace(problem_type, use_beta=True, batched=True, strided_batched=True)
    for a, b in itertools.product((False, True), repeat=2):
        yield replace(full, transpose_a=a, transpose_b=b)


def general_kernel(
    problem_type: ProblemType, architecture: Architecture, revoked: Collection[str] = ()
) -> tuple[Solution, Kernel]:
    for depth in _DEPTHS:
        solution = resolve(problem_type, _PARAMETERS | {"DepthU": depth}, architecture)
        if isinstance(solution, Solution):
            kernel = generate(problem_type, solution, architecture)
            if kernel.hash not in revoked:
                return solution, kernel
    raise InputError(f"{problem_type.name} has no general kernel for {architecture.name} that is not revoked")
