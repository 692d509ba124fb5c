"""Sends expert layers to the grouped products that won their races.

Those races were against `torch._grouped_mm`. transformers may run `batched_mm` instead, which copies a matrix for each
row, and needs no sorting. So the whole layer races against that too.
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

import torch
from transformers.integrations.moe import ALL_EXPERTS_FUNCTIONS

from kernelfarm.torch.decisions import Decision, decided, runs_of
from kernelfarm.torch.expert_layers import BATCHED, ExpertSizes, RoutedConfig, through_operators
from kernelfarm.torch.expert_weights import ExpertWeight, expert_weights
from kernelfarm.torch.groups import Group
from kernelfarm.torch.outcomes import LayerOutcomes, Outcomes
from kernelfarm.torch.races import fastest_against
from kernelfarm.torch.routes import Form
from kernelfarm.torch.routing import host_ns, taken_sizes
from kernelfarm.torch.sizes import Sizes
from kernelfarm.torch.stopwatch import Stopwatch
from kernelfarm_runtime.errors import DeviceError

# The copies grow in proportion to the tokens, up to all of the card's memory. So a lead this large ends the races.
_CLEAR_LEAD = 2


def route_experts(
    groups: Sequence[Group],
    sizes: Mapping[tuple[Form, torch.device], Sizes],
    outcomes: Outcomes,
    nothing: Sizes,
    may_race: bool,
) -> list[Decision]:
    """Returns the decisions against `batched_mm`. `nothing` has the router and its settings, and takes no size."""
    decisions = []
    for (up, down, device), alike in _checked_layers(groups, sizes).items():
        hidden, first = up.inputs, next(iter(alike.values()))
        products = [_of_layer(sizes.get((each, device), nothing), each, hidden) for each in (up, down)]
        counts = sorted(size // hidden for size in products[0].in_graphs & products[1].in_graphs)
        shape = f"{up}, then {down.inputs} to {down.outputs}"
        if may_race and shape not in outcomes.expert_layers:
            outcomes.expert_layers[shape] = _race(first, counts, nothing.router)
        found = outcomes.expert_layers.get(shape, LayerOutcomes())
        made = _decisions(tuple(alike), f"{shape} on {device}, in place of {BATCHED}", counts, found)
        taken = runs_of([each.tokens for each in made if each.tokens and each.taken != "never"])
        run = max(taken, key=len, default=[0])
        over_batched = taken_sizes(nothing, made, hidden)
        routed = ExpertSizes(nothing.router, up.chosen, products[0], products[1], over_batched, (run[0], run[-1]))
        for layer in (each.layer for each in alike.values()):
            layer.kernelfarm_sizes, layer.config = routed, RoutedConfig(layer.config)
        decisions += made
    return decisions


def _checked_layers(
    groups: Sequence[Group], sizes: Mapping[tuple[Form, torch.device], Sizes]
) -> dict[tuple[Form, Form, torch.device], dict[str, ExpertWeight]]:
    """Returns one weight of each layer that has a winning product, by the layer's two forms and its name."""
    found: defaultdict[tuple[Form, Form, torch.device], dict[str, ExpertWeight]] = defaultdict(dict)
    for group in groups:
        for name, weight in group.weights.items():
            if isinstance(weight, ExpertWeight) and sizes[group.form, group.device].in_graphs:
                with suppress(DeviceError, torch.OutOfMemoryError):
                    weight.prepare()
                    up, down = expert_weights(weight.layer).values()
                    found[up.form, down.form, group.device][name.rpartition(".")[0]] = weight
    return found


def _of_layer(sizes: Sizes, form: Form, hidden: int) -> Sizes:
    """Turns the sizes of a product's input into those of the layer's."""
    always, in_graphs = (
        frozenset(size // (form.chosen * form.inputs) * hidden for size in each)
        for each in (sizes.always, sizes.in_graphs)
    )
    return replace(sizes, always=always, in_graphs=in_graphs, operator_falls_back=bool(in_graphs))


def _race(weight: ExpertWeight, counts: Sequence[int], router: int) -> LayerOutcomes:
    found = LayerOutcomes()
    with closing(Stopwatch(weight.device)) as stopwatch, suppress(torch.OutOfMemoryError):
        for tokens in counts:
            with stopwatch.running():
                inputs = weight.layer, *weight.layer_inputs(tokens)
                theirs = partial(ALL_EXPERTS_FUNCTIONS[BATCHED], *inputs)
                ours = partial(through_operators, *inputs, (router, router))
                # Whatever a first call sets up must not happen in a capture.
                theirs()
                ours()
                found.launch_ns = found.launch_ns or host_ns(ours)
                _, found.raced[tokens] = fastest_against(theirs, [ours], stopwatch)
            if _is_clear(decided((), "", tokens, found.raced[tokens], found.launch_ns)):
                break
    return found


def _decisions(layers: tuple[str, ...], shape: str, counts: Sequence[int], found: LayerOutcomes) -> list[Decision]:
    decisions, clear_at = [], None
    for tokens in counts:
        if tokens in found.raced:
            decisions.append(decided(layers, shape, tokens, found.raced[tokens], found.launch_ns))
            clear_at = tokens if _is_clear(decisions[-1]) else None
        elif clear_at:
            reason = f"ours was at least {_CLEAR_LEAD} times as fast with fewer tokens"
            decisions.append(Decision(layers, shape, tokens, "always", reason))
        else:
            decisions.append(Decision(layers, shape, tokens, "never", "the card had too little free memory to race"))
    return decisions


def _is_clear(decision: Decision) -> bool:
    return decision.taken == "always" and (decision.speedup or 0) >= _CLEAR_LEAD
