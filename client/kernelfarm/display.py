"""What people see in a terminal. Other people's text is never read as markup or as control codes."""

import json
import sys
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from pydantic import BaseModel
from pydantic_core import to_jsonable_python
from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from kernelfarm.terminal import counted, printable, say
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.spaces import SizeKey
from kernelfarm_shared.views import JobProgress, JobSummary, JobView, Leader, WinnerView

_LOG_SECONDS = 10
_ROWS_SHOWN = 60
# The parameters that say most about a kernel. `--json` has all of them.
_HEADLINE = ("Path", "MacroTile", "DepthU", "WorkGroup", "ThreadTile", "GlobalSplitU")


def console(*, stderr: bool = False) -> Console:
    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 200
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, width=width)


def show(renderable: RenderableType) -> None:
    screen = console()
    with screen.capture() as captured:
        screen.print(renderable)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


def show_json(value: BaseModel | Sequence[BaseModel]) -> None:
    """One line of ASCII, which no terminal and no encoding can alter."""
    print(json.dumps(to_jsonable_python(value)), flush=True)


def table(headings: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> Table:
    laid_out = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        laid_out.add_column(heading, justify="right" if heading in right else "left", overflow="fold")
    for row in rows:
        laid_out.add_row(*(printable(str(cell).replace("\n", " ")) for cell in row))
    return laid_out


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def size_text(size: SizeKey) -> str:
    """As `--sizes` spells it, if it can."""
    if len(size) != 4:
        return str(list(size))
    m, n, batch, k = size
    return f"{m}x{n}x{k}" + f":{batch}" * (batch != 1)


def outcomes_text(job: JobSummary) -> str:
    counts = ", ".join(f"{count:,} {outcome}" for outcome, count in job.outcomes.items() if count)
    return (counts or "nothing measured") + f" ({job.reused:,} reused)" * bool(job.reused)


def headline(job: JobSummary) -> str:
    parts = [f"job {job.id} ({job.name}) {job.state}", outcomes_text(job)]
    if job.eta_seconds is not None:
        parts.append(f"{job.progress:.0%}, about {duration(job.eta_seconds)} left")
    if job.waiting_for:
        parts.append(f"waiting for {job.waiting_for}")
    return printable("; ".join(parts).replace("\n", " "))


def show_job(job: JobView, *, as_json: bool) -> None:
    if as_json:
        show_json(job)
    else:
        say(headline(job), stderr=False)
        if shown := (job.winners if job.state.is_final else ()) or job.best_so_far:
            show(_kernel_table(shown[:_ROWS_SHOWN], "winner" if shown is job.winners else "best so far"))
        if len(shown) > _ROWS_SHOWN:
            say(f"... and {len(shown) - _ROWS_SHOWN:,} more winners, which --json lists", stderr=False)
        if any((spent := job.spent.model_dump()).values()):
            say(f"device time: {', '.join(f'{name} {seconds:.1f}s' for name, seconds in spent.items())}", stderr=False)
        for note in (*job.notes, *(f"{run.failure}" for run in job.runs if run.failure and not job.failure)):
            say(f"note: {note}", stderr=False)
    if job.failure:
        say(f"job {job.id} failed: {job.failure}")


def show_export(paths: Sequence[Path], notes: Sequence[str], folder: Path, *, to_stderr: bool = False) -> None:
    for note in notes:
        say(f"note: {note}", stderr=to_stderr)
    say(f"Wrote {counted(len(paths), 'file')} to {folder}", stderr=to_stderr)


def _kernel_table(leaders: Sequence[Leader], title: str) -> Table:
    several = len({each.environment for each in leaders}) > 1
    rows = (
        (
            *[each.environment] * several,
            *(each.problem_type, size_text(each.size), f"{each.gflops:,.1f}", f"{each.time_ns / 1000:,.1f}"),
            _solution_text(each.solution) + (_remarks(each) if isinstance(each, WinnerView) else ""),
        )
        for each in leaders
    )
    headings = (*["environment"] * several, "problem type", "size", "GFLOPS", "time (us)", title)
    return table(headings, rows, right=("GFLOPS", "time (us)"))


def _solution_text(solution: Json) -> str:
    shown = {name: solution[name] for name in _HEADLINE if solution.get(name, 1) != 1} or solution
    return " ".join(
        f"{name}={'x'.join(map(str, value)) if isinstance(value, list) else value}" for name, value in shown.items()
    )


def _remarks(winner: WinnerView) -> str:
    remarks = [f"tied with {winner.ties}"] * bool(winner.ties)
    remarks += ["kept from an earlier job"] * winner.incumbent + ["race reused"] * winner.reused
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
            parts: list[RenderableType] = [ProgressBar(len(jobs), sum(job.progress for job in jobs), width=60), ""]
            parts += map(headline, sorted(jobs, key=lambda job: job.state.is_final)[:12])
            if len(jobs) == 1 and jobs[0].best_so_far:
                parts.append(_kernel_table(jobs[0].best_so_far, "best so far"))
            self._live.update(Group(*parts))
        elif time.monotonic() >= self._next_line_at:
            self._next_line_at = time.monotonic() + _LOG_SECONDS
            for job in (job for job in jobs if not job.state.is_final):
                say(headline(job) + "".join(f"; best so far {each.gflops:,.1f} GFLOPS" for each in job.best_so_far[:1]))
