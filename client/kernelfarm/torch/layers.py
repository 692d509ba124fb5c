"""The layers of a model that `accelerate` can take: `nn.Linear`, and transformers' `Conv1D`."""

import sys

import torch

from kernelfarm.torch.linear import RoutedLinear


def routed_classes() -> dict[type[torch.nn.Module], type[torch.nn.Module]]:
    """Returns the class that each class of layer becomes."""
    classes: dict[type[torch.nn.Module], type[torch.nn.Module]] = {torch.nn.Linear: RoutedLinear}
    # No model can hold a Conv1D before this is imported, and importing it takes seconds.
    if "transformers.pytorch_utils" in sys.modules:
        from kernelfarm.torch.conv1d import Conv1D, RoutedConv1D

        classes[Conv1D] = RoutedConv1D
    return classes


def plain_class(layer: torch.nn.Module) -> type[torch.nn.Module] | None:
    """Returns the class of linear layer that this is an instance of, if any."""
    return next((each for each in routed_classes() if isinstance(layer, each)), None)


def obstacle(layer: torch.nn.Module) -> tuple[str, str] | None:
    """Returns the name of the class that keeps a layer from being taken, and the reason."""
    if (plain := plain_class(layer)) is None:
        return type(layer).__name__, "it is no linear layer"
    if type(layer) not in (plain, routed_classes()[plain]) or "forward" in vars(layer):
        return type(layer).__name__, "it may have a forward of its own"
    if type(layer.weight) is not torch.nn.Parameter:
        return type(layer.weight).__name__, "its weight is no plain parameter"
    return None


def weight_of(layer: torch.nn.Module) -> torch.Tensor:
    """Returns a linear layer's weight with a row for each output."""
    return layer.weight if isinstance(layer, torch.nn.Linear) else layer.weight.t()


def matrix_bytes(layer: torch.nn.Module) -> int:
    """Counts the bytes of a layer's own weight matrices. An embedding's is only looked up, so it does not count."""
    if isinstance(layer, torch.nn.Embedding | torch.nn.EmbeddingBag):
        return 0
    # Quantised layers keep their weights in buffers.
    packed = (each for name, each in layer.named_buffers(recurse=False) if "weight" in name)
    return sum(each.numel() * each.element_size() for each in (*layer.parameters(False), *packed) if each.dim() > 1)
