"""The operator `kernelfarm::grouped_linear`, in which each expert multiplies its own rows of the input."""

import torch

from kernelfarm.torch.linear import definitions
from kernelfarm.torch.precision import letters_of
from kernelfarm.torch.routes import Form, routers

# No router has this number, so the operator runs PyTorch's own product.
NO_ROUTER = 0


def grouped_form(stack: torch.Tensor, by_rows: bool, chosen: int) -> Form:
    """`stack` has a matrix for each expert, as the layer stores it."""
    experts, outputs, inputs = (stack if by_rows else stack.mT).shape
    return Form(f"{letters_of(stack.dtype)}+grouped", outputs, inputs, False, by_rows, experts, chosen)


def _run(
    x: torch.Tensor, stack: torch.Tensor, ends: torch.Tensor, by_rows: bool, chosen: int, router: int
) -> torch.Tensor:
    if router in routers and x.dtype is stack.dtype and (ends.dtype, ends.shape) == (torch.int32, stack.shape[:1]):
        operands = {"a": stack, "b": x.contiguous(), "ends": ends, "bias": None}
        if (out := routers[router].multiply(grouped_form(stack, by_rows, chosen), operands, x.dtype)) is not None:
            return out
    return torch._grouped_mm(x, stack.mT if by_rows else stack, offs=ends).contiguous()


def _shape_only(x: torch.Tensor, stack: torch.Tensor, ends: object, by_rows: bool, *others: int) -> torch.Tensor:
    return x.new_empty((x.shape[0], stack.shape[1 if by_rows else 2]))


definitions.define(
    "grouped_linear(Tensor x, Tensor stack, Tensor ends, bool by_rows, int chosen, int router) -> Tensor"
)
definitions.impl("grouped_linear", _run, "CompositeExplicitAutograd")
torch.library.register_fake("kernelfarm::grouped_linear", _shape_only, lib=definitions)
GROUPED_LINEAR = torch.ops.kernelfarm.grouped_linear.default
