"""transformers' `FP8Linear`, with a scale for each block of 128 by 128 weights."""

import torch
from transformers.integrations.finegrained_fp8 import FP8Linear

from kernelfarm.torch.scaled_linear import BLOCK, BLOCK_SCALES, SCALED_LINEAR, ScaledWeight
from kernelfarm.torch.sizes import Sizes, needs_pytorch
from kernelfarm.torch.weights import Obstacle

_FP8 = torch.float8_e4m3fn
_LARGEST_FP8 = torch.finfo(_FP8).max
# A block of zeros must not be divided by 0.
_LEAST_SCALE = 1e-12


def _quantised(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """The layer does this inside its own kernel: the largest of each 128 inputs becomes the largest FP8 number."""
    blocks = x.unflatten(-1, (-1, BLOCK))
    largest = torch.linalg.vector_norm(blocks, torch.inf, -1, keepdim=True, dtype=torch.float32)
    scales = (largest / _LARGEST_FP8).clamp(min=_LEAST_SCALE)
    return (blocks / scales).to(_FP8).flatten(-2), scales.squeeze(-1)


def _multiply(layer: torch.nn.Module, x: torch.Tensor, router: int) -> torch.Tensor:
    # The layer gives its weights no gradients, whatever they ask for.
    weight, scales = layer.weight.detach(), layer.weight_scale_inv.detach()
    return SCALED_LINEAR(*_quantised(x), weight, scales, layer.bias, BLOCK_SCALES, x.dtype, False, router)


class RoutedFP8Linear(FP8Linear):
    kernelfarm_plain = FP8Linear
    kernelfarm_sizes: Sizes

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        sizes = self.kernelfarm_sizes
        if sizes.take(input, self.in_features) and self.weight.dtype is _FP8 and not needs_pytorch(input, self.bias):
            return _multiply(self, input, sizes.router)
        return super().forward(input)


class BlockWeight(ScaledWeight):
    routed_class = RoutedFP8Linear

    def __init__(self, layer: torch.nn.Module, dtype: torch.dtype) -> None:
        """The layer does not know `dtype`, the type of its input."""
        if layer.weight.dtype is not _FP8 or tuple(layer.block_size or ()) != (BLOCK, BLOCK):
            raise Obstacle("FP8Linear", "the kernels need FP8 weights with a scale for each block of 128 by 128")
        if layer.activation_scheme != "dynamic" or layer.in_features % BLOCK:
            raise Obstacle("FP8Linear", "the kernels need its input to be scaled dynamically, in whole blocks of 128")
        super().__init__(layer, layer.weight, layer.weight_scale_inv, BLOCK_SCALES, (dtype, _FP8))

    def quantised(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return _quantised(x)

    def through_operator(self, router: int, x: torch.Tensor) -> torch.Tensor:
        return _multiply(self.layer, x, router)
