"""Runs the staged search of older configs: each step times its candidates in a qualifier, and the fastest go on."""

import itertools
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from kernelfarm_kinds.gemm.solution import Solution
from kernelfarm_kinds.gemm.space import GemmSpace
from kernelfarm_kinds.tensile.effective import effective_axes
from kernelfarm_kinds.tensile.forks import FORK, GROUPS, JOIN, Forks, Step
from kernelfarm_shared.spaces import Axis, Contest, Point, SizeKey

Speeds = Mapping[Point, float]
Change = Callable[[Sequence[Point], Speeds], Sequence[Point]]

# Until a step names others.
_FIRST_SIZES = ((2880, 2880, 1, 2880),)


def staged_spaces(final: GemmSpace, forks: Forks, line: int, *, on_final_sizes: bool) -> list[GemmSpace]:
    """Returns a qualifier for each step that has a choice, and then the final space.

    All share their axes. A step's axes begin with an empty value, which holds until the step has been run.
    """
    axes = [Axis("Fixed", (dict(forks.fixed),))]
    places: list[range] = []
    for step in forks.steps:
        own = [Axis(each.axis.name, ({}, *each.axis.values)) for each in effective_axes(step.axes)]
        places.append(range(len(axes), len(axes) + len(own)))
        axes += own
    space = replace(final, axes=tuple(axes))
    spaces: list[GemmSpace] = []
    changes: list[Change] = []

    def add(sizes: Sequence[SizeKey], name: str, *, is_qualifier: bool) -> None:
        entrants = partial(_entrants, (0,) * len(axes), tuple(changes))
        contest = Contest(qualify=entrants, is_qualifier=is_qualifier, name=f"line {line}: {name}")
        spaces.append(replace(space, sizes=sizes, contest=contest))
        changes.clear()

    def add_qualifier(step: Step) -> None:
        own_sizes = step.sizes.distinct() if step.sizes else _FIRST_SIZES
        add(
            final.sizes if on_final_sizes else own_sizes, f"{step.section} ({', '.join(step.names)})", is_qualifier=True
        )

    forked, timed_since_fork = set[str](), False
    for step, own_places in zip(forks.steps, places, strict=True):
        changes.append(partial(_each_value, axes, own_places))
        if step.section == FORK:
            forked, timed_since_fork = {name for axis in step.axes for name in _varied_by(axis)}, False
        elif step.section == JOIN:
            if forked and forked.union({"MacroTile"}).intersection(step.names):
                if not timed_since_fork:
                    add_qualifier(step)
                changes.append(partial(_fastest_of_each, partial(_joined_values, space, step.names)))
        elif any(len(axes[place].values) > 2 for place in own_places):
            add_qualifier(step)
            changes.append(partial(_fastest_of_each, partial(_without, own_places)))
            timed_since_fork = True
    if not spaces:
        return [final]
    add(final.sizes, "BenchmarkFinalParameters", is_qualifier=False)
    return spaces


def _varied_by(axis: Axis) -> set[str]:
    if len(axis.values) < 2:
        return set()
    return {name for entry in axis.values for name in entry} if axis.name == GROUPS else {axis.name}


def _entrants(undecided: Point, changes: Sequence[Change], speeds: Speeds) -> Sequence[Point]:
    points: Sequence[Point] = sorted(speeds, key=lambda each: -speeds[each]) or [undecided]
    for change in changes:
        points = change(points, speeds)
    return points


def _each_value(axes: Sequence[Axis], places: range, points: Sequence[Point], _: Speeds) -> Sequence[Point]:
    choices = list(itertools.product(*(range(1, len(axes[place].values)) for place in places)))
    return [(*point[: places.start], *choice, *point[places.stop :]) for point in points for choice in choices]


def _fastest_of_each(kind: Callable[[Point], Hashable], points: Sequence[Point], _: Speeds) -> Sequence[Point]:
    """Keeps the fastest point of each class. The points must come in order of speed."""
    fastest: dict[Hashable, Point] = {}
    for point in points:
        fastest.setdefault(kind(point), point)
    return list(fastest.values())


def _without(places: range, point: Point) -> Point:
    return point[: places.start] + point[places.stop :]


def _joined_values(space: GemmSpace, names: Sequence[str], point: Point) -> Hashable:
    solution, values = space.resolve(point), space.parameters(point)
    values["MacroTile"] = solution.macro_tile if isinstance(solution, Solution) else None
    return tuple(values.get(name) for name in names)
