"""Our implementation for transformers' experts interface, and how a layer is sent to it."""

from dataclasses import dataclass
from typing import Any

import torch
from torch.compiler import is_compiling
from torch.fx.experimental.symbolic_shapes import guard_or_false, has_static_value
from transformers.integrations import moe

from kernelfarm.torch.grouped_linear import GROUPED_LINEAR, NO_ROUTER
from kernelfarm.torch.sizes import Sizes, needs_pytorch

# The implementations that ours races against. `auto` chooses between the two.
GROUPED, BATCHED, AUTO = "grouped_mm", "batched_mm", "auto"
_OURS = "kernelfarm"


@dataclass(frozen=True)
class ExpertSizes:
    """The sizes are those of the layer's input, and not of each product's."""

    router: int
    # How many experts each token goes to.
    chosen: int
    # Where each of the two products beats `torch._grouped_mm`.
    up: Sizes
    down: Sizes
    # Where the whole layer beats `batched_mm`.
    over_batched: Sizes
    # The first and last count of tokens in the longest unbroken run of those.
    unbroken: tuple[int, int]

    def beat_batched(self, x: torch.Tensor) -> bool:
        if not is_compiling() or has_static_value(tokens := x.shape[0]):
            return self.over_batched.take(x, x.shape[1])
        # The operator could not go back to `batched_mm` at another count. One range compiles three times at most.
        first, last = self.unbroken
        return (
            self.over_batched.compiles_to_graphs and guard_or_false(first <= tokens) and guard_or_false(tokens <= last)
        )


class RoutedConfig:
    """Names our implementation to one layer.

    The model's own config stays as it is, because `generate()` switches the implementation there, and it is saved.
    """

    _experts_implementation = _OURS

    def __init__(self, own: Any) -> None:
        self.own = own

    def __getattr__(self, name: str) -> Any:
        # A copy is asked for attributes before it has any.
        if name == "own" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.own, name)


def projections(layer: torch.nn.Module) -> tuple[str, str]:
    return "gate_up_proj" if layer.has_gate else "up_proj", "down_proj"


def through_operators(
    layer: torch.nn.Module, x: torch.Tensor, choices: torch.Tensor, shares: torch.Tensor, routers: tuple[int, int]
) -> torch.Tensor:
    """Computes the layer. `choices` has each token's experts, and `shares` their weights in its result."""
    (tokens, chosen), (up, down), experts = choices.shape, projections(layer), layer.down_proj.shape[0]
    owners, order = choices.flatten().sort()
    ends = (choices.flatten() <= torch.arange(experts, device=x.device)[:, None]).sum(1, dtype=torch.int32)
    has_norm = getattr(layer, "has_post_expert_norm", False)
    if layer.has_bias or has_norm:
        owners = owners.clamp(max=experts - 1)

    def project(rows: torch.Tensor, name: str, router: int) -> torch.Tensor:
        stack = getattr(layer, name)
        out = GROUPED_LINEAR(rows.to(stack.dtype), stack, ends, not layer.is_transposed, chosen, router)
        return out.add_(getattr(layer, f"{name}_bias")[owners]) if layer.has_bias else out

    rows = project(x[order // chosen], up, routers[0])
    rows = project(layer._apply_gate(rows) if layer.has_gate else layer.act_fn(rows), down, routers[1])
    if has_norm:
        rows = layer._apply_post_expert_norm(rows, owners)
    rows = torch.empty_like(rows).index_copy_(0, order, rows).view(tokens, chosen, rows.shape[1])
    # A number past the last expert stands for one on another card. No product has written its row.
    return (rows * shares[..., None]).masked_fill_(choices[..., None] >= experts, 0).sum(1).to(x.dtype)


def _routers(layer: torch.nn.Module, x: torch.Tensor, choices: torch.Tensor) -> tuple[int, int] | None:
    """Returns the router for each product, or None if the call stays with the layer's own implementation."""
    sizes, own = layer.kernelfarm_sizes, layer.config.own._experts_implementation
    if x.dim() != 2 or choices.shape != (x.shape[0], sizes.chosen):
        return None
    up, down = sizes.up.take(x, x.shape[1]), sizes.down.take(x, x.shape[1])
    # `auto` takes time to choose, so it is asked only if a kernel could run.
    if not (up or down or sizes.beat_batched(x)):
        return None
    if own == AUTO:
        own = moe.get_best_experts_implementation(layer, x, choices)
    if own == GROUPED and (up or down):
        return sizes.router if up else NO_ROUTER, sizes.router if down else NO_ROUTER
    return (sizes.router, sizes.router) if own == BATCHED and sizes.beat_batched(x) else None


def _forward(
    layer: torch.nn.Module, hidden_states: torch.Tensor, top_k_index: torch.Tensor, top_k_weights: torch.Tensor
) -> torch.Tensor:
    inputs = hidden_states, top_k_index, top_k_weights
    routers = _routers(layer, hidden_states, top_k_index)
    if routers and hidden_states.dtype == layer.down_proj.dtype and not needs_pytorch(*inputs, *layer.parameters()):
        return through_operators(layer, *inputs, routers)
    own = layer.config.own._experts_implementation
    return moe.ALL_EXPERTS_FUNCTIONS.get_interface(own, type(layer).forward.__wrapped__)(layer, *inputs)


moe.ExpertsInterface.register(_OURS, _forward)
