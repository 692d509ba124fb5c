"""cuBLAS as one side of a race, through PyTorch, with float accumulators and without TF32.

8-bit floats go through cuBLASLt with fast accumulation, which sums as our kernels do, and is its faster mode.
"""

from functools import cache, partial

import numpy as np
import torch
from arena import FLUSH_BYTES, Inputs

torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False


@cache
def _flushed() -> torch.Tensor:
    return torch.zeros(FLUSH_BYTES // 4, device="cuda")


def _on_device(host: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(host.view(np.uint8)).cuda().view(getattr(torch, host.dtype.name)).squeeze(0)


class Cublas:
    def __init__(self, inputs: Inputs) -> None:
        problem_type = inputs.problem_type
        a, b, self._d = map(_on_device, (inputs.a, inputs.b, inputs.d))
        # PyTorch is row-major, so it computes the transpose of D.
        left, right = b.mT if problem_type.transpose_b else b, a.mT if problem_type.transpose_a else a
        self._multiply = partial(torch.matmul, left, right, out=self._d)
        if problem_type.scalars.a.is_float8:
            one = torch.ones((), device="cuda")
            options = {"out_dtype": self._d.dtype, "use_fast_accum": True, "out": self._d}
            self._multiply = partial(torch._scaled_mm, left, right, one, one, **options)

    def turn(self, runs: int, cold: bool) -> list[float]:
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(runs)]
        # The device sleeps while the host queues the turn, so that no event waits for the host.
        torch.cuda._sleep(120_000 * runs)
        for start, end in events:
            if cold:
                _flushed().sum()
            start.record()
            self._multiply()
            end.record()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) * 1e6 for start, end in events]

    def difference(self, other: np.ndarray) -> float:
        """From another side's result, relative to the norm."""
        ours = _on_device(other).double()
        return float((ours - self._d.double()).norm() / ours.norm())
