"""cuBLAS as one side of a race, through PyTorch, with float accumulators and without TF32."""

from functools import cache

import numpy as np
import torch
from arena import FLUSH_BYTES, Inputs

torch.backends.cuda.matmul.allow_tf32 = False
torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False

TYPES = {"S": torch.float32, "D": torch.float64, "HHS": torch.float16, "BBS": torch.bfloat16}


@cache
def _flushed() -> torch.Tensor:
    return torch.empty(FLUSH_BYTES, dtype=torch.uint8, device="cuda")


class Cublas:
    def __init__(self, inputs: Inputs) -> None:
        problem_type = inputs.problem_type
        a, b, self._d = (
            torch.from_numpy(each.view(np.uint8)).cuda().view(TYPES[problem_type.letters]).squeeze(0)
            for each in (inputs.a, inputs.b, inputs.d)
        )
        # PyTorch is row-major, so it computes the transpose of D.
        self._left = b.mT if problem_type.transpose_b else b
        self._right = a.mT if problem_type.transpose_a else a

    def turn(self, runs: int, cold: bool) -> list[float]:
        events = [[torch.cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(runs)]
        # The device sleeps while the host queues the turn, so that no event waits for the host.
        torch.cuda._sleep(60_000 * runs)
        for start, end in events:
            if cold:
                _flushed().zero_()
            start.record()
            torch.matmul(self._left, self._right, out=self._d)
            end.record()
        torch.cuda.synchronize()
        return [start.elapsed_time(end) * 1e6 for start, end in events]

    def difference(self, other: np.ndarray) -> float:
        """From another side's result, relative to the norm."""
        ours = torch.from_numpy(other.view(np.uint8)).cuda().view(self._d.dtype).reshape(self._d.shape).double()
        return float((ours - self._d.double()).norm() / ours.norm())
