"""How much of the difference between kernels goes with each parameter."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from kernelfarm_server.dashboard import charts
from kernelfarm_shared import phrases
from kernelfarm_shared.canonical import Json

_MOST_VALUES_DRAWN = 16
_MOST_LEVEL_LABELS = 6


@dataclass(frozen=True)
class Effect:
    name: str
    # The share of the variance in speed that its values account for, less what chance would give (omega squared).
    share: float
    speeds: dict[str, list[float]]

    @property
    def best_value(self) -> str:
        return max(self.speeds, key=lambda value: max(self.speeds[value]))

    @property
    def is_cut(self) -> bool:
        return len(self.speeds) > _MOST_VALUES_DRAWN

    def chart(self, unit: str) -> Json:
        values = in_order(sorted(self.speeds, key=lambda value: -max(self.speeds[value]))[:_MOST_VALUES_DRAWN])
        figures = ([charts.speed_in_unit(unit, each) for each in self.speeds[value]] for value in values)
        quartiles = np.array([np.percentile(each, [0, 25, 50, 75, 100]) for each in figures]).T.tolist()
        boxes = dict(zip(("lowerfence", "q1", "median", "q3", "upperfence"), quartiles, strict=True))
        trace = {"type": "box", "name": "", "x": list(map(charts.label, values)), "line": {"width": 1.5}} | boxes
        # Long labels are turned upright, and take their room from the boxes.
        height = 230 + 7 * max(min(max(map(len, values)), 30) - 8, 0)
        # Left to itself, Plotly drops labels where they are many.
        x: Json = {"type": "category", "dtick": 1}
        if len(values) > _MOST_LEVEL_LABELS:
            x |= {"tickangle": -90, "tickfont": {"size": 11}}
        return charts.figure([trace], x, charts.axis(unit, rangemode="tozero"), height=height)


def in_order(values: Sequence[str]) -> list[str]:
    """Sorts values by the numbers in them: 8x8 before 16x16."""
    return sorted(values, key=lambda value: ([int(each) for each in re.findall("[0-9]{1,18}", value)], value))


def varying(solutions: Sequence[Json]) -> dict[str, list[str]]:
    """Returns the parameters that differ among these solutions, each with its value in every one of them."""
    columns = {name: [each.get(name) for each in solutions] for name in sorted(set[str]().union(*solutions))}
    differing = {name: column for name, column in columns.items() if column.count(column[0]) < len(column)}
    return {name: list(map(phrases.spelled, column)) for name, column in differing.items()}


def effects(solutions: Sequence[Json], speeds: Sequence[float]) -> list[Effect]:
    """Returns each varying parameter's effect on speed, the largest first."""
    found = []
    for name, column in varying(solutions).items():
        groups = defaultdict(list)
        for value, speed in zip(column, speeds, strict=True):
            groups[value].append(speed)
        found.append(Effect(name, _omega_squared(list(groups.values())), dict(groups)))
    return sorted(found, key=lambda effect: -effect.share)


def _omega_squared(groups: Sequence[Sequence[float]]) -> float:
    speeds = np.concatenate(groups)
    total = float(speeds.var()) * len(speeds)
    if not total or len(speeds) == len(groups):
        return 0.0
    within = sum(float(np.var(group)) * len(group) for group in groups)
    noise = within / (len(speeds) - len(groups))
    return max(0.0, (total - within - (len(groups) - 1) * noise) / (total + noise))
