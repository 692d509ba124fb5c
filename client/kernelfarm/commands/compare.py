"""`kernelfarm compare`: did the new driver, card or job make things worse?"""

import json
import re
from typing import TYPE_CHECKING, Annotated

import typer

from kernelfarm.commands import options as o
from kernelfarm.terminal import say
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.phrases import counted, figure

if TYPE_CHECKING:
    from kernelfarm_shared.comparison import Comparison, Ratio
    from kernelfarm_shared.views import WinnerView

_ROWS_SHOWN = 60


def compare(
    a: Annotated[
        str,
        typer.Argument(
            metavar="A", help="What was: JOB, JOB@ENVIRONMENT or ENVIRONMENT. JOB may be label:NAME or label:NAME~1."
        ),
    ],
    b: Annotated[str, typer.Argument(metavar="B", help="What is new, written the same way.")],
    max_regression: Annotated[
        str | None,
        typer.Option(
            metavar="PERCENT", help="Exit with 1 if a size has surely lost more speed than this, or was not measured."
        ),
    ] = None,
    all_sizes: Annotated[bool, typer.Option("--all-sizes", help="Exit with 1 if B lacks a size of A.")] = False,
    project: o.Project = None,
    local: o.Local = False,
    data: o.LocalData = None,
    as_json: o.AsJson = False,
) -> None:
    """Compare the winners of two jobs or environments, the worst size first.

    label:nightly is the last job with that label that is done, and label:nightly~1 the one before it.
    """
    from kernelfarm.records import opened_records
    from kernelfarm_shared import comparison

    limit = None if max_regression is None else _share(max_regression)
    with opened_records(local, data) as records:
        compared = comparison.compare(a, b, records.winners, records.jobs, o.checked_project(project))
    regressions = 0 if limit is None else sum(each.is_worse_by(limit) for each in compared.sizes)
    failures = []
    if limit is not None and regressions:
        failures.append(f"{b} is more than {limit * 100:g}% slower on {counted(regressions, 'size')}")
    if limit is not None:
        failures += compared.gaps
    if all_sizes and compared.only_in_a:
        failures.append(f"{b} has no winner for {counted(len(compared.only_in_a), 'size')} of {a}")
    if as_json:
        typer.echo(json.dumps(compared.model_dump(mode="json") | {"regressions": regressions, "passed": not failures}))
    else:
        _show(compared, [note for note in compared.notes if note not in failures])
    if failures:
        say("\n".join(failures))
        raise typer.Exit(1)


def _share(percent: str) -> float:
    if not re.fullmatch(r"[0-9]{1,2}(\.[0-9]{1,6})?%?", percent):
        raise InputError(f"--max-regression {percent!r} is not a percentage from 0 to below 100. Write 5 or 2.5%")
    return float(percent.rstrip("%")) / 100


def _interval(ratio: "Ratio") -> str:
    return f"{ratio.low:.3f} to {ratio.high:.3f}"


def _show(compared: "Comparison", notes: list[str]) -> None:
    from kernelfarm import display

    shown = compared.sizes[:_ROWS_SHOWN]
    unit = compared.speed_unit or "us"

    def result(winner: "WinnerView") -> str:
        return figure(winner.time_ns / 1000 if unit == "us" else winner.gflops or 0)

    columns = {
        "environment": [each.b.environment for each in shown],
        "problem type": [each.a.problem_text for each in shown],
        "size": [each.a.size_text for each in shown],
        f"A {unit}": [result(each.a) for each in shown],
        f"B {unit}": [result(each.b) for each in shown],
        "B/A": [f"{each.ratio:.3f}" for each in shown],
        "interval": list(map(_interval, shown)),
        "verdict": ["slower" if each.high < 1 else "faster" if each.low > 1 else "within noise" for each in shown],
    }
    if len({each.b.environment for each in compared.sizes}) == 1:
        del columns["environment"]
    rows = zip(*columns.values(), strict=True)
    display.show(display.table(list(columns), rows, right=(f"A {unit}", f"B {unit}", "B/A")))
    mean, count = compared.geometric_mean, len(compared.sizes)
    lines = [f"... and {count - len(shown):,} better ones, which --json lists"] * (count > len(shown))
    lines.append(f"geometric mean of B/A over {counted(count, 'size')}: {mean.ratio:.3f} ({_interval(mean)})")
    for side, alone in ((compared.a, compared.only_in_a), (compared.b, compared.only_in_b)):
        lines += [f"note: only {side} has {counted(len(alone), 'other size')}"] * bool(alone)
    say("\n".join([*lines, *(f"note: {note}" for note in notes)]), stderr=False)
