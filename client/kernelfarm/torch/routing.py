"""Turns the outcomes of a group's races into routes, and sends its layers to them."""

import statistics
import time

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
    always, in_graphs = (
        frozenset(each.tokens * group.form.inputs for each in decisions if each.tokens and each.taken in taken)
        for taken in (["always"], ["always", "in CUDA graphs"])
    )
    sizes = Sizes(router.number, always, in_graphs, graphs, first.operator_falls_back)
    if in_graphs:
        for weight in group.weights.values():
            layers.route(weight, sizes)
    if outcomes.unraced_from:
        reason = f"the budget ran out before {outcomes.unraced_from:,} tokens. Raise it, or name fewer with tokens="
        decisions.append(Decision(*subject, None, "never", reason))
    return sizes, decisions


def add_routes(group: Group, kernels: dict[int, str], card: TensorGemm, router: Router) -> dict[int, str]:
    """Adds the kernel for each count of tokens, and returns the reasons where it could not.

    Each is checked here, because its outcome may come from a file, or from another card of the same model.
    """
    failures = {}
    # The largest comes first, so that the others fit into its memory.
    for tokens, kernel in sorted(kernels.items(), reverse=True):
        try:
            (first,) = prepared(group.weights.values(), 1)
            x = first.random(tokens, group.form.inputs)
            route = checked_route(card, group.candidates, kernel, first, x, first.theirs(x))
            router.routes[group.form, group.device, tokens] = route
        except DeviceError as error:
            failures[tokens] = str(error)
        except torch.OutOfMemoryError:
            failures[tokens] = OUT_OF_MEMORY
    return failures


def launch_ns(group: Group, tokens: int, router: Router) -> int:
    (weight,) = prepared(group.weights.values(), 1)
    x, times = weight.random(tokens, weight.form.inputs), []
    for _ in range(_TIMED_LAUNCHES):
        start = time.perf_counter_ns()
        weight.through_operator(router.number, x)
        times.append(time.perf_counter_ns() - start)
    return statistics.median_low(times)
