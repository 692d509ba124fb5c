"""GPT-2's linear layer, which stores its weight transposed."""

import torch
from transformers.pytorch_utils import Conv1D as Conv1D

from kernelfarm.torch.linear import RoutedSizes, is_taken, through_operator


class RoutedConv1D(Conv1D):
    kernelfarm_sizes: RoutedSizes

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if is_taken(x, self.nx, self.kernelfarm_sizes):
            return through_operator(x, self.weight.t(), self.bias, self.kernelfarm_sizes[0])
        return super().forward(x)
