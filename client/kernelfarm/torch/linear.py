"""The operator `kernelfarm::linear`, and the layer that calls it."""

import itertools
import math
from collections import Counter
from typing import Any, NamedTuple

import torch
from torch.autograd.forward_ad import unpack_dual
from torch.compiler import is_compiling
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn.functional import linear

from kernelfarm.library.card import ALIGNMENT
from kernelfarm.library.cuda_launcher import CudaLauncher
from kernelfarm.library.tensors import TensorGemm
from kernelfarm.torch.precision import letters_of

_CURRENT_DEVICE = -1


class Route(NamedTuple):
    card: TensorGemm
    launcher: CudaLauncher
    # Whether the kernel takes the weight as A.
    swapped: bool


def route_key(elements: int, weight: torch.Tensor, bias: torch.Tensor | None) -> tuple[Any, ...]:
    """`elements` is the input's count."""
    return elements, weight.shape, letters_of(weight.dtype), weight.device, bias is None


class Router:
    """The kernels that one call of `accelerate` took. Graphs cannot hold objects, so it goes by a number."""

    def __init__(self) -> None:
        self.routes: dict[tuple[Any, ...], Route] = {}
        self.calls: Counter[str] = Counter()
        self.number = next(_numbers)
        _routers[self.number] = self

    def close(self) -> None:
        _routers.pop(self.number, None)

    def multiply(self, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor | None:
        """None for a call that the farm has not measured. The model may have been moved or cast since."""
        route, outputs = self.routes.get(route_key(x.numel(), weight, bias)), weight.shape[:1]
        fits = x.dtype is weight.dtype and x.device == weight.device and x.shape[-1:] == weight.shape[1:]
        if bias is not None:
            fits = fits and (bias.dtype, bias.device, bias.shape) == (x.dtype, x.device, outputs)
        if route is None or not fits:
            self.calls["left to PyTorch for their type, device or shape"] += 1
            return None
        at_x, at_weight, at_bias = x.data_ptr(), weight.data_ptr(), 0 if bias is None else bias.data_ptr()
        packed = x.is_contiguous() and weight.is_contiguous() and (bias is None or bias.is_contiguous())
        if not packed or (at_x | at_weight | at_bias) % ALIGNMENT:
            self.calls["left to PyTorch for their strides or alignment"] += 1
            return None
        out = x.new_empty((*x.shape[:-1], *outputs))
        a, b = (at_weight, at_x) if route.swapped else (at_x, at_weight)
        route.card.launch(route.launcher, {"a": a, "b": b, "c": (d := out.data_ptr()), "d": d, "bias": at_bias}, 1, 0)
        self.calls["taken"] += 1
        return out


def _run(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, router: int) -> torch.Tensor:
    out = _routers[router].multiply(x, weight, bias) if router in _routers else None
    return linear(x, weight, bias).contiguous() if out is None else out


def _shape_only(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, router: int) -> torch.Tensor:
    return x.new_empty((*x.shape[:-1], weight.shape[0]))


_numbers = itertools.count(1)
_routers: dict[int, Router] = {}
# torch.library.custom_op would wrap each call in several more layers of Python.
_definitions = torch.library.Library("kernelfarm", "DEF")
_definitions.define("linear(Tensor x, Tensor weight, Tensor? bias, int router) -> Tensor")
_definitions.impl("linear", _run, "CompositeExplicitAutograd")
torch.library.register_fake("kernelfarm::linear", _shape_only, lib=_definitions)
_operator = torch.ops.kernelfarm.linear.default


def is_capturing() -> bool:
    # The default stream cannot be captured, and asking the driver would cost a small model 3% of its speed.
    return bool(torch._C._cuda_getCurrentRawStream(_CURRENT_DEVICE) and torch._C._cuda_isCurrentStreamCapturing())


def through_operator(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, router: int) -> torch.Tensor:
    """Unless the call needs something that only PyTorch does."""
    for each in (x, weight) if bias is None else (x, weight, bias):
        if (
            (each.requires_grad and torch.is_grad_enabled())
            or type(each) not in (torch.Tensor, torch.nn.Parameter)
            or each.layout is not torch.strided
            or each.is_nested
            or (not is_compiling() and unpack_dual(each).tangent is not None)
        ):
            return linear(x, weight, bias)
    kind = x.device.type
    is_cast = kind != "meta" and torch.is_autocast_enabled(kind) and torch.get_autocast_dtype(kind) != x.dtype
    return linear(x, weight, bias) if is_cast or x.dtype != weight.dtype else _operator(x, weight, bias, router)


class RoutedLinear(torch.nn.Linear):
    """`accelerate` gives layers this class. Sizes are counts of the input's elements."""

    # The router's number, the sizes that it always takes, and those that it takes in CUDA graphs.
    kernelfarm_sizes: tuple[int, tuple[int, ...], tuple[int, ...]]

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        # `self.weight` is slow. What this saves pays for the questions below, so other sizes lose nothing.
        try:
            weight, bias = self._parameters["weight"], self._parameters["bias"]
        except KeyError:
            weight, bias = self.weight, self.bias
        router, always, in_graphs = self.kernelfarm_sizes
        if is_compiling():
            size = math.prod(input.shape[:-1]) * self.in_features
            # A guard for each size would compile the model again and again.
            taken = any(statically_known_true(size == each) for each in always)
        else:
            taken = (size := input.numel()) in always or (size in in_graphs and is_capturing())
        return through_operator(input, weight, bias, router) if taken else linear(input, weight, bias)
