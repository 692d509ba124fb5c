"""Which calls of a layer go to a tuned kernel, in each way of running a model."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd.forward_ad import unpack_dual
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.fx.experimental.symbolic_shapes import has_static_value

_CURRENT_DEVICE = -1
_Tensor = torch.Tensor
ORDINARY = torch.Tensor, torch.nn.Parameter
# Only builds with CUDA have these, and only there is a size taken.
current_stream: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)
is_capturing: Any = getattr(torch._C, "_cuda_isCurrentStreamCapturing", None)


@dataclass(frozen=True)
class Sizes:
    """The inputs that a layer takes. A size is the count of the input's elements, which is the quickest to ask for."""

    router: int
    # Their gain exceeds the host's time for a launch.
    always: frozenset[int] = frozenset()
    # These include the former.
    in_graphs: frozenset[int] = frozenset()
    # Whether compiled code is promised to run in CUDA graphs.
    compiles_to_graphs: bool = False
    # Whether the operator runs PyTorch's own product on other sizes.
    operator_falls_back: bool = True

    def take(self, x: torch.Tensor, inputs: int) -> bool:
        if is_dynamo_compiling() or type(x) is not _Tensor:
            return is_compiling() and self.take_compiled(math.prod(x.shape[:-1]) * inputs)
        size = x.numel()
        # The default stream, 0, cannot be captured. That spares the slow question to the driver.
        return size in self.in_graphs and (size in self.always or (current_stream(_CURRENT_DEVICE) and is_capturing()))

    def take_compiled(self, size: int) -> bool:
        if has_static_value(size):
            return int(size) in (self.in_graphs if self.compiles_to_graphs else self.always)
        # A guard for each size would compile the model again and again. So the operator decides, which costs a graph
        # nothing.
        return self.compiles_to_graphs and self.operator_falls_back


def needs_pytorch(x: torch.Tensor, *others: torch.Tensor | None, ordinary: tuple[type, ...] = ORDINARY) -> bool:
    """Says whether a product of these needs something that only PyTorch does."""
    # Under vmap a tensor does not say that it needs gradients.
    if torch._C._are_functorch_transforms_active():
        return True
    for each in (x, *others):
        if each is not None and (
            (each.requires_grad and torch.is_grad_enabled())
            or type(each) not in ordinary
            or each.layout is not torch.strided
            or each.is_nested
            or (not is_compiling() and unpack_dual(each).tangent is not None)
        ):
            return True
    kind = x.device.type
    return bool(kind != "meta" and torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) != x.dtype)
