"""`kernelfarm.torch.accelerate`."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Self

import torch

from kernelfarm.torch.decisions import Decision, decide, shape_of
from kernelfarm.torch.layers import matrix_bytes, obstacle, plain_class, routed_classes, weight_of
from kernelfarm.torch.linear import Router
from kernelfarm_runtime.errors import DeviceError
from kernelfarm_runtime.library.library import Library
from kernelfarm_shared.phrases import counted


class Acceleration:
    """What `accelerate` did to a model. As a context, it undoes that at the end."""

    def __init__(
        self, model: torch.nn.Module, decisions: Iterable[Decision], router: Router, layers: Iterable[torch.nn.Module]
    ) -> None:
        self.decisions = list(decisions)
        self._router, self._layers = router, list(layers)
        # For each class of layer that stays with PyTorch at every size, its share of the weight matrices' bytes.
        self.left = _shares_left(model, self._layers)

    @property
    def calls(self) -> dict[str, int]:
        """What became of the calls that reached the operator. The replay of a graph does not."""
        return dict(self._router.calls)

    def report(self) -> str:
        lines = []
        for (layers, shape), decisions in itertools.groupby(self.decisions, key=lambda each: each[:2]):
            others = f" and {len(layers) - 1} more" * (len(layers) > 1)
            lines.append(f"{layers[0] or 'the model'}{others}: {shape}")
            for *_, tokens, taken, reason in decisions:
                rows = "any size" if tokens is None else counted(tokens, "token")
                lines.append(f"  {rows}: {'left to PyTorch' if taken == 'never' else f'taken {taken}'}: {reason}")
        if self.left:
            shares = ", ".join(f"{name} {share:.0%}" for name, share in self.left.items())
            lines.append(f"left to PyTorch at every size: {sum(self.left.values()):.0%} of the weights ({shares})")
        lines += [f"calls {outcome}: {count:,}" for outcome, count in self.calls.items()]
        return "\n".join(lines) or "the model has no linear layer"

    __str__ = report

    def undo(self) -> None:
        """CUDA graphs that were captured meanwhile still replay."""
        for layer in self._layers:
            if hasattr(layer, "kernelfarm_sizes") and layer.kernelfarm_sizes[0] == self._router.number:
                _restore(layer)
        self._router.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


def accelerate(model: torch.nn.Module, library: Library | str | Path, *, graphs: bool = False) -> Acceleration:
    """Changes the model in place. Call it once the model is on its card and has its type.

    `graphs` promises that the model runs in CUDA graphs, so that launches cost nothing. Only compiled models need it.
    """
    decisions, alike = _linear_layers(model)
    router, routed = Router(), []
    try:
        loaded = library if isinstance(library, Library) else Library.load(library)
    except DeviceError as error:
        decisions += [Decision(tuple(layers), shape, None, "never", str(error)) for shape, layers in alike.items()]
        return Acceleration(model, decisions, router, [])
    for layers in alike.values():
        first = next(iter(layers.values()))
        decisions += (own := list(decide(loaded, router, first, list(layers), graphs)))
        always, in_graphs = (
            tuple(each.tokens * weight_of(first).shape[1] for each in own if each.tokens and each.taken == taken)
            for taken in ("always", "in CUDA graphs")
        )
        for layer in layers.values():
            if hasattr(layer, "kernelfarm_sizes"):
                _restore(layer)
            if always or in_graphs:
                layer.__class__ = routed_classes()[type(layer)]
                layer.kernelfarm_sizes = router.number, always, in_graphs
                routed.append(layer)
    router.calls.clear()
    return Acceleration(model, decisions, router, routed)


def _linear_layers(model: torch.nn.Module) -> tuple[list[Decision], dict[str, dict[str, torch.nn.Module]]]:
    """Returns decisions on those that cannot be routed, and the others by shape and name."""
    refused: defaultdict[tuple[str, str], list[str]] = defaultdict(list)
    alike: defaultdict[str, dict[str, torch.nn.Module]] = defaultdict(dict)
    for name, layer in model.named_modules():
        if plain_class(layer) is None:
            continue
        if found := obstacle(layer):
            refused[found].append(name)
        else:
            alike[shape_of(layer)][name] = layer
    return [Decision(tuple(names), kind, None, "never", reason) for (kind, reason), names in refused.items()], alike


def _shares_left(model: torch.nn.Module, routed: Iterable[torch.nn.Module]) -> dict[str, float]:
    taken, total = set(routed), sum(map(matrix_bytes, model.modules()))
    left: Counter[str] = Counter()
    for layer in model.modules():
        if layer not in taken:
            left[type(layer).__name__] += matrix_bytes(layer)
    return {name: size / total for name, size in left.most_common() if size}


def _restore(layer: torch.nn.Module) -> None:
    del layer.kernelfarm_sizes
    plain = plain_class(layer)
    assert plain is not None
    if type(layer) is routed_classes()[plain]:
        layer.__class__ = plain
    else:
        # A parametrization has given it a subclass.
        type(layer).__bases__ = (plain,)
