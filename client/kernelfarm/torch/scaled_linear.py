"""The operator `kernelfarm::scaled_linear`, for FP8 weights and inputs. Their scales are used where they lie."""

from abc import abstractmethod
from functools import cache
from typing import ClassVar

import torch

from kernelfarm.torch.linear import definitions
from kernelfarm.torch.routes import Form, Route, lies_ready, routers
from kernelfarm.torch.weights import Obstacle, Weight
from kernelfarm_kinds.gemm.tiling import ceil_div
from kernelfarm_kinds.workloads.calls import Ignored, letter_of, type_letters
from kernelfarm_runtime.library.tensors import dtype_name

# As `--type` spells them.
TENSOR_SCALES, ROW_SCALES, BLOCK_SCALES = "+scales", "+rowscales", "+blockscales"
BLOCK = 128


@cache
def _letters(weight: torch.dtype, x: torch.dtype, result: torch.dtype) -> str:
    try:
        return type_letters(*(letter_of(dtype_name(each)) for each in (weight, x, result)))
    except Ignored:
        return ""


def _blocks(scaling: str, outputs: int, inputs: int) -> tuple[int, int]:
    """Returns the shape of the weights' scales."""
    if scaling == BLOCK_SCALES:
        return ceil_div(outputs, BLOCK), ceil_div(inputs, BLOCK)
    return outputs if scaling == ROW_SCALES else 1, 1


def _are_scales(scales: torch.Tensor, count: int) -> bool:
    return bool(scales.dtype is torch.float32 and scales.numel() == count)


def _run(
    x: torch.Tensor,
    x_scales: torch.Tensor,
    weight: torch.Tensor,
    weight_scales: torch.Tensor,
    bias: torch.Tensor | None,
    scaling: str,
    dtype: torch.dtype,
    fast_accumulation: bool,
    router: int,
) -> torch.Tensor:
    (outputs, inputs), tokens = weight.shape, x.shape[:-1].numel()
    rows, columns = _blocks(scaling, outputs, inputs)
    of_x = 1 if scaling == TENSOR_SCALES else tokens * columns
    if router in routers and _are_scales(weight_scales, rows * columns) and _are_scales(x_scales, of_x):
        form = Form(_letters(weight.dtype, x.dtype, dtype) + scaling, outputs, inputs, bias is not None)
        operands = {"a": weight, "scale_a": weight_scales, "b": x, "scale_b": x_scales, "bias": bias}
        if (out := routers[router].multiply(form, operands, dtype)) is not None:
            return out
    if scaling == BLOCK_SCALES:
        # Only a call that was expected to be taken comes here, such as one after the model has moved.
        of_weight = weight_scales.float().repeat_interleave(BLOCK, 0)[:outputs]
        out = _widened(x, x_scales) @ _widened(weight, of_weight).t()
        return (out if bias is None else out + bias).to(dtype)
    # This is torchao's own call. PyTorch adds no bias to a result in float.
    fused, options = None if dtype is torch.float32 else bias, {"out_dtype": dtype, "use_fast_accum": fast_accumulation}
    factors = x.reshape(tokens, inputs).contiguous(), weight.contiguous().t()
    out = torch._scaled_mm(*factors, x_scales.reshape(-1, 1), weight_scales.reshape(1, -1), fused, **options)
    return (out if fused is bias else out + bias).reshape(*x.shape[:-1], outputs)


def _widened(codes: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    return codes.float() * scales.repeat_interleave(BLOCK, -1)[..., : codes.shape[-1]]


def _shape_only(x: torch.Tensor, x_scales: object, weight: torch.Tensor, *others: object) -> torch.Tensor:
    *_, dtype, _, _ = others
    return x.new_empty((*x.shape[:-1], weight.shape[0]), dtype=dtype)


definitions.define(
    "scaled_linear(Tensor x, Tensor x_scales, Tensor weight, Tensor weight_scales, Tensor? bias, str scaling, "
    "ScalarType dtype, bool fast_accumulation, int router) -> Tensor"
)
definitions.impl("scaled_linear", _run, "CompositeExplicitAutograd")
torch.library.register_fake("kernelfarm::scaled_linear", _shape_only, lib=definitions)
SCALED_LINEAR = torch.ops.kernelfarm.scaled_linear.default


class ScaledWeight(Weight):
    """Both sides of its races quantise the input, as the layer does."""

    routed_class: ClassVar[type[torch.nn.Module]]
    layer: torch.nn.Module

    def __init__(
        self,
        layer: torch.nn.Module,
        codes: torch.Tensor,
        scales: torch.Tensor,
        scaling: str,
        dtypes: tuple[torch.dtype, torch.dtype],
    ) -> None:
        """`dtypes` are those of the input, before and after it is quantised."""
        (outputs, inputs), (dtype, quantised), bias = codes.shape, dtypes, layer.bias
        rows, columns = _blocks(scaling, outputs, inputs)
        if not _are_scales(scales, rows * columns):
            raise Obstacle(type(layer).__name__, "its scales are not float32, or not one for each of its blocks")
        if bias is not None and bias.dtype != dtype:
            raise Obstacle(type(layer).__name__, "its bias has another type than its result")
        form = Form(_letters(codes.dtype, quantised, dtype) + scaling, outputs, inputs, bias is not None)
        super().__init__(form, codes.device, dtype, layer)
        self._operands = {"a": codes, "scale_a": scales, "bias": bias}
        self.operator_falls_back = scaling != BLOCK_SCALES

    @abstractmethod
    def quantised(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Returns the input's codes and scales."""

    def lies_ready(self) -> bool:
        return all(map(lies_ready, self._operands.values()))

    def theirs(self, x: torch.Tensor) -> torch.Tensor:
        return self.routed_class.kernelfarm_plain.forward(self.layer, x)

    def ours(self, route: Route, x: torch.Tensor, out: torch.Tensor) -> None:
        codes, scales = self.quantised(x)
        route.launch(self._operands | {"b": codes.contiguous(), "scale_b": scales.contiguous()}, out)
