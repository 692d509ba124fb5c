"""Says what a config would run, and accounts for every permutation."""

import itertools
import math
from collections import Counter

from kernelfarm_kinds.tensile.candidates import group_space
from kernelfarm_kinds.tensile.config import Config, SizeGroup
from kernelfarm_kinds.tensile.effective import fork_axes
from kernelfarm_kinds.tensile.forks import FORK, permutations
from kernelfarm_kinds.tensile.notes import config_notes
from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.errors import InputError, Mistake
from kernelfarm_shared.spaces import Rejection


def plan_config(
    config: Config, architecture: Architecture, *, rules: bool = True, most_candidates: float = math.inf
) -> Json:
    """Says what a config would run.

    Raises InputError rather than apply the rules to more than `most_candidates` that differ in their effect.
    """
    count = sum(permutations([each.axis for each in fork_axes(group.forks)]) for group in config.groups)
    if rules and count > most_candidates:
        remedy = "Plan it without rules, or with 'kernelfarm plan', which has no such limit"
        raise InputError(
            Mistake(f"{count:,} candidates are over the limit of {most_candidates:,}. {remedy}", config.file)
        )
    return {
        "file": config.file,
        "architecture": architecture.name,
        "notes": config_notes(config, architecture),
        "groups": [
            _outline(group) | (_verdicts(config, group, architecture) if rules else {}) for group in config.groups
        ],
    }


def _outline(group: SizeGroup) -> Json:
    outline: Json = {
        "line": group.line,
        "problem_type": group.problem_type.name,
        "permutations": group.forks.permutations,
        "sizes": [list(size) for size in group.sizes],
    }
    if steps := [step for step in group.forks.steps if step.section != FORK]:
        outline["stages"] = [
            {"section": step.section, "parameters": list(step.names), "permutations": permutations(step.axes)}
            for step in steps
        ]
    return outline


def _verdicts(config: Config, group: SizeGroup, architecture: Architecture) -> Json:
    """Resolves each candidate once, and counts it for all the permutations that it stands for."""
    effective = fork_axes(group.forks)
    space = group_space(config, group, architecture)
    without_effect = group.forks.permutations // math.prod(sum(each.weights) for each in effective)
    points = itertools.product(*(range(len(each.weights)) for each in effective))
    weights = itertools.product(*(each.weights for each in effective))
    solutions = set()
    rejected: Counter[str] = Counter()
    examples: dict[str, str] = {}
    passed = 0
    for point, point_weights in zip(points, weights, strict=True):
        resolved = space.resolve(point)
        count = without_effect * math.prod(point_weights)
        if isinstance(resolved, Rejection):
            rejected[resolved.rule] += count
            examples.setdefault(resolved.rule, resolved.message)
        else:
            solutions.add(resolved)
            passed += count
    return {
        "kernels": len(solutions),
        "paths": dict(Counter(each.path.value for each in solutions).most_common()),
        "duplicates": passed - len(solutions),
        "rejected": dict(rejected.most_common()),
        "rejection_examples": examples,
    }
