"""The layers of a model that `accelerate` can take, and how it changes and restores them.

Layers of transformers and torchao are known by name, because importing either takes seconds.
"""

import sys
from collections.abc import Iterator

import torch
from torch.torch_version import TorchVersion

from kernelfarm.torch.sizes import Sizes
from kernelfarm.torch.weights import Obstacle, PlainWeight, Weight

_CONV1D = "transformers.pytorch_utils.Conv1D"
_FP8_LINEAR = "transformers.integrations.finegrained_fp8.FP8Linear"
_LEAST_TORCHAO = "0.18"


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"


def is_linear(layer: torch.nn.Module) -> bool:
    return isinstance(layer, torch.nn.Linear) or _CONV1D in map(_name, type(layer).__mro__)


def is_experts(layer: torch.nn.Module) -> bool:
    """transformers gives these attributes to every layer that has its experts interface."""
    return all(each in vars(layer) for each in ("has_gate", "has_bias", "is_transposed", "config"))


def weights_of(layer: torch.nn.Module, dtype: torch.dtype = torch.bfloat16) -> dict[str, Weight]:
    """Returns a layer's weights by name, in the order in which they run. A linear layer's only one has no name.

    Raises Obstacle if the layer is none that can be taken. `dtype` is the input's, where a layer does not say.
    """
    if is_experts(layer):
        from kernelfarm.torch.expert_weights import expert_weights

        return expert_weights(layer)
    return {"": _linear_weight(layer, dtype)}


def _linear_weight(layer: torch.nn.Module, dtype: torch.dtype) -> Weight:
    if not is_linear(layer):
        raise Obstacle(type(layer).__name__, "it is no linear layer")
    plain = vars(type(layer)).get("kernelfarm_plain", type(layer))
    if (plain is not torch.nn.Linear and _name(plain) not in (_CONV1D, _FP8_LINEAR)) or "forward" in vars(layer):
        raise Obstacle(type(layer).__name__, "it may have a forward of its own")
    kind = type(layer.weight)
    if plain is torch.nn.Linear and _name(kind).startswith(("torchao.", "kernelfarm.")):
        if TorchVersion(sys.modules["torchao"].__version__) < _LEAST_TORCHAO:
            raise Obstacle(kind.__name__, f"kernelfarm reads the weights of torchao {_LEAST_TORCHAO} or newer")
        from kernelfarm.torch.integer_layers import IntegerWeight
        from kernelfarm.torch.torchao_float8 import Float8Weight

        return Float8Weight(layer) if _name(kind) == "torchao.quantization.Float8Tensor" else IntegerWeight(layer)
    # A sharded weight is flat between its uses.
    if kind is not torch.nn.Parameter or layer.weight.dim() != 2 or layer.weight.layout is not torch.strided:
        raise Obstacle(kind.__name__, "its weight is no plain parameter")
    if _name(plain) == _FP8_LINEAR:
        from kernelfarm.torch.transformers_fp8 import BlockWeight

        return BlockWeight(layer, dtype)
    if _name(plain) == _CONV1D:
        from kernelfarm.torch.conv1d import Conv1DWeight

        return Conv1DWeight(layer.weight.t(), layer.bias is not None, layer)
    return PlainWeight(layer.weight, layer.bias is not None, layer)


def obstacle(layer: torch.nn.Module) -> tuple[str, str] | None:
    try:
        weights_of(layer)
    except Obstacle as found:
        return found.args
    return None


def own_matrices(layer: torch.nn.Module, prefix: str = "") -> Iterator[tuple[str, torch.Tensor]]:
    """Gives the names and values of a layer's own parameters and buffers that are ordinary matrices."""
    for name, each in (*layer.named_parameters(prefix, recurse=False), *layer.named_buffers(prefix, recurse=False)):
        is_ordinary = not (torch.nn.parameter.is_lazy(each) or each.is_nested or hasattr(each, "__tensor_flatten__"))
        if is_ordinary and each.dim() == 2 and each.layout is torch.strided and type(each.detach()) is torch.Tensor:
            yield name, each


def route(weight: Weight, sizes: Sizes) -> None:
    if (layer := weight.layer) is not None and weight.routed_class:
        layer.__class__, layer.kernelfarm_sizes = weight.routed_class, sizes


def router_of(layer: torch.nn.Module) -> int | None:
    return layer.kernelfarm_sizes.router if "kernelfarm_sizes" in vars(layer) else None


def restore(layer: torch.nn.Module) -> None:
    """Undoes `route` or `route_experts`, if it was done."""
    if router_of(layer) is None:
        return
    if hasattr(layer, "kernelfarm_unpack"):
        layer.kernelfarm_unpack()
    del layer.kernelfarm_sizes
    if is_experts(layer):
        layer.config = layer.config.own
    elif "kernelfarm_plain" in vars(type(layer)):
        layer.__class__ = layer.kernelfarm_plain
    else:
        # A parametrization has given it a subclass.
        type(layer).__bases__ = (layer.kernelfarm_plain,)


def matrix_bytes(layer: torch.nn.Module) -> int:
    """Counts the bytes of a layer's own weight matrices. An embedding's is only looked up, so it does not count."""
    if isinstance(layer, torch.nn.Embedding | torch.nn.EmbeddingBag):
        return 0
    # Quantised layers keep their weights in buffers.
    packed = (each for name, each in layer.named_buffers(recurse=False) if "weight" in name)
    return sum(_bytes(each) for each in (*layer.parameters(False), *packed) if each.dim() > 1)


def _bytes(tensor: torch.Tensor) -> int:
    if hasattr(tensor, "__tensor_flatten__"):
        parts = (getattr(tensor, name) for name in tensor.__tensor_flatten__()[0])
        return sum(_bytes(each) for each in parts if isinstance(each, torch.Tensor))
    return int(tensor.numel() * tensor.element_size())
