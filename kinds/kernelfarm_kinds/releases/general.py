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

_PARAMETERS = {"WorkGroup": (8, 8, 1), "VectorWidth": 1, "PrefetchGlobalRead": 0}
# The first pair is the usual kernel, and the others stand in for those that are revoked.
_THREAD_TILES, _DEPTHS = ((4, 4), (4, 2), (2, 4), (2, 2), (1, 1)), (8, 16, 4)


def relatives(problem_type: ProblemType) -> Iterator[ProblemType]:
    """Yields a problem type with the same data types, batches and beta for each pair of transposes it has."""
    full = replace(problem_type, use_beta=True, batched=True, strided_batched=True)
    of_a = (True,) if problem_type.is_quantised else (False, True)
    of_b = (False,) if problem_type.is_quantised or problem_type.grouped else (False, True)
    for a, b in itertools.product(of_a, of_b):
        yield replace(full, transpose_a=a, transpose_b=b)


def general_kernel(
    problem_type: ProblemType, architecture: Architecture, revoked: Collection[str] = ()
) -> tuple[Solution, Kernel]:
    for solution, kernel in general_kernels(problem_type, architecture):
        if kernel.hash not in revoked:
            return solution, kernel
    raise InputError(
        f"{problem_type.name} has no general kernel for {architecture.name} that is not revoked. "
        "An admin can undo a revocation with 'kernelfarm release restore'"
    )


def general_kernels(problem_type: ProblemType, architecture: Architecture) -> Iterator[tuple[Solution, Kernel]]:
    for tile, depth in itertools.product(_THREAD_TILES, _DEPTHS):
        solution = resolve(problem_type, _PARAMETERS | {"ThreadTile": tile, "DepthU": depth}, architecture)
        if isinstance(solution, Solution):
            yield solution, generate(problem_type, solution, architecture)
