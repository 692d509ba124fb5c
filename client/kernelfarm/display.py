"""What people see in a terminal. Other people's text is never read as markup or as control codes."""

import json
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

from pydantic import BaseModel
from pydantic_core import to_jsonable_python
from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from kernelfarm.terminal import printable, say
from kernelfarm_kinds.user_kernels.definition import KIND_OF
from kernelfarm_shared.jobs import DEFAULT_PROJECT
from kernelfarm_shared.phrases import common_unit, counted, figure
from kernelfarm_shared.spaces import BUILT_IN, STARTING
from kernelfarm_shared.views import JobProgress, JobSummary, JobView, Leader, MeasurementView, WinnerView

_LOG_SECONDS = 10
_ROWS_SHOWN = 60
_DETAIL_LENGTH = 240
_FIGURES = "GFLOPS", "GB/s", "speed", "us", "+/-", "built-in us", "start us", "tuned us", "gain", "loss"
# The baselines that are candidates too, and what a heading calls them.
_UNTUNED: dict[str | None, str] = {BUILT_IN: "built-in", STARTING: "start"}


def console(*, stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 200
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def show(renderable: RenderableType) -> None:
    screen = console()
    with screen.capture() as captured:
        screen.print(renderable)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def show_json(value: BaseModel | Sequence[BaseModel]) -> None:
    """Prints JSON as one line of ASCII, which no terminal and no encoding can alter."""
    print(json.dumps(to_jsonable_python(value)), flush=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> Table:
    laid_out = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        laid_out.add_column(heading, justify="right" if heading in right else "left", overflow="fold")
    for row in rows:
        laid_out.add_row(*(printable(str(cell).replace("\n", " ")) for cell in row))
    return laid_out


def column_table(columns: Mapping[str, Sequence[object]]) -> Table:
    return table(list(columns), zip(*columns.values(), strict=True), right=_FIGURES)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def outcomes_text(job: JobSummary) -> str:
    counts = ", ".join(f"{count:,} {outcome}" for outcome, count in job.outcomes.items() if count)
    return (counts or "nothing measured") + f" ({job.reused:,} reused)" * bool(job.reused)


def headline(job: JobSummary) -> str:
    parts = [f"job {job.id} ({job.name}) {job.state}", outcomes_text(job)]
    if job.overrun_seconds:
        parts.append(f"{duration(job.overrun_seconds)} past its budget, {counted(job.sizes_left, 'size')} to finish")
    elif job.eta_seconds is not None:
        left = f"about {duration(job.eta_seconds)} left" if job.eta_seconds >= 1 else "finishing"
        parts.append(f"{job.progress:.0%}, {left}")
    elif job.finished_at:
        parts[0] += f" after {duration((job.finished_at - job.created_at).total_seconds())}"
    if job.waiting_for:
        parts.append(f"waiting for {job.waiting_for}")
    return printable("; ".join(parts).replace("\n", " "))


def show_job(job: JobView, failures: Sequence[MeasurementView] = (), *, as_json: bool) -> None:
    """Prints a job with its winners. `failures` are examples of what went wrong."""
    if as_json:
        show_json(job)
    else:
        say(headline(job), stderr=False)
        if shown := (job.winners if job.state.is_final else ()) or job.best_so_far:
            show(kernel_table(shown[:_ROWS_SHOWN], "winner" if shown is job.winners else "best so far", job.kind))
        if len(shown) > _ROWS_SHOWN:
            say(f"... and {len(shown) - _ROWS_SHOWN:,} more winners, which --json lists", stderr=False)
        for line in _afterword(job, failures):
            say(line, stderr=False)
    if job.failure:
        say(f"job {job.id} failed: {job.failure}")


def _afterword(job: JobView, failures: Sequence[MeasurementView]) -> Iterator[str]:
    if any((spent := job.spent.model_dump()).values()):
        yield f"device time: {', '.join(f'{name} {seconds:.1f}s' for name, seconds in spent.items())}"
    kept = [each for each in job.winners if each.keep_baseline and each.baseline not in _UNTUNED]
    for baseline, count in Counter(each.baseline for each in kept).items():
        sizes = f"{count:,} of {counted(len(job.winners), 'size')}"
        yield f"Keep {baseline} on {sizes}: no kernel beat it there by more than the noise"
    if untuned := sorted({each.problem_text for each in job.winners if not each.tuned}):
        yield f"Not tuned, as no candidate raced the untuned kernel: {', '.join(untuned)}. Give a larger --budget"
    for each in failures:
        yield f"{each.outcome}, such as {each.solution_text} on {each.size_text}: {_detail(each)}"
    for note in (*job.notes, *(run.failure for run in job.runs if run.failure and not job.failure)):
        yield f"note: {note}"


def show_export(paths: Sequence[Path], notes: Sequence[str], folder: Path, *, to_stderr: bool = False) -> None:
    for note in notes:
        say(f"note: {note}", stderr=to_stderr)
    say(f"Wrote {counted(len(paths), 'file')} to {folder}" if paths else "There is nothing to export", stderr=to_stderr)


def kernel_table(leaders: Sequence[Leader], title: str, kind: str | None = None) -> Table:
    """Lays kernels out as a table. Jobs and environments get a column where there are several."""
    winners = [each for each in leaders if isinstance(each, WinnerView)]
    columns: dict[str, Sequence[object]] = {}
    if len({each.job for each in winners}) > 1:
        columns["job"] = [each.job for each in winners]
    if len({each.environment for each in leaders}) > 1:
        columns["environment"] = [each.environment for each in leaders]
    columns["kernel" if kind in KIND_OF.values() else "problem type"] = [each.problem_text for each in leaders]
    columns["size"] = [each.size_text for each in leaders]
    if len({each.conditions.text for each in winners}) > 1:
        columns["conditions"] = [each.conditions.text for each in winners]
    baselines = {each.baseline for each in winners if each.baseline}
    untuned = _UNTUNED.get(min(baselines)) if len(baselines) == 1 else None
    if untuned:
        columns[f"{untuned} us"] = [figure(each.baseline_ns / 1000) if each.baseline_ns else "" for each in winners]
        columns["tuned us"] = [figure(each.time_ns / 1000) if each.tuned else "" for each in winners]
        columns["gain"] = list(map(_gain, winners))
        if BUILT_IN in baselines:
            columns["loss"] = [f"{each.time_ns / each.fastest_ns - 1:.1%}" for each in winners]
    else:
        columns |= _speed_column(leaders)
        columns["us"] = [figure(each.time_ns / 1000) for each in leaders]
    if winners:
        columns["+/-"] = ["?" if each.uncertainty is None else f"{each.uncertainty:.1%}" for each in winners]
    if baselines and not untuned:
        columns["speedup"] = [f"{each.speedup:.2f}x {each.baseline}" if each.speedup else "" for each in winners]
    columns[title] = [each.solution_text + _remarks(each) for each in leaders]
    return column_table(columns)


def job_table(jobs: Sequence[JobSummary]) -> Table:
    """Lays jobs out as a table. Projects and labels get a column where they are in use."""
    columns: dict[str, Sequence[object]] = {"job": [job.id for job in jobs], "name": [job.name for job in jobs]}
    if any(job.project != DEFAULT_PROJECT for job in jobs):
        columns["project"] = [job.project for job in jobs]
    if any(job.labels for job in jobs):
        columns["labels"] = [" ".join(job.labels) for job in jobs]
    columns |= {"owner": [job.owner for job in jobs], "state": [job.state for job in jobs]}
    columns["progress"] = ["past its budget" if job.overrun_seconds else f"{job.progress:.0%}" for job in jobs]
    columns["outcomes"] = list(map(outcomes_text, jobs))
    columns["waiting for"] = [job.waiting_for or "" for job in jobs]
    return column_table(columns)


def measurement_table(measurements: Sequence[MeasurementView]) -> Table:
    """Lays measurements out with their speeds, or with their times if some have only that."""
    columns: dict[str, Sequence[object]] = {
        "job": [each.job for each in measurements],
        "problem type": [each.problem_text for each in measurements],
        "size": [each.size_text for each in measurements],
        "purpose": [each.purpose for each in measurements],
        "outcome": [each.outcome for each in measurements],
    }
    if all(each.speed_unit for each in measurements):
        columns |= _speed_column(measurements)
    else:
        columns["us"] = [figure(each.time_ns / 1000) if each.time_ns else "" for each in measurements]
    columns["kernel"] = [each.solution_text + (" (reused)" if each.reused_from else "") for each in measurements]
    columns["detail"] = list(map(_detail, measurements))
    return column_table(columns)


def _speed_column(results: Sequence[Leader | MeasurementView]) -> dict[str, Sequence[object]]:
    """Returns a column of speeds, if there are any. Its heading is their unit, or if that varies, each has its own."""
    units = [each.speed_unit for each in results if each.speed_unit]
    if unit := common_unit(units):
        return {unit: [figure(each.gflops) if each.gflops else "" for each in results]}
    speeds = [f"{figure(each.gflops)} {each.speed_unit}" if each.gflops else "" for each in results]
    return {"speed": speeds} if units else {}


def _gain(winner: WinnerView) -> str:
    if not winner.tuned:
        return "not tuned"
    return f"{winner.speedup:.2f}x" if winner.speedup else "too noisy" if winner.baseline else ""


def _speed_or_time(leader: Leader) -> str:
    return f"{figure(leader.gflops)} {leader.speed_unit}" if leader.gflops else f"{figure(leader.time_ns / 1000)} us"


def _detail(measurement: MeasurementView) -> str:
    text = " ".join(measurement.detail.split())
    return text if len(text) <= _DETAIL_LENGTH else f"{text[:_DETAIL_LENGTH]}..."


def _remarks(leader: Leader) -> str:
    if not isinstance(leader, WinnerView):
        return ""
    is_untuned = leader.baseline in _UNTUNED and leader.baseline_ns == leader.time_ns
    kept = f"the {leader.baseline}" if is_untuned else "kept from an earlier job"
    remarks = [kept] * leader.incumbent + [f"tied with {leader.ties} more"] * bool(leader.ties)
    remarks += [f"keep {leader.baseline}"] * (leader.keep_baseline and leader.baseline not in _UNTUNED)
    remarks += ["reused"] * leader.reused
    if leader.doubt:
        remarks.append(f"not trusted: {leader.doubt.text}")
    return f" ({', '.join(remarks)})" * bool(remarks)


class Watch:
    """Progress on stderr: redrawn in place on a terminal, and a line now and then in a log."""

    def __init__(self) -> None:
        screen = console(stderr=True)
        self._live = Live(console=screen, transient=True, redirect_stdout=False) if screen.is_terminal else None
        self._next_line_at = time.monotonic() + 2

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def show(self, jobs: Sequence[JobProgress]) -> None:
        if self._live:
            overrun = all(job.overrun_seconds for job in jobs if not job.state.is_final)
            bar = ProgressBar(len(jobs), sum(job.progress for job in jobs), width=60, pulse=overrun)
            parts: list[RenderableType] = [bar, ""]
            parts += map(headline, sorted(jobs, key=lambda job: job.state.is_final)[:12])
            if len(jobs) == 1 and jobs[0].best_so_far:
                parts.append(kernel_table(jobs[0].best_so_far, "best so far", jobs[0].kind))
            self._live.update(Group(*parts))
        elif time.monotonic() >= self._next_line_at:
            self._next_line_at = time.monotonic() + _LOG_SECONDS
            for job in (job for job in jobs if not job.state.is_final):
                best = (f"{_speed_or_time(each)} on {each.size_text}" for each in job.best_so_far[:1])
                say("; best so far ".join([headline(job), *best]))
