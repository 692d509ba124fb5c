"""The two stacks of matrices in one of transformers' expert layers, as races see them."""

import inspect
import itertools
from collections.abc import Callable
from functools import cache

import torch
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from kernelfarm.torch.checks import is_close
from kernelfarm.torch.expert_layers import AUTO, BATCHED, GROUPED, RoutedConfig, projections, through_operators
from kernelfarm.torch.grouped_linear import GROUPED_LINEAR, NO_ROUTER, grouped_form
from kernelfarm.torch.routes import Route, lies_ready
from kernelfarm.torch.weights import Obstacle, Weight
from kernelfarm_kinds.gemm.experts import typical_ends
from kernelfarm_runtime.errors import DeviceError

# What configs call the count of experts that each token goes to.
_NAMES_OF_CHOSEN = "num_experts_per_tok", "top_k_experts", "moe_topk"
_DTYPES = torch.bfloat16, torch.float16, torch.float32
_CHECKED_TOKENS = 2


class ExpertWeight(Weight):
    routed_class = None
    layer: torch.nn.Module

    def __init__(self, layer: torch.nn.Module, stack: torch.Tensor, chosen: int) -> None:
        super().__init__(grouped_form(stack, not layer.is_transposed, chosen), stack.device, stack.dtype, layer)
        self._stack, self._ends, self._rows, self._is_checked = stack, torch.empty(0), 0, False

    def prepare(self) -> None:
        """Checks all that our implementation does around the products, against the layer's own."""
        if self._is_checked:
            return
        inputs = self.layer_inputs(_CHECKED_TOKENS)
        ours = through_operators(self.layer, *inputs, (NO_ROUTER, NO_ROUTER))
        if not is_close(ours, self.layer.forward(*inputs), self.form):
            raise DeviceError("kernelfarm's implementation of experts gave another result than the layer's own")
        self._is_checked = True

    def layer_inputs(self, tokens: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Returns tokens, their experts and those experts' shares, as a router with no favourites gives them."""
        hidden = self.layer.down_proj.shape[2 if self.layer.is_transposed else 1]
        scores, choices = self.random(tokens, self.form.experts).topk(self.form.chosen)
        return self.random(tokens, hidden), choices, scores.softmax(-1)

    def lies_ready(self) -> bool:
        return lies_ready(self._stack)

    def theirs(self, x: torch.Tensor) -> torch.Tensor:
        matrices = self._stack.mT if self.form.by_rows else self._stack
        ends = self._typical_ends(len(x))
        if self.dtype is torch.bfloat16 and (not x.is_cuda or _generation(self.device) in (9, 10)):
            return torch._grouped_mm(x, matrices, offs=ends)
        # Elsewhere PyTorch reads the ends on the host, which no graph can capture. These are the products that follow.
        out = x.new_empty(len(x), self.form.outputs)
        for expert, (start, end) in enumerate(itertools.pairwise([0, *typical_ends(len(x), self.form.experts)])):
            if start < end:
                torch.mm(x[start:end], matrices[expert], out=out[start:end])
        return out

    def ours(self, route: Route, x: torch.Tensor, out: torch.Tensor) -> None:
        route.launch({"a": self._stack, "b": x, "ends": self._typical_ends(len(x))}, out)

    def through_operator(self, router: int, x: torch.Tensor) -> torch.Tensor:
        return GROUPED_LINEAR(x, self._stack, self._typical_ends(len(x)), self.form.by_rows, self.form.chosen, router)

    def _typical_ends(self, rows: int) -> torch.Tensor:
        """They are kept, because a capture cannot copy them to the card. `theirs` always runs before one."""
        if rows != self._rows:
            self._ends, self._rows = torch.tensor(typical_ends(rows, self.form.experts), device=self.device), rows
        return self._ends


def expert_weights(layer: torch.nn.Module) -> dict[str, Weight]:
    """Returns the stacks by name, in the order in which they run. Raises Obstacle if the layer cannot be taken."""
    kind = type(layer).__name__
    if "forward" in vars(layer) or not _uses_the_interface(type(layer).forward):
        raise Obstacle(kind, "it has a forward of its own, or one for quantised experts")
    config = layer.config.own if isinstance(layer.config, RoutedConfig) else layer.config
    if (own := config._experts_implementation or "eager") not in (GROUPED, BATCHED, AUTO):
        raise Obstacle(kind, f"its experts_implementation is {own}, and ours races only {GROUPED} and {BATCHED}")
    stacks = {name: getattr(layer, name, None) for name in projections(layer)}
    for each in stacks.values():
        if each is None or type(each) is not torch.nn.Parameter or each.dim() != 3 or each.dtype not in _DTYPES:
            raise Obstacle(kind, "its weights are no plain parameters in bfloat16, float16 or float32")
        if any(side * each.element_size() % 16 for side in each.shape[1:]):
            raise Obstacle(kind, "the sides of its matrices are no multiples of 16 bytes, as PyTorch's product needs")
        if each.is_cuda and _generation(each.device) < 8:
            raise Obstacle(kind, "PyTorch has no grouped product on this card")
    chosen = next((each for name in _NAMES_OF_CHOSEN if isinstance(each := getattr(config, name, None), int)), 0)
    if not 1 <= chosen <= len(layer.down_proj):
        raise Obstacle(kind, "its config does not say how many of these experts a token goes to")
    return {name: ExpertWeight(layer, each, chosen) for name, each in stacks.items()}


@cache
def _uses_the_interface(forward: Callable[..., object]) -> bool:
    """A subclass may have replaced the forward that looks implementations up, and FP8 experts look elsewhere."""
    return any(each is ALL_EXPERTS_FUNCTIONS for each in inspect.getclosurevars(forward).nonlocals.values())


def _generation(device: torch.device) -> int:
    return int(torch.cuda.get_device_capability(device)[0])
