"""The Job page: what has a job found?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from kernelfarm_kinds.registry import kind_named, problem_text, size_text
from kernelfarm_server import queries
from kernelfarm_server.dashboard import charts, dimensions, plans, wording
from kernelfarm_server.dashboard.paging import paged
from kernelfarm_server.dashboard.races import shared_rounds
from kernelfarm_server.errors import NotFound
from kernelfarm_server.store import activity, jobs, measurements, runs, speeds
from kernelfarm_server.store.database import Database, Row
from kernelfarm_shared.architectures import GENERIC
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.kernel_records import record_name
from kernelfarm_shared.protocol import Outcome
from kernelfarm_shared.views import JobView, MeasurementFilter, WinnerView

SIZES_ON_PAGE = 50
_MOST_CURVES = 8
# No further curve is added once this many measurements have been read.
_MOST_READ = 30_000
_LISTED = 100


@dataclass(frozen=True)
class Place:
    """How one size stands."""

    target: Row
    solution: Json | None
    winner: WinnerView | None
    runner_up: Row | None
    runner_up_solution: Json | None
    # By what share the runner-up was slower, in the rounds that it ran.
    gap: float | None


def findings(database: Database, job_id: int, page: int = 1, page_length: int = SIZES_ON_PAGE) -> Json:
    job = queries.job(database, job_id)
    failures = [outcome for outcome, count in job.outcomes.items() if count and outcome is not Outcome.OK]
    with database.read() as connection:
        targets = speeds.targets_of_job(connection, job_id)
        part = paged(targets, page, page_length)
        shown = part["shown"]
        filters = (MeasurementFilter(job=job_id, outcome=outcome, limit=1) for outcome in failures)
        return {
            "job": job,
            "is_local": jobs.get(connection, job_id).local_environment_id is not None,
            "has_config": _config(connection, job_id) is not None,
            "has_kernels": any(each.best_solution_id for each in targets),
            "has_speeds": all(each.operations is not None for each in targets),
            "size_legend": dimensions.legend(connection, shown),
            "size_count": len(targets),
            "raced_sizes": {(each.environment, each.problem_type, each.size) for each in job.winners},
            "places": _places(connection, job, shown),
            **part,
            "progress_chart": _best_over_time(connection, job, shown),
            "kernel_counts": speeds.kernel_counts(connection, job_id),
            "examples": {
                row.outcome: row for wanted in filters for row in activity.latest_measurements(connection, wanted)
            },
        }


def planned(database: Database, job_id: int) -> Json:
    """Gives the job's plan in each environment. One that has reached none yet is planned for a generic device."""
    found = plans.of_job(database, job_id)
    with database.read() as connection:
        submission = jobs.submission(connection, job_id)
    return {"kind": submission.kind, "plans": found or {"before it has a device": plans.plan(submission, GENERIC)}}


def measurement_list(database: Database, job_id: int, outcome: Outcome | None, before: int | None) -> Json:
    wanted = MeasurementFilter(job=job_id, outcome=outcome, before=before, limit=_LISTED + 1)
    with database.read() as connection:
        job, rows = jobs.get(connection, job_id), activity.latest_measurements(connection, wanted)
    older = rows[_LISTED - 1].id if len(rows) > _LISTED else None
    shown = rows[:_LISTED]
    names = wording.distinct_names(job.kind, [row.solution for row in shown])
    return {"job": job, "outcome": outcome, "rows": shown, "names": names, "older": older}


def config(database: Database, job_id: int) -> str:
    with database.read() as connection:
        jobs.get(connection, job_id)
        text = _config(connection, job_id)
    if text is None:
        raise NotFound(f"job {job_id} was submitted without a config")
    return text


def _config(connection: sa.Connection, job_id: int) -> str | None:
    submission = jobs.submission(connection, job_id)
    return kind_named(submission.kind).config(submission)


def _places(connection: sa.Connection, job: JobView, targets: Sequence[Row]) -> list[Place]:
    winners = {(each.environment, each.problem_type, each.size): each for each in job.winners}
    places = []
    for target in targets:
        winner = winners.get((target.environment, target.problem_type, target.size))
        first, second = _first_two(connection, target) if winner else (None, None)
        gap = _gap(connection, target, first, second) if first and second else None
        ids = target.best_solution_id or "", second.solution_id if second else ""
        solution, second_solution = map(runs.solution_definitions(connection, ids).get, ids)
        places.append(Place(target, solution, winner, second, second_solution, gap))
    return places


def _first_two(connection: sa.Connection, target: Row) -> tuple[Row | None, Row | None]:
    """Returns the race measurements of the winner and of the best trusted kernel besides it."""
    rows = measurements.of_solutions(connection, target.id, {*target.entrants, target.best_solution_id})
    finished = [row for row in rows if (row.purpose, row.outcome) == ("race", Outcome.OK)]
    rivals = (row for row in finished if row.solution_id != target.best_solution_id and not row.doubt)
    return (
        next((row for row in finished if row.solution_id == target.best_solution_id), None),
        min(rivals, key=lambda row: (row.standing["place"] if row.standing else 0, row.time_ns), default=None),
    )


def _gap(connection: sa.Connection, target: Row, first: Row, second: Row) -> float:
    shared = shared_rounds(connection, target, first.solution_id, second.solution_id)
    return float(second.time_ns / (shared.winner_ns if shared else first.time_ns) - 1)


def _best_over_time(connection: sa.Connection, job: JobView, targets: Sequence[Row]) -> Json | None:
    start, read = job.created_at.timestamp(), 0
    curves: list[Json] = []
    unit = charts.unit(targets)
    several_types = len({each.problem_type for each in targets}) > 1
    for target in [each for each in targets if each.best_solution_id][:_MOST_CURVES]:
        if not (screens := speeds.screen_times(connection, target.id)):
            continue
        best_ns, steps = math.inf, []
        for created_at, time_ns, solution_id in screens:
            if time_ns < best_ns:
                best_ns = time_ns
                steps.append((created_at, time_ns, solution_id))
        steps.append((screens[-1].created_at, *steps[-1][1:]))
        name = [size_text(target.kind, target.size), *[problem_text(target.kind, target.problem_type)] * several_types]
        curves.append(
            {
                "name": charts.label(" ".join(name + [target.environment] * (len(job.runs) > 1))),
                "x": [round(at - start, 2) for at, _, _ in steps],
                "y": [charts.in_unit(unit, target, time_ns) for _, time_ns, _ in steps],
                "customdata": [f"/kernels/{record_name(target.id, each)}" for _, _, each in steps],
                "mode": "lines+markers",
                "line": {"shape": "hv"},
            }
        )
        if (read := read + len(screens)) > _MOST_READ:
            break
    if not curves:
        return None
    tops = [each["y"][-1] for each in curves]
    scale: Json = {"type": "log"} if max(tops) > 20 * min(tops) else {"rangemode": "tozero"}
    return charts.figure(
        curves, charts.axis("seconds since submission"), charts.axis(f"{unit} in a screen", **scale), showlegend=True
    )
