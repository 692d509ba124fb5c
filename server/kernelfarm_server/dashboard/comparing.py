"""The Compare page: did the new driver, card or job make things worse?"""

from collections import Counter
from collections.abc import Sequence
from functools import partial

from kernelfarm_server import queries
from kernelfarm_server.dashboard import charts
from kernelfarm_server.dashboard.command_lines import command_line
from kernelfarm_server.dashboard.paging import paged
from kernelfarm_server.store import activity, jobs, speeds
from kernelfarm_server.store.database import Database, Row
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.comparison import SizeRatio, compare
from kernelfarm_shared.errors import InputError

_RUNS_OFFERED = 200
_SIZES_DRAWN = 25


def comparison(database: Database, a: str, b: str, page: int, farm_url: str) -> Json:
    with database.read() as connection:
        offered = _sides(activity.runs_with_winners(connection, _RUNS_OFFERED))
    form = {"a": a, "b": b, "offered": offered, "compared": None, "refusal": None}
    if not (a and b):
        return form
    try:
        compared = compare(a, b, partial(queries.every_winner, database), partial(queries.every_job, database))
    except InputError as error:
        return form | {"refusal": str(error)}
    part = paged(compared.sizes, page)
    shown = part["shown"]
    with database.read() as connection:
        kernels = speeds.winning_kernels(connection, [side.id for each in shown for side in (each.a, each.b)])
        sides = [jobs.get(connection, side.job) for side in (shown[0].a, shown[0].b)]
    chart = _chart(shown[:_SIZES_DRAWN])
    return form | {
        "compared": compared,
        **part,
        "kernels": kernels,
        "chart": chart,
        "command": command_line(database, farm_url, sides, "compare", a.strip(), b.strip(), "--max-regression", "5"),
    }


def _sides(runs: Sequence[Row]) -> dict[str, str]:
    """Lists what can be compared, with a description of each."""
    counts = Counter(run.job_id for run in runs)
    jobs = {
        f"{run.job_id}" + f"@{run.environment}" * (counts[run.job_id] > 1): (
            f"Job {run.job_id}: {run.name[-60:]}, on {run.environment}"
        )
        for run in runs
    }
    return jobs | {run.environment: f"Newest winners of {run.environment}" for run in runs}


def _chart(sizes: Sequence[SizeRatio]) -> Json:
    ends = {
        "array": [each.high - each.ratio for each in sizes],
        "arrayminus": [each.ratio - each.low for each in sizes],
    }
    trace = {
        "mode": "markers",
        "marker": {"size": 9},
        "x": [each.ratio for each in sizes],
        "y": list(range(len(sizes))),
        "error_x": {"type": "data", "symmetric": False} | ends,
        "text": [charts.label(each.a.problem_text) for each in sizes],
        "hoverinfo": "x+text",
    }
    names = [charts.label(each.a.size_text) for each in sizes]
    y = {"tickvals": trace["y"], "ticktext": names, "range": [len(sizes) - 0.5, -0.5]}
    level = {
        "type": "line",
        "x0": 1,
        "x1": 1,
        "y0": 0,
        "y1": 1,
        "yref": "paper",
        "line": {"color": "#888", "dash": "dot"},
    }
    return charts.figure(
        [trace], charts.axis("speed of B over speed of A"), y, shapes=[level], height=90 + 26 * len(sizes)
    )
