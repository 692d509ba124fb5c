"""The operator `kernelfarm::linear`, and the layer that calls it."""

import torch
from torch.nn.functional import linear

from kernelfarm.torch.precision import letters_of
from kernelfarm.torch.routes import Form, routers
from kernelfarm.torch.sizes import Sizes, needs_pytorch


def plain_form(weight: torch.Tensor, has_bias: bool) -> Form:
    """`weight` has a row for each output. One that is contiguous neither way counts as transposed."""
    outputs, inputs = weight.shape
    return Form(letters_of(weight.dtype) or "", outputs, inputs, has_bias, weight.is_contiguous())


def plain_operands(
    x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, by_rows: bool
) -> dict[str, torch.Tensor | None]:
    return {"a": weight if by_rows else weight.t(), "b": x, "bias": bias}


def _run(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, router: int) -> torch.Tensor:
    if router in routers and x.dtype is weight.dtype:
        form = plain_form(weight, bias is not None)
        out = routers[router].multiply(form, plain_operands(x, weight, bias, form.by_rows), x.dtype)
        if out is not None:
            return out
    return linear(x, weight, bias).contiguous()


def _shape_only(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, router: int) -> torch.Tensor:
    return x.new_empty((*x.shape[:-1], weight.shape[0]))


# torch.library.custom_op would wrap each call in several more layers of Python.
definitions = torch.library.Library("kernelfarm", "DEF")
definitions.define("linear(Tensor x, Tensor weight, Tensor? bias, int router) -> Tensor")
definitions.impl("linear", _run, "CompositeExplicitAutograd")
torch.library.register_fake("kernelfarm::linear", _shape_only, lib=definitions)
LINEAR = torch.ops.kernelfarm.linear.default


def through_operator(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, router: int) -> torch.Tensor:
    if needs_pytorch(x, weight, bias) or x.dtype != weight.dtype:
        return linear(x, weight, bias)
    return LINEAR(x, weight, bias, router)


class RoutedLinear(torch.nn.Linear):
    """`accelerate` gives layers this class."""

    kernelfarm_plain = torch.nn.Linear
    kernelfarm_sizes: Sizes

    # A call that is left to PyTorch must cost no more than before. Our questions are paid for by passing over the
    # wrapper that serves `compile` of this one layer, and by not asking for `self.weight`.
    __call__ = torch.nn.Linear._call_impl

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        parameters = self._parameters
        try:
            weight, bias = parameters["weight"], parameters["bias"]
        except KeyError:
            weight, bias = self.weight, self.bias
        if (sizes := self.kernelfarm_sizes).take(input, self.in_features):
            return through_operator(input, weight, bias, sizes.router)
        return linear(input, weight, bias)
