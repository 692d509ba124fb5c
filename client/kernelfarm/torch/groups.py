"""Finds a model's weights, and groups those that the same kernels serve."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial

import torch

from kernelfarm.torch.candidates import Candidates
from kernelfarm.torch.decisions import Decision
from kernelfarm.torch.layers import is_experts, is_linear, own_matrices, weights_of
from kernelfarm.torch.routes import Form
from kernelfarm.torch.weights import Obstacle, PlainWeight, RepackedWeight, Weight
from kernelfarm_kinds.releases.tables import Table

_INPUT_TYPES = torch.bfloat16, torch.float16, torch.float32


@dataclass
class Group:
    form: Form
    device: torch.device
    candidates: Candidates
    # By the names of their layers, or by their own if only the compiler's backend takes them.
    weights: dict[str, Weight] = field(default_factory=dict)

    @property
    def subject(self) -> tuple[tuple[str, ...], str]:
        """Returns the first two fields of a Decision."""
        compiled_only = sum(each.layer is None for each in self.weights.values())
        how = f" ({compiled_only} only under torch.compile with backend())" if compiled_only else ""
        return tuple(self.weights), f"{self.form} on {self.device}{how}"


def groups_of(model: torch.nn.Module, tables: Sequence[Table]) -> tuple[list[Group], list[Decision]]:
    """Returns the groups, and decisions on the linear and expert layers that cannot be taken."""
    groups: dict[tuple[Form, torch.device], Group] = {}
    refused: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    candidates_of = cache(partial(Candidates, tables))

    def add(name: str, weight: Weight) -> None:
        group = Group(weight.form, weight.device, candidates_of(weight.form))
        groups.setdefault((weight.form, weight.device), group).weights[name] = weight

    holders = Counter(id(each) for layer in model.modules() for each in layer.parameters(recurse=False))
    # Layers with FP8 weights do not say which type their inputs have, and the model's other parameters do.
    dtypes = (each.dtype for name, each in model.named_parameters() if "scale" not in name)
    dtype = next((each for each in dtypes if each in _INPUT_TYPES), torch.bfloat16)
    others = []
    for name, layer in model.named_modules():
        try:
            for part, weight in weights_of(layer, dtype).items():
                if isinstance(weight, RepackedWeight) and holders[id(layer.weight)] > 1:
                    raise Obstacle(type(layer).__name__, "it shares its weight, so packing would make a second copy")
                add(".".join(filter(None, (name, part))), weight)
        except Obstacle as obstacle:
            others.append((name, layer))
            if is_linear(layer) or is_experts(layer):
                refused[obstacle.args].append(name)
    # An embedding may share its weight with the output layer.
    taken = (each.layer for group in groups.values() for each in group.weights.values())
    seen = {id(layer.weight) for layer in taken if layer is not None and is_linear(layer)}
    for prefix, layer in others:
        for name, matrix in own_matrices(layer, prefix):
            if id(matrix) not in seen:
                seen.add(id(matrix))
                for weight in _uses(matrix.detach()):
                    # An embedding has the output layer's form, though it is only looked up.
                    is_echo = isinstance(layer, torch.nn.Embedding) and (weight.form, weight.device) in groups
                    if candidates_of(weight.form).tuned and not is_echo:
                        add(name, weight)
    left = [Decision(tuple(names), kind, None, "never", reason) for (kind, reason), names in refused.items()]
    return list(groups.values()), left


def _uses(matrix: torch.Tensor) -> Iterator[Weight]:
    """Gives each way in which a module might multiply by a matrix. The release says which of them were recorded."""
    return (PlainWeight(each, has_bias) for each in (matrix, matrix.t()) for has_bias in (False, True))
