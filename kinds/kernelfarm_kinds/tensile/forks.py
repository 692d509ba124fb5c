"""Reads the parameter sections of a size group: which candidates it asks for."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.solution import by_position
from kernelfarm_kinds.tensile.findings import Findings, suggestion
from kernelfarm_kinds.tensile.item import Item
from kernelfarm_kinds.tensile.limits import MAX_CANDIDATES_IN_STEP, MAX_PERMUTATIONS
from kernelfarm_kinds.tensile.parameters import FLAG, PARAMETERS, REMOVED_PARAMETERS
from kernelfarm_kinds.tensile.sizes import SIZES, SizeList, read_size_list
from kernelfarm_kinds.tensile.tensilelite import LITE_KEYS
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.spaces import Axis

INITIAL, COMMON, FORK, JOIN = (f"{each}Parameters" for each in ("InitialSolution", "BenchmarkCommon", "Fork", "Join"))
_STEPS = (COMMON, FORK, "BenchmarkForkParameters", JOIN, "BenchmarkJoinParameters")
PARAMETER_SECTIONS = (INITIAL, *_STEPS)

GROUPS = "Groups"
CUSTOM_KERNELS_REFUSAL = "CustomKernels are hand-written AMD assembly, which cannot run here. Remove them"
_TAKE_LISTS = ("WorkGroup", "ThreadTile", "MatrixInstruction", "MacroTile", "ISA")
_SECTION_FORM = "a list of lines such as '- DepthU: [8, 16]'"


@dataclass(frozen=True)
class Step:
    """One step of Tensile's retired staged search: a line of a section, the whole fork, or the join's names."""

    section: str
    names: tuple[str, ...]
    axes: tuple[Axis, ...] = ()
    # Those that were last named before it, if any.
    sizes: SizeList | None = None


@dataclass(frozen=True)
class Forks:
    """A group's axes as the config gives them, with repeated values and parameters that have no effect."""

    # In a staged group, a parameter that a step decides is held at its first value here.
    axes: tuple[Axis, ...] = ()
    # The rest is only for a staged group: what holds until a step decides otherwise, and the steps.
    fixed: tuple[tuple[str, Any], ...] = ()
    steps: tuple[Step, ...] = ()

    @property
    def permutations(self) -> int:
        return permutations(self.axes)

    @property
    def every_axis(self) -> list[Axis]:
        return [*self.axes, *(axis for step in self.steps for axis in step.axes)]


def permutations(axes: Sequence[Axis]) -> int:
    return math.prod(len(axis.values) for axis in axes)


def read_forks(group: Item, sections: dict[str, Item], problem_type: ProblemType | None, findings: Findings) -> Forks:
    given = {name: sections[name] for name in PARAMETER_SECTIONS if name in sections}
    if any(not (item.is_null or item.value == ()) for name, item in given.items() if name not in (COMMON, FORK)):
        forks = _staged(given, problem_type, findings)
    else:
        mentions = {
            name: item for each in given.values() for line in _lines(each, findings) for name, item in line.items()
        }
        if sizes := mentions.pop(SIZES, None):
            findings.note(sizes, f"{SIZES} is ignored outside BenchmarkFinalParameters")
        forks = Forks(_axes(mentions, findings))
    widest_step = max((permutations(step.axes) for step in forks.steps if step.section != FORK), default=0)
    count = 1
    for axis in forks.axes:
        count *= len(axis.values)
        if count > MAX_PERMUTATIONS:
            raise group.error(
                f"this size group is over the limit of {MAX_PERMUTATIONS:,} permutations. List fewer values"
            )
    if count * widest_step > MAX_CANDIDATES_IN_STEP:
        raise group.error(f"a step is over the limit of {MAX_CANDIDATES_IN_STEP:,} candidates. List fewer values")
    return forks


def _staged(sections: dict[str, Item], problem_type: ProblemType | None, findings: Findings) -> Forks:
    lines = {name: _lines(item, findings) for name, item in sections.items() if name != JOIN}
    # As in any group, the last mention of a name wins, and the fork replaces what is common.
    last = {(section, name): item for section in lines for line in lines[section] for name, item in line.items()}
    fixed: Json = {}
    steps: list[Step] = []
    sizes = None
    for section, item in sections.items():
        if section == JOIN:
            steps += [Step(JOIN, names, sizes=sizes) for names in [_joined_names(item, findings)] if names]
            continue
        for line in [{n: each for (s, n), each in last.items() if s == FORK}] if section == FORK else lines[section]:
            if (listed := line.pop(SIZES, None)) and problem_type:
                with findings.attempt():
                    named = read_size_list(listed, problem_type, findings)
                    sizes = named if named.count else sizes
            kept = {n: each for n, each in line.items() if last[section, n] is each}
            axes = _axes({n: each for n, each in kept.items() if section != COMMON or (FORK, n) not in last}, findings)
            open_axes = tuple(x for x in axes if section != INITIAL and (len(x.values) > 1 or x.name == GROUPS))
            fixed |= {axis.name: axis.values[0] for axis in axes if axis not in open_axes}
            if open_axes:
                steps.append(Step(section, tuple(axis.name for axis in open_axes), open_axes, sizes))
    forked = [axis for step in steps if step.section == FORK for axis in step.axes]
    decided = (axis for step in steps if step.section != FORK for axis in step.axes if axis.name != GROUPS)
    held = fixed | {axis.name: axis.values[0] for axis in decided}
    others = (Axis(name, (value,)) for name, value in held.items() if all(name != axis.name for axis in forked))
    return Forks((*others, *forked), tuple(fixed.items()), tuple(steps))


def _joined_names(section: Item, findings: Findings) -> tuple[str, ...]:
    names = []
    with findings.attempt():
        for item in section.items("a list of parameter names"):
            with findings.attempt():
                if _is_parameter(item.called(item.shown.strip("'")), findings):
                    names.append(item.text())
    return tuple(names)


def _lines(section: Item, findings: Findings) -> list[dict[str, Item]]:
    lines = []
    with findings.attempt():
        for line in section.items(_SECTION_FORM):
            with findings.attempt():
                entries = line.entries(_SECTION_FORM)
                if GROUPS in entries and section.name not in (COMMON, FORK):
                    raise entries[GROUPS].error(f"{GROUPS} cannot stand in {section.name}. Move it to ForkParameters")
                lines.append(entries)
    return lines


def _axes(mentions: dict[str, Item], findings: Findings) -> tuple[Axis, ...]:
    axes = []
    # Groups come last, because their entries override other values.
    for mention in sorted(mentions.values(), key=lambda each: each.name == GROUPS):
        with findings.attempt():
            if mention.name == GROUPS:
                axes += [_group_axis(group, findings) for group in mention.items("a list of groups")]
            elif _is_parameter(mention, findings):
                axes.append(_parameter_axis(mention, findings))
    # An empty list means the default.
    return tuple(axis for axis in axes if axis.values)


def _parameter_axis(mention: Item, findings: Findings) -> Axis:
    if not mention.is_list:
        raise mention.must_be("a list of values" + ("" if mention.is_null else f", such as [{mention.shown}]"))
    items = mention.items()
    if mention.name in _TAKE_LISTS and items and not any(item.is_list for item in items):
        raise mention.must_be(f"a list of lists, such as [{mention.shown}]")
    values = []
    for item in items:
        with findings.attempt():
            values.append(_legal_value(item))
    return Axis(mention.name, tuple(values))


def _group_axis(group: Item, findings: Findings) -> Axis:
    form = "a list of groups, each a list of entries such as {DepthU: 8, VectorWidth: 2}"
    values = []
    for entry in group.items(form):
        parameters: Json = {}
        for item in entry.entries(form).values():
            with findings.attempt():
                if _is_parameter(item, findings):
                    parameters[item.name] = _legal_value(item)
        values.append(parameters)
    return Axis(GROUPS, tuple(values))


def _is_parameter(mention: Item, findings: Findings) -> bool:
    name = mention.name
    if name in REMOVED_PARAMETERS:
        findings.note(mention, f"Tensile has removed {name}, so it is ignored. It is now {name}A and {name}B")
        return False
    if name == "CustomKernels":
        raise mention.error(CUSTOM_KERNELS_REFUSAL)
    if name == GROUPS:
        raise mention.error(f"{GROUPS} is not a parameter. Name the parameters that its entries set")
    if name in LITE_KEYS:
        findings.refuse_as_lite(mention, name)
    if name not in PARAMETERS:
        remedy = suggestion(name, [*PARAMETERS, GROUPS], ". Remove it")
        raise mention.error(f"unknown parameter '{name}'{remedy}")
    return True


def _legal_value(item: Item) -> Any:
    legal, value = PARAMETERS[item.name], item.value
    if not legal.accepts(value):
        raise item.must_be(legal.description)
    if isinstance(value, dict):
        return by_position(value)
    # 0 and False are one value.
    if legal is FLAG:
        return bool(value)
    return int(value) if isinstance(value, bool) else value
