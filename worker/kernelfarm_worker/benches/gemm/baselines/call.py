"""The product that a baseline is asked for."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from kernelfarm_worker.benches.gemm.product import Product
from kernelfarm_worker.timing.stopwatch import CacheFlusher


class Unavailable(Exception):
    """The library is not installed, or has no such product."""


@dataclass(frozen=True)
class Call:
    queue: cl.CommandQueue
    product: Product
    # They hold the timed data.
    buffers: Mapping[str, cl.Buffer]
    alpha: complex
    beta: complex
    # Only where caches are to be cold.
    flusher: CacheFlusher | None

    @property
    def operations(self) -> str:
        """N, T or C, for A and for B."""
        each = self.product.problem_type
        if each.conjugate_a > each.transpose_a or each.conjugate_b > each.transpose_b:
            raise Unavailable
        return each.spelling[1]

    def empty_column(self) -> NDArray[Any]:
        return np.empty(self.product.size.m, self.product.dtype(self.product.problem_type.scalars.dest))

    def first_column(self) -> NDArray[Any]:
        column = self.empty_column()
        start = self.product.size.d.offset * column.itemsize
        cl.enqueue_copy(self.queue, column.view(np.uint8), self.buffers["d"], src_offset=start)
        return column
