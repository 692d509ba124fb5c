"""Leaves out of a config's axes what cannot change a kernel."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from kernelfarm_kinds.gemm.solution import HONOURED_PARAMETERS
from kernelfarm_kinds.tensile.forks import GROUPS, Forks
from kernelfarm_shared.spaces import Axis


class EffectiveAxis(NamedTuple):
    """An axis with each value that can change a kernel once, and how many of the config's it stands for."""

    axis: Axis
    weights: tuple[int, ...]


def effective_axes(axes: Sequence[Axis]) -> list[EffectiveAxis]:
    effective = []
    for axis in axes:
        if axis.name == GROUPS:
            counts = Counter(_honoured_items(entry) for entry in axis.values)
            if any(counts):
                effective.append(EffectiveAxis(Axis(GROUPS, tuple(map(dict, counts))), tuple(counts.values())))
        elif axis.name in HONOURED_PARAMETERS:
            counts = Counter(axis.values)
            effective.append(EffectiveAxis(Axis(axis.name, tuple(counts)), tuple(counts.values())))
    return effective


def fork_axes(forks: Forks) -> list[EffectiveAxis]:
    """Returns the fork's effective axes. A group that sets nothing still gets one, for Tensile's defaults."""
    return effective_axes(forks.axes) or [EffectiveAxis(Axis("Defaults", ({},)), (1,))]


def _honoured_items(entry: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    return tuple((name, entry[name]) for name in sorted(entry) if name in HONOURED_PARAMETERS)
