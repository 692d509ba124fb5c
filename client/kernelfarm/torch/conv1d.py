"""GPT-2's linear layer, which stores its weight transposed."""

import torch
from transformers.pytorch_utils import Conv1D

from kernelfarm.torch.linear import through_operator
from kernelfarm.torch.sizes import Sizes
from kernelfarm.torch.weights import PlainWeight


class RoutedConv1D(Conv1D):
    kernelfarm_plain = Conv1D
    kernelfarm_sizes: Sizes

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        if self.kernelfarm_sizes.take(x, self.nx):
            return through_operator(x, self.weight.t(), self.bias, self.kernelfarm_sizes.router)
        return super().forward(x)


class Conv1DWeight(PlainWeight):
    routed_class = RoutedConv1D
