"""The Winners page: where do we lose to the baseline?"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import geometric_mean

from pydantic import Field

from kernelfarm_kinds.registry import problem_text, size_text, speed_unit
from kernelfarm_server import projects
from kernelfarm_server.api.tables import csv_text
from kernelfarm_server.dashboard import charts
from kernelfarm_server.dashboard.paging import paged
from kernelfarm_server.dashboard.races import Verdict, verdict_on
from kernelfarm_server.store import results, runs, standings
from kernelfarm_server.store.conditions import conditions_of
from kernelfarm_server.store.database import Database, Row
from kernelfarm_shared.canonical import Json, Value, digest
from kernelfarm_shared.jobs import Labels, ProjectName
from kernelfarm_shared.kernel_records import record_name
from kernelfarm_shared.spaces import gflops
from kernelfarm_shared.views import Doubt, Name, ProjectFilter

_MOST_BARS = 500
_COLOURS = {"slower": "bad", "level": "muted", "faster": "good"}
_COLUMNS = (
    *("problem_type", "size", "time_ns", "low_ns", "high_ns", "gflops", "speed_unit"),
    *("baseline", "baseline_version", "baseline_ns", "first_choice_ns", "speedup", "verdict"),
    *("job", "kernel_hash", "environment", "conditions"),
)


class Selection(Value):
    """The filters, as the URL holds them."""

    # The key of a group. Without one, or with one that the other filters leave empty, the largest is shown.
    conditions: Name = ""
    project: ProjectName | None = None
    label: Labels = ()
    problem_type: Name = ""
    # A part of the size as the page spells it.
    size: Name = ""
    verdict: Verdict | None = None
    page: int = Field(default=1, ge=1, le=1 << 20)


@dataclass(frozen=True)
class Size:
    winner: Row
    text: str
    speedup: float | None

    @property
    def doubt(self) -> Doubt | None:
        return Doubt(self.winner.doubt) if self.winner.doubt else None

    @cached_property
    def verdict(self) -> Verdict | None:
        return None if self.speedup is None else verdict_on(self.winner.time_ns, self.winner)


@dataclass(frozen=True)
class Group:
    """Sizes that were timed under one set of conditions, the worst first."""

    environment: str
    conditions: str
    # A group's sizes share their kind, and so the library that they are compared with.
    kind: str
    sizes: Sequence[Size]
    # The sizes that have winners, but no trusted one.
    untrusted: Sequence[Size]

    @property
    def key(self) -> str:
        return digest([self.environment, self.conditions, self.kind])[:12]

    @property
    def baseline(self) -> str | None:
        return next((each.winner.baseline for each in self.sizes if each.winner.baseline), None)

    @cached_property
    def compared(self) -> list[Size]:
        return [each for each in self.sizes if each.speedup]

    @property
    def mean(self) -> float | None:
        return geometric_mean(each.speedup for each in self.sizes if each.speedup) if self.compared else None

    def count(self, verdict: Verdict) -> int:
        return sum(each.verdict == verdict for each in self.compared)


def standing(database: Database, wanted: Selection) -> Json:
    rows = _rows(database, wanted)
    groups = _groups(rows, wanted)
    found: Json = {
        "wanted": wanted,
        "projects": projects.every(database),
        "problem_types": _problem_types(rows, wanted),
        "groups": groups,
    }
    if not groups:
        return found | {"group": None}
    group = _chosen(groups, wanted)
    sizes = _with_verdict(group, wanted)
    part = paged(sizes, wanted.page)
    with database.read() as connection:
        solutions = runs.solution_definitions(connection, {each.winner.solution_id for each in part["shown"]})
    compared = [each for each in sizes if each.speedup]
    return found | {
        "group": group,
        **part,
        "solutions": solutions,
        "chart": _chart(compared[:_MOST_BARS]) if compared else None,
        "undrawn": max(len(compared) - _MOST_BARS, 0),
    }


def table(database: Database, wanted: Selection) -> str:
    """Gives all pages of the selection as CSV."""
    groups = _groups(_rows(database, wanted), wanted)
    if not groups:
        return csv_text([_COLUMNS])
    group = _chosen(groups, wanted)
    return csv_text([_COLUMNS, *(_cells(group, each) for each in _with_verdict(group, wanted))])


def _cells(group: Group, size: Size) -> Sequence[object]:
    row = size.winner
    return (
        *(row.problem_type, size.text, row.time_ns, row.low_ns, row.high_ns, gflops(row.operations, row.time_ns)),
        speed_unit(row.kind, row.problem_type, row.operations),
        *(row.baseline, row.baseline_version, row.baseline_ns, row.first_choice_ns, size.speedup, size.verdict),
        *(row.job_id, row.kernel_hash, group.environment, group.conditions),
    )


def _problem_types(rows: Sequence[Row], wanted: Selection) -> dict[str, str]:
    """Returns the filter's choices: each name, with its text."""
    texts = {wanted.problem_type: wanted.problem_type} if wanted.problem_type else {}
    texts |= {name: problem_text(kind, name) for kind, name in {(row.kind, row.problem_type) for row in rows}}
    return dict(sorted(texts.items(), key=lambda pair: pair[1]))


def _rows(database: Database, wanted: Selection) -> Sequence[Row]:
    with database.read() as connection:
        return standings.newest_winners(connection, ProjectFilter(project=wanted.project, label=wanted.label))


def _groups(rows: Sequence[Row], wanted: Selection) -> list[Group]:
    """Keeps each size's newest trusted winner under each set of conditions. The largest group comes first."""
    alike: defaultdict[tuple[str, str, str], dict[object, Size]] = defaultdict(dict)
    part = wanted.size.strip().lower().replace("\u00d7", "x")
    for row in sorted(rows, key=lambda row: row.doubt is not None):
        if wanted.problem_type in ("", row.problem_type) and part in (text := size_text(row.kind, row.size)).lower():
            sizes = alike[row.environment, conditions_of(row).text, row.kind]
            sizes.setdefault((row.problem_id, row.size), Size(row, text, results.speedup_of(row)))
    groups = []
    for key, sizes in alike.items():
        ranked = sorted(sizes.values(), key=lambda each: each.speedup or math.inf)
        trusted = [each for each in ranked if not each.doubt]
        groups.append(Group(*key, trusted, [each for each in ranked if each.doubt]))
    return sorted(groups, key=lambda group: -len(group.sizes))


def _chosen(groups: Sequence[Group], wanted: Selection) -> Group:
    return next((each for each in groups if each.key == wanted.conditions), groups[0])


def _with_verdict(group: Group, wanted: Selection) -> list[Size]:
    return [each for each in group.sizes if wanted.verdict in (None, each.verdict)]


def _chart(sizes: Sequence[Size]) -> Json:
    speedups = [each.speedup or 1 for each in sizes]
    names = [charts.label(f"{each.text}, {problem_text(each.winner.kind, each.winner.problem_type)}") for each in sizes]
    trace = {
        "type": "bar",
        "base": 1,
        "x0": 1,
        "y": [each - 1 for each in speedups],
        "marker": {"color": [charts.colour(_COLOURS[each.verdict or "level"]) for each in sizes]},
        "hovertext": [f"{name}: {speedup:.2f}\u00d7" for name, speedup in zip(names, speedups, strict=True)],
        "hoverinfo": "text",
        "customdata": [f"/kernels/{record_name(each.winner.target_id, each.winner.solution_id)}" for each in sizes],
    }
    x = charts.axis("sizes, worst first", showticklabels=False, showgrid=False)
    return charts.figure([trace], x, charts.axis("speedup", nticks=10, ticksuffix="\u00d7"), height=280)
