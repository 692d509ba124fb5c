"""The kernels that a farm no longer trusts, by which the rows of an earlier export are checked."""

from collections.abc import Callable

from kernelfarm_shared.canonical import Json, Value
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.spaces import Problem, SizeKey


class UntrustedKernel(Value):
    """A kernel with the sizes on which it has a result that is not trusted, and no race that is."""

    environment: Environment
    problem: Problem
    kernel_hash: str
    solution: Json
    sizes: list[SizeKey]


class Distrust(Value):
    # The hashes of all revoked kernels, which include general kernels that never ran on the farm.
    revoked: frozenset[str] = frozenset()
    kernels: tuple[UntrustedKernel, ...] = ()

    def pairs(self, environment: Environment, problem_name: str) -> set[tuple[str, SizeKey]]:
        """Returns the kernels' hashes and sizes that are not trusted in one environment and problem type."""
        own = (x for x in self.kernels if (x.environment.name, x.problem.name) == (environment.name, problem_name))
        return {(each.kernel_hash, size) for each in own for size in each.sizes}


# It takes a kind's name, and an environment's or None for all.
FindDistrust = Callable[[str, str | None], Distrust]
