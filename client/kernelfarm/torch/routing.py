"""Turns the outcomes of a group's races into routes, and sends its layers to them."""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import torch

from kernelfarm.torch import layers
from kernelfarm.torch.checks import checked_route
from kernelfarm.torch.decisions import Decision, decided
from kernelfarm.torch.groups import Group
from kernelfarm.torch.outcomes import FormOutcomes
from kernelfarm.torch.races import OUT_OF_MEMORY
from kernelfarm.torch.routes import Router
from kernelfarm.torch.sizes import Sizes
from kernelfarm.torch.weights import prepared
from kernelfarm_runtime.errors import DeviceError
from kernelfarm_runtime.library.tensors import TensorGemm

_TIMED_LAUNCHES = 15


def route_group(
    group: Group, outcomes: FormOutcomes, card: TensorGemm, router: Router, graphs: bool
) -> tuple[Sizes, list[Decision]]:
    subject, first = group.subject, next(iter(group.weights.values()))
    gains = sorted(tokens for tokens, each in outcomes.raced.items() if each.is_gain)
    failures = outcomes.failures | add_routes(
        group, {each: outcomes.raced[each].kernel for each in gains}, card, router
    )
    if outcomes.launch_ns is None and (routed := [each for each in gains if each not in failures]):
        outcomes.launch_ns = launch_ns(group, routed[0], router)
    decisions = [
        Decision(*subject, tokens, "never", failures[tokens])
        if tokens in failures
        else decided(*subject, tokens, outcomes.raced[tokens], outcomes.launch_ns)
        for tokens in sorted(outcomes.raced.keys() | failures.keys())
    ]
    nothing = Sizes(router.number, compiles_to_graphs=graphs, operator_falls_back=first.operator_falls_back)
    sizes = taken_sizes(nothing, decisions, group.form.chosen * group.form.inputs)
    if sizes.in_graphs:
        for weight in group.weights.values():
            layers.route(weight, sizes)
    if outcomes.unraced_from:
        reason = f"the budget ran out before {outcomes.unraced_from:,} tokens. Raise it, or name fewer with tokens="
        decisions.append(Decision(*subject, None, "never", reason))
    return sizes, decisions


def taken_sizes(nothing: Sizes, decisions: Sequence[Decision], size_of_token: int) -> Sizes:
    """Fills in the sizes that the decisions take."""
    always, in_graphs = (
        frozenset(each.tokens * size_of_token for each in decisions if each.tokens and each.taken in taken)
        for taken in (["always"], ["always", "in CUDA graphs"])
    )
    return replace(nothing, always=always, in_graphs=in_graphs)


def add_routes(group: Group, kernels: dict[int, str], card: TensorGemm, router: Router) -> dict[int, str]:
    """Adds the kernel for each count of tokens, and returns the reasons where it could not.

    Each is checked here, because its outcome may come from a file, or from another card of the same model.
    """
    failures = {}
    # The largest comes first, so that the others fit into its memory.
    for tokens, kernel in sorted(kernels.items(), reverse=True):
        try:
            (first,) = prepared(group.weights.values(), 1)
            x = first.random_input(tokens)
            route = checked_route(card, group.candidates, kernel, first, x, first.theirs(x))
            router.routes[group.form, group.device, len(x)] = route
        except DeviceError as error:
            failures[tokens] = str(error)
        except torch.OutOfMemoryError:
            failures[tokens] = OUT_OF_MEMORY
    return failures


def launch_ns(group: Group, tokens: int, router: Router) -> int:
    (weight,) = prepared(group.weights.values(), 1)
    return host_ns(partial(weight.through_operator, router.number, weight.random_input(tokens)))


def host_ns(launch: Callable[[], object]) -> int:
    times = []
    for _ in range(_TIMED_LAUNCHES):
        start = time.perf_counter_ns()
        launch()
        times.append(time.perf_counter_ns() - start)
    return statistics.median_low(times)
