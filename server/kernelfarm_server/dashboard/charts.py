"""Figures for Plotly, as plain data. The page's script adds the colours of its theme."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from html import escape

from kernelfarm_kinds.registry import speed_unit
from kernelfarm_server.store.database import Row
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.phrases import common_unit


def label(text: str) -> str:
    """Escapes a text for Plotly, which reads some tags in it."""
    return escape(text, quote=False)


def figure(traces: Sequence[Json], x: Json, y: Json, **layout: object) -> Json:
    """Puts a figure together. A click on a point opens the address in its `customdata`."""
    return {"data": list(traces), "layout": {"xaxis": x, "yaxis": y, "showlegend": len(traces) > 1, **layout}}


def colour(name: str) -> str:
    """Names a colour of the page's theme, such as `good`."""
    return f"theme:{name}"


def axis(title: str, **settings: object) -> Json:
    return {"title": {"text": label(title), "standoff": 10}, **settings}


def unit(targets: Sequence[Row]) -> str:
    """Chooses how to draw these targets' times: as speeds, if they all have one in the same unit."""
    return common_unit(speed_unit(each.kind, each.problem_type, each.operations) for each in targets) or "µs"


def in_unit(unit: str, target: Row, time_ns: float) -> float:
    return time_ns / 1000 if unit == "µs" else float(target.operations) / time_ns


def speed_in_unit(unit: str, speed: float) -> float:
    """Returns a speed as it is drawn. For µs it is given in launches per nanosecond."""
    return 1e-3 / speed if unit == "µs" else speed


def throughput(start: float, step: float, counts: Sequence[int]) -> Json:
    times = [f"{datetime.fromtimestamp(start + at * step, UTC):%Y-%m-%d %H:%M:%S}" for at in range(len(counts))]
    bars = {"type": "bar", "x": times, "y": [count * 60 / step for count in counts]}
    return figure([bars], axis("UTC", type="date"), axis("per minute", rangemode="tozero"), height=220)


def samples(times_ns: Mapping[str, Sequence[int]]) -> Json:
    traces = [
        {"name": name, "mode": "markers", "x0": 1, "y": [each / 1000 for each in times]}
        for name, times in times_ns.items()
    ]
    return figure(traces, axis("sample"), axis("microseconds"), showlegend=True)
