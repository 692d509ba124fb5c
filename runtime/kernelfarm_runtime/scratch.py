"""The working memory that launch plans ask for."""

from collections.abc import Mapping
from typing import NamedTuple

from kernelfarm_runtime.backend import ALIGNMENT, Backend, Buffer
from kernelfarm_shared.kernel import LaunchPlan, evaluate


class ScratchNeed(NamedTuple):
    name: str
    # In bytes, and a multiple of the alignment.
    size: int
    zeroed: bool


def scratch_needs(plan: LaunchPlan, variables: Mapping[str, int]) -> list[ScratchNeed]:
    sizes = (max(evaluate(each.bytes, variables), 1) for each in plan.scratch)
    return [
        ScratchNeed(each.name, -(-size // ALIGNMENT) * ALIGNMENT, each.zeroed)
        for each, size in zip(plan.scratch, sizes, strict=True)
    ]


class SharedScratch:
    """Scratch memory by name, for products that run one after another on a back end's queue."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.buffers: dict[str, Buffer] = {}

    def reserve(self, plan: LaunchPlan, variables: Mapping[str, int]) -> None:
        for name, size, zeroed in scratch_needs(plan, variables):
            if name not in self.buffers or self.buffers[name].size < size:
                self.buffers[name] = self._backend.allocate(size)
                if zeroed:
                    self._backend.fill(self.buffers[name], bytes(4))
