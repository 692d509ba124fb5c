"""The operator `kernelfarm::linear`, and the layer that calls it."""

import itertools
import math
from collections import Counter
from typing import Any, NamedTuple

import torch
from torch.autograd.forward_ad import unpack_dual
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.nn.functional import linear

from kernelfarm.torch.precision import letters_of
from kernelfarm_runtime.backend import ALIGNMENT
from kernelfarm_runtime.library.tensors import TensorGemm, TensorKernel

_CURRENT_DEVICE = -1
_PLAIN_PRODUCT: dict[str, complex] = {"alpha": 1, "beta": 0}
_Tensor = torch.Tensor
# Only builds with CUDA have these, and only there is a size taken.
current_stream: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)
is_capturing: Any = getattr(torch._C, "_cuda_isCurrentStreamCapturing", None)

# A layer's router, the sizes that it always takes, and those that it takes in CUDA graphs. A size is the count of the
# input's elements.
RoutedSizes = tuple[int, tuple[int, ...], tuple[int, ...]]


class Route(NamedTuple):
    card: TensorGemm
    kernel: TensorKernel
    # Whether the kernel takes the weight as A.
    swapped: bool


def route_key(elements: int, weight: torch.Tensor, bias: torch.Tensor | None, by_rows: bool) -> tuple[Any, ...]:
    """`elements` is the input's count, and `by_rows` says that each output's weights lie together."""
    return elements, weight.shape, letters_of(weight.dtype), weight.device, bias is None, by_rows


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
        by_rows = weight.is_contiguous()
        route, outputs = self.routes.get(route_key(x.numel(), weight, bias, by_rows)), weight.shape[:1]
        fits = x.dtype is weight.dtype and x.device == weight.device and x.shape[-1:] == weight.shape[1:]
        if bias is not None:
            fits = fits and (bias.dtype, bias.device, bias.shape) == (x.dtype, x.device, outputs)
        if route is None or not fits:
            self.calls["left to PyTorch for their type, device or shape"] += 1
            return None
        at_x, at_weight, at_bias = x.data_ptr(), weight.data_ptr(), 0 if bias is None else bias.data_ptr()
        packed = (
            (by_rows or weight.t().is_contiguous()) and x.is_contiguous() and (bias is None or bias.is_contiguous())
        )
        if not packed or (at_x | at_weight | at_bias) % ALIGNMENT:
            self.calls["left to PyTorch for their strides or alignment"] += 1
            return None
        out = x.new_empty((*x.shape[:-1], *outputs))
        a, b = (at_weight, at_x) if route.swapped else (at_x, at_weight)
        addresses = {"a": a, "b": b, "c": (d := out.data_ptr()), "d": d, "bias": at_bias}
        route.card.launch(route.kernel, addresses, _PLAIN_PRODUCT)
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


def through_operator(x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None, router: int) -> torch.Tensor:
    """Unless the call needs something that only PyTorch does."""
    # Under vmap a tensor does not say that it needs gradients.
    if torch._C._are_functorch_transforms_active():
        return linear(x, weight, bias)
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
    """`accelerate` gives layers this class."""

    kernelfarm_sizes: RoutedSizes

    # A call that is left to PyTorch must cost no more than before. Our questions are paid for by passing over the
    # wrapper that serves `compile` of this one layer, and by not asking for `self.weight`.
    __call__ = torch.nn.Linear._call_impl

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        parameters = self._parameters
        try:
            weight, bias = parameters["weight"], parameters["bias"]
        except KeyError:
            weight, bias = self.weight, self.bias
        if is_taken(input, self.in_features, sizes := self.kernelfarm_sizes):
            return through_operator(input, weight, bias, sizes[0])
        return linear(input, weight, bias)


def is_taken(x: torch.Tensor, inputs: int, sizes: RoutedSizes) -> bool:
    _, always, in_graphs = sizes
    if is_dynamo_compiling() or type(x) is not _Tensor:
        # A guard for each size would compile the model again and again.
        return is_compiling() and _is_statically_in(math.prod(x.shape[:-1]) * inputs, always)
    size = x.numel()
    # The default stream, 0, cannot be captured. That spares the slow question to the driver.
    return size in always or (size in in_graphs and current_stream(_CURRENT_DEVICE) and is_capturing())


def _is_statically_in(size: int, sizes: tuple[int, ...]) -> bool:
    return any(statically_known_true(size == each) for each in sizes)
