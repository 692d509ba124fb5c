"""The winners of one problem type, laid out over their sizes."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from kernelfarm_kinds.registry import size_text
from kernelfarm_server.dashboard import charts, wording
from kernelfarm_server.store.database import Row
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.kernel_records import record_name

_MOST_ALONG_A_SIDE = 64
_MOST_LABELLED_COLUMNS = 16
_LEAST_FILLED = 0.125
_MOST_SCATTERED = 2000
_MOST_LISTED = 12


@dataclass(frozen=True)
class HeatMap:
    chart: Json
    left_out: int
    # Each kernel's name, a size that it leads on, and on how many it does. Cells hold a kernel's position in this list.
    kernels: list[tuple[str, Row, int]]


def heat_map(names: Sequence[str], targets: Sequence[Row], solutions: Mapping[str, Json]) -> HeatMap:
    """Draws winners over their sizes. The dimension with the most values runs across, and the others run down."""
    width, unit = len(names), charts.unit(targets)
    sizes = [(*each.size, *[0] * (width - len(each.size))) for each in targets]
    counts = [len({size[at] for size in sizes}) for at in range(width)]
    across = counts.index(max(counts))
    down = [at for at in range(width) if at != across and counts[at] > 1]
    cells = {
        (size[across], tuple(size[at] for at in down)): target for size, target in zip(sizes, targets, strict=True)
    }
    columns = sorted(key for key, _ in Counter(x for x, _ in cells).most_common(_MOST_ALONG_A_SIDE))
    rows = sorted(key for key, _ in Counter(y for x, y in cells if x in columns).most_common(_MOST_ALONG_A_SIDE))
    grid = [[cells.get((x, y)) for x in columns] for y in rows]
    drawn = sum(cell is not None for row in grid for cell in row)
    wins = Counter(each.best_solution_id for each in targets).most_common()
    numbers = {key: number for number, (key, _) in enumerate(wins, 1)}
    if drawn < _LEAST_FILLED * len(columns) * len(rows):
        varied = sorted(sorted(range(width), key=lambda at: -counts[at])[:2])
        drawn = min(len(targets), _MOST_SCATTERED)
        chart = _scattered(
            targets[:drawn], {names[at]: [size[at] for size in sizes[:drawn]] for at in varied}, numbers, unit
        )
    else:
        lines = [_described(row, numbers, unit) for row in grid]
        trace = {
            "type": "heatmap",
            "x": list(map(str, columns)),
            "y": [", ".join(map(str, each)) or "all" for each in rows],
            **{name: [line[name] for line in lines] for name in lines[0]},
            "texttemplate": "%{text}" if len(columns) <= _MOST_LABELLED_COLUMNS else "",
            "hovertemplate": _hover("z", unit),
            "hoverongaps": False,
            "xgap": 2,
            "ygap": 2,
        }
        x = charts.axis(names[across], type="category", showgrid=False)
        y = charts.axis(", ".join(names[at] for at in down), type="category", showgrid=False)
        chart = charts.figure([trace | _colours(unit)], x, y, height=min(170 + 30 * len(rows), 800))
    examples = {each.best_solution_id: each for each in targets}
    listed = wins[:_MOST_LISTED]
    texts = wording.distinct_names(targets[0].kind, [solutions[key] for key, _ in listed])
    kernels = [(text, examples[key], count) for text, (key, count) in zip(texts, listed, strict=True)]
    return HeatMap(chart, len(targets) - drawn, kernels)


def _scattered(targets: Sequence[Row], axes: Mapping[str, list[int]], numbers: Mapping[str, int], unit: str) -> Json:
    """Draws sizes as scattered points, for those that lie on no grid, such as an application's."""
    described = _described(targets, numbers, unit)
    marker = {"symbol": "square", "size": 14, "color": described.pop("z"), **_colours(unit)}
    trace = {
        "mode": "markers+text" if len(targets) <= _MOST_ALONG_A_SIDE else "markers",
        **dict(zip("xy", axes.values(), strict=True)),
        "textposition": "top center",
        "marker": marker,
        "hovertemplate": _hover("marker.color", unit),
    }
    return charts.figure([trace | described], *(charts.axis(name, type="log", dtick="D2") for name in axes), height=480)


def _colours(unit: str) -> Json:
    return {
        "colorscale": "Viridis",
        "colorbar": {"title": {"text": unit}, "thickness": 12, "exponentformat": "none", "separatethousands": True},
    }


def _hover(value: str, unit: str) -> str:
    return f"%{{hovertext}}<br>%{{{value}:,.4r}} {unit}, kernel %{{text}}<extra></extra>"


def _described(cells: Sequence[Row | None], numbers: Mapping[str, int], unit: str) -> Json:
    return {
        "z": [cell and round(charts.in_unit(unit, cell, cell.best_time_ns), 3) for cell in cells],
        "text": [f"#{numbers[cell.best_solution_id]}" if cell else "" for cell in cells],
        "hovertext": [charts.label(size_text(cell.kind, cell.size)) if cell else "" for cell in cells],
        "customdata": [cell and f"/kernels/{record_name(cell.id, cell.best_solution_id)}" for cell in cells],
    }
