"""A kernel's place under the limits of its device."""

from collections.abc import Sequence
from dataclasses import dataclass

from kernelfarm_kinds.registry import kind_named
from kernelfarm_server.dashboard import charts
from kernelfarm_server.data_sheets import data_sheet_of
from kernelfarm_server.store.database import Row
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.kernel_records import KernelRecord
from kernelfarm_shared.spaces import Problem, SizeKey, gflops

_MOST_DOTS = 300


@dataclass(frozen=True)
class Dot:
    size_text: str
    input_type: str
    gflops: float
    # Operations for each byte that the problem must move.
    intensity: float


@dataclass(frozen=True)
class Roofline:
    kernel: Dot
    winners: Sequence[Dot]
    peak_gflops: float
    bandwidth: float
    from_data_sheet: bool

    @property
    def is_memory_bound(self) -> bool:
        return self.kernel.intensity * self.bandwidth < self.peak_gflops

    @property
    def share(self) -> float:
        return self.kernel.gflops / min(self.peak_gflops, self.kernel.intensity * self.bandwidth)

    @property
    def chart(self) -> Json:
        ridge = self.peak_gflops / self.bandwidth
        intensities = [ridge, self.kernel.intensity, *(each.intensity for each in self.winners)]
        left, right = min(intensities) / 3, max(intensities) * 3
        roof: Json = {
            "name": "data sheet" if self.from_data_sheet else "best measured",
            "mode": "lines",
            "x": [left, ridge, right],
            "y": [left * self.bandwidth, self.peak_gflops, self.peak_gflops],
        }
        traces = [
            roof,
            _dots("this kernel", [self.kernel], {"size": 14, "symbol": "diamond"}),
            _dots("winners of this input type", self.winners, {"size": 6}),
        ]
        speeds = [*roof["y"], self.kernel.gflops, *(each.gflops for each in self.winners)]
        return charts.figure(traces, _axis("operations per byte", [left, right]), _axis("GFLOPS", speeds))


def roofline(record: KernelRecord, winners: Sequence[Row]) -> Roofline | None:
    """Places the kernel under its device's roof, or returns None if it has no speed or no intensity.

    Without a data sheet, the roof is the most that this kernel and the environment's `winners` have reached.
    """
    if not (own := dot(record.problem, record.size, record.verdict.gflops, record.data)):
        return None
    problems = {key: Problem(**row._asdict()) for key, row in {row.id: row for row in winners}.items()}
    placed = (
        dot(problems[row.id], row.size, gflops(row.operations, row.time_ns), row.settings["data"]) for row in winners
    )
    dots = list(filter(None, placed))
    alike = [each for each in dots if each.input_type == own.input_type]
    if (sheet := data_sheet_of(record.environment)) and own.input_type in sheet.peaks:
        return Roofline(own, alike[:_MOST_DOTS], sheet.peaks[own.input_type], sheet.bandwidth, from_data_sheet=True)
    peak = max(each.gflops for each in (own, *alike))
    reached = max(each.gflops / each.intensity for each in (own, *dots))
    return Roofline(own, alike[:_MOST_DOTS], peak, reached, from_data_sheet=False)


def dot(problem: Problem, size: SizeKey, speed: float | None, data: Json) -> Dot | None:
    """Returns a result's place on the chart, if it has one. The speed is in GFLOPS."""
    kind = kind_named(problem.kind)
    if not speed or not (intensity := kind.intensity(problem, size, data)):
        return None
    return Dot(kind.size_text(size), intensity.input_type, speed, intensity.operations_per_byte)


def _axis(name: str, values: Sequence[float]) -> Json:
    """Marks each power of ten, and on a shorter axis also 2 and 5 times it, or every multiple."""
    span = max(values) / min(values)
    return charts.axis(name, type="log", dtick=1 if span > 100 else "D2" if span > 6 else "D1")


def _dots(name: str, dots: Sequence[Dot], marker: Json) -> Json:
    places = {"x": [each.intensity for each in dots], "y": [each.gflops for each in dots]}
    return {
        "name": name,
        "mode": "markers",
        "marker": marker,
        "text": [charts.label(each.size_text) for each in dots],
    } | places
