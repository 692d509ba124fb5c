"""Linear layers with torchao's FP8 weights, which quantise their inputs too."""

import sys

import torch
from torchao import quantization as ao

from kernelfarm.torch.scaled_linear import BLOCK, BLOCK_SCALES, ROW_SCALES, SCALED_LINEAR, TENSOR_SCALES, ScaledWeight
from kernelfarm.torch.sizes import Sizes, needs_pytorch
from kernelfarm.torch.weights import Obstacle


def _scaling(weight: torch.Tensor) -> str | None:
    if type(weight) is not ao.Float8Tensor or weight.act_quant_kwargs is None:
        return None
    granularity, block = weight.act_quant_kwargs.granularity, tuple(weight.block_size)
    if isinstance(granularity, ao.PerTensor) and block == tuple(weight.shape):
        return TENSOR_SCALES
    if isinstance(granularity, ao.PerRow) and granularity.dim == -1 and block == (1, weight.shape[1]):
        return ROW_SCALES
    is_blocks = isinstance(granularity, ao.PerBlock) and tuple(granularity.block_size) == (1, BLOCK)
    return BLOCK_SCALES if is_blocks and block == (BLOCK, BLOCK) else None


def _quantised(x: torch.Tensor, weight: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """torchao's own code does it, so the codes are the same, and `torch.compile` fuses it as before."""
    how = weight.act_quant_kwargs
    bounds = how.hp_value_lb, how.hp_value_ub
    made = ao.Float8Tensor.from_hp(x, how.float8_dtype, how.granularity, how.mm_config, *bounds, how.kernel_preference)
    return made.qdata, made.scale


# Dynamo cannot follow torchao's code in every version of PyTorch. The compiler's next stage can.
torch.compiler.allow_in_graph(_quantised)


def _multiply(layer: torch.nn.Module, x: torch.Tensor, router: int) -> torch.Tensor:
    weight, bias = layer.weight, layer.bias
    if (scaling := _scaling(weight)) is None or needs_pytorch(x, bias) or x.dtype != weight.dtype:
        return torch.nn.functional.linear(x, weight, bias)
    options = scaling, x.dtype, weight.mm_config.use_fast_accum, router
    return SCALED_LINEAR(*_quantised(x, weight), weight.qdata, weight.scale, bias, *options)


class RoutedFloat8Linear(torch.nn.Linear):
    kernelfarm_plain = torch.nn.Linear
    kernelfarm_sizes: Sizes

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if self.kernelfarm_sizes.take(input, self.in_features):
            return _multiply(self, input, self.kernelfarm_sizes.router)
        return super().forward(input)


class Float8Weight(ScaledWeight):
    routed_class = RoutedFloat8Linear

    def __init__(self, layer: torch.nn.Module) -> None:
        weight = layer.weight
        if weight.act_quant_kwargs is None:
            raise Obstacle("Float8Tensor", "its input stays in 16 bits, and the kernels for FP8 weights take only FP8")
        if (scaling := _scaling(weight)) is None:
            raise Obstacle("Float8Tensor", "the kernels need scales for each tensor, each row, or blocks of 128")
        dtypes = weight.dtype, weight.act_quant_kwargs.float8_dtype
        super().__init__(layer, weight.qdata, weight.scale, scaling, dtypes)
        # Where MSLK is installed, torchao runs its kernels, which the operator does not.
        self.operator_falls_back &= "mslk" not in sys.modules

    def quantised(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return _quantised(x, self.layer.weight)

    def through_operator(self, router: int, x: torch.Tensor) -> torch.Tensor:
        return _multiply(self.layer, x, router)
