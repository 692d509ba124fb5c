"""Turns the size groups of a config into the spaces that are tuned."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.gemm.solution import HONOURED_PARAMETERS
from kernelfarm_shared.gemm.space import GemmSpace
from kernelfarm_shared.gemm.timed_data import Fill
from kernelfarm_shared.spaces import Axis
from kernelfarm_shared.tensile.config import Config, SizeGroup
from kernelfarm_shared.tensile.forks import GROUPS


class EffectiveAxis(NamedTuple):
    """Each value that can change a kernel, once, and how many of the config's values it stands for."""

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


def _honoured_items(entry: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    return tuple((name, entry[name]) for name in sorted(entry) if name in HONOURED_PARAMETERS)


def group_space(config: Config, group: SizeGroup, architecture: Architecture) -> GemmSpace:
    timed_data = config.settings.timed_data
    if not group.problem_type.use_beta:
        timed_data = timed_data.model_copy(update={"beta": Fill.ZERO})
    axes = tuple(each.axis for each in effective_axes(group.forks.with_every_stage_value))
    return GemmSpace(group.problem_type, architecture, group.sizes, axes, config.settings.timing, timed_data)
