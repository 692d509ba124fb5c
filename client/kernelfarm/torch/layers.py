"""The layers of a model that `accelerate` can take, and how it changes and restores them."""

import sys
from collections.abc import Iterator

import torch

from kernelfarm.torch.linear import RoutedLinear
from kernelfarm.torch.sizes import Sizes
from kernelfarm.torch.weights import PlainWeight, Weight

_Classes = dict[type[torch.nn.Module], type[torch.nn.Module]]


class Obstacle(Exception):
    """Why a layer cannot be taken. Its arguments are the name of the class that is the cause, and the reason."""


def _routed_classes() -> _Classes:
    """Returns the class that each class of layer becomes."""
    classes: _Classes = {torch.nn.Linear: RoutedLinear}
    # No model can hold a Conv1D before this is imported, and importing it takes seconds.
    if "transformers.pytorch_utils" in sys.modules:
        from kernelfarm.torch.conv1d import Conv1D, RoutedConv1D

        classes[Conv1D] = RoutedConv1D
    return classes


def _plain_class(layer: torch.nn.Module) -> type[torch.nn.Module] | None:
    return next((each for each in _routed_classes() if isinstance(layer, each)), None)


def is_linear(layer: torch.nn.Module) -> bool:
    return _plain_class(layer) is not None


def weight_of(layer: torch.nn.Module) -> Weight:
    """Raises Obstacle if the layer is none that can be taken."""
    if (plain := _plain_class(layer)) is None:
        raise Obstacle(type(layer).__name__, "it is no linear layer")
    if type(layer) not in (plain, _routed_classes()[plain]) or "forward" in vars(layer):
        raise Obstacle(type(layer).__name__, "it may have a forward of its own")
    if type(layer.weight) is not torch.nn.Parameter:
        raise Obstacle(type(layer.weight).__name__, "its weight is no plain parameter")
    matrix = layer.weight if plain is torch.nn.Linear else layer.weight.t()
    return PlainWeight(matrix, layer.bias is not None, layer)


def obstacle(layer: torch.nn.Module) -> tuple[str, str] | None:
    try:
        weight_of(layer)
    except Obstacle as found:
        return found.args
    return None


def own_matrices(layer: torch.nn.Module, prefix: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Gives the names and values of a layer's own parameters and buffers that are ordinary matrices."""
    for name, each in (*layer.named_parameters(prefix, recurse=False), *layer.named_buffers(prefix, recurse=False)):
        is_ordinary = not (torch.nn.parameter.is_lazy(each) or each.is_nested or hasattr(each, "__tensor_flatten__"))
        if is_ordinary and each.dim() == 2 and each.layout is torch.strided and type(each.detach()) is torch.Tensor:
            yield name, each


def route(layer: torch.nn.Module, sizes: Sizes) -> None:
    layer.__class__ = _routed_classes()[type(layer)]
    layer.kernelfarm_sizes = sizes


def router_of(layer: torch.nn.Module) -> int | None:
    return layer.kernelfarm_sizes.router if "kernelfarm_sizes" in vars(layer) else None


def restore(layer: torch.nn.Module) -> None:
    """Undoes `route`, if it was done."""
    if router_of(layer) is None:
        return
    del layer.kernelfarm_sizes
    plain = _plain_class(layer)
    assert plain is not None
    if type(layer) is _routed_classes()[plain]:
        layer.__class__ = plain
    else:
        # A parametrization has given it a subclass.
        type(layer).__bases__ = (plain,)


def matrix_bytes(layer: torch.nn.Module) -> int:
    """Counts the bytes of a layer's own weight matrices. An embedding's is only looked up, so it does not count."""
    if isinstance(layer, torch.nn.Embedding | torch.nn.EmbeddingBag):
        return 0
    # Quantised layers keep their weights in buffers.
    packed = (each for name, each in layer.named_buffers(recurse=False) if "weight" in name)
    return sum(each.numel() * each.element_size() for each in (*layer.parameters(False), *packed) if each.dim() > 1)
