"""Turns the size groups of a config into the spaces that are tuned."""

from kernelfarm_kinds.gemm.space import GemmSpace
from kernelfarm_kinds.gemm.timed_data import Fill
from kernelfarm_kinds.tensile.config import Config, SizeGroup
from kernelfarm_kinds.tensile.effective import fork_axes
from kernelfarm_kinds.tensile.steps import staged_spaces
from kernelfarm_shared.architectures import Architecture


def group_space(config: Config, group: SizeGroup, architecture: Architecture) -> GemmSpace:
    """Returns the space of a group's fork parameters on its final sizes."""
    timed_data, most_lds = config.settings.timed_data, config.settings.most_lds_bytes
    if not group.problem_type.use_beta:
        timed_data = timed_data.model_copy(update={"beta": Fill.ZERO})
    if most_lds is not None and most_lds < architecture.local_memory_bytes:
        architecture = architecture.model_copy(update={"local_memory_bytes": most_lds})
    axes = tuple(each.axis for each in fork_axes(group.forks))
    return GemmSpace(group.problem_type, architecture, group.sizes, axes, config.settings.timing, timed_data)


def group_spaces(config: Config, group: SizeGroup, architecture: Architecture) -> list[GemmSpace]:
    space = group_space(config, group, architecture)
    if not group.forks.steps:
        return [space]
    return staged_spaces(space, group.forks, group.line, on_final_sizes=group.sizes_replaced)
