"""The product that a baseline is asked for."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from kernelfarm_runtime.backend import Backend, Buffer, Commands
from kernelfarm_runtime.backends import Backends
from kernelfarm_worker.benches.gemm.product import Product

# Queues one product on these buffers.
Algorithm = Callable[[Mapping[str, Buffer]], Commands]


class Unavailable(Exception):
    """The library is not installed, or has no such product."""


@dataclass(frozen=True)
class Call:
    backends: Backends
    product: Product
    # They hold the timed data, on the preferred back end.
    buffers: Mapping[str, Buffer]
    alpha: complex
    beta: complex

    @property
    def backend(self) -> Backend:
        return self.backends.preferred

    @property
    def operations(self) -> str:
        """Returns N, T or C, for A and for B."""
        each = self.product.problem_type
        if each.conjugate_a > each.transpose_a or each.conjugate_b > each.transpose_b:
            raise Unavailable
        return each.spelling[1]


class VendorGemm(Protocol):
    """A library's ways to compute one call. Making one raises Unavailable if it has none."""

    name: str
    # The library's own choice comes first.
    algorithms: list[Algorithm]
    # It reads C from D's memory.
    works_in_place: bool
    longest_train: int
