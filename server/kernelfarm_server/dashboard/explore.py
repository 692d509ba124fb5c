"""The Explore page: which parameters matter?"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import sqlalchemy as sa
from pydantic import Field

from kernelfarm_kinds.registry import problem_text, size_text
from kernelfarm_server.dashboard import charts, dimensions, effects, wording
from kernelfarm_server.dashboard.heat_map import heat_map
from kernelfarm_server.store import activity, jobs, runs, speeds
from kernelfarm_server.store.database import Database, Row
from kernelfarm_shared import phrases
from kernelfarm_shared.canonical import Json, Value
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.views import Id, Name

_JOBS_OFFERED = 100
# Past this many measurements no further size is read, and past this many kernels a sample stands for them.
_MOST_READ = 30_000
_MOST_KERNELS = 3000
_FASTEST_SHOWN = 15
_MOST_SEARCHED, _SEARCHED_AT_ONCE = 8000, 500
_MOST_SIZES_READ = 200


class Selection(Value):
    """The filters, as the URL holds them. An empty one lets everything through, or picks the first."""

    job: Id | None = None
    environment: Name = ""
    problem_type: Name = ""
    size: Name = ""
    where: list[Name] = Field(default=[], max_length=100)

    @property
    def conditions(self) -> dict[str, str]:
        parts = [each.partition("=") for each in self.where if each]
        if not all(name and value for name, _, value in parts):
            raise InputError("a filter must be written like where=DepthU=16")
        return {name: value for name, _, value in parts}


@dataclass(frozen=True)
class Ranked:
    solution_id: str
    solution: Json
    speed: float
    # One of the sizes that it ran on.
    target_id: int


def exploration(database: Database, wanted: Selection) -> Json:
    with database.read() as connection:
        offered = {row.job_id: row.name for row in activity.runs_with_winners(connection, _JOBS_OFFERED)}
        job_id = next(iter(offered), None) if wanted.job is None else wanted.job
        if job_id is None:
            return {"job": None, "offered": offered, "found": None}
        job = jobs.get(connection, job_id)
        return {"job": job, "offered": {job.id: job.name} | offered, "found": _found(connection, job_id, wanted)}


def of_each_problem(database: Database, job_id: int, most: int) -> list[Json]:
    with database.read() as connection:
        groups = dict.fromkeys((each.environment, each.problem_type) for each in measured(connection, job_id))
        selections = [Selection(environment=where, problem_type=what) for where, what in groups][:most]
        return list(filter(None, (_found(connection, job_id, each) for each in selections)))


def measured(connection: sa.Connection, job_id: int) -> list[Row]:
    return [each for each in speeds.targets_of_job(connection, job_id) if each.best_solution_id]


def choose(targets: Sequence[Row], wanted: Selection) -> tuple[list[Row], list[Row]]:
    """The sizes of one environment and problem type, and those of them that are wanted.

    A filter that this job cannot meet is dropped, as it is left over from the job that was shown before.
    """
    here = [each for each in targets if each.environment == wanted.environment] or targets
    first = next((each for each in here if each.problem_type == wanted.problem_type), here[0])
    group = [each for each in here if (each.run_id, each.problem_id) == (first.run_id, first.problem_id)]
    return group, [each for each in group if size_text(each.kind, each.size) == wanted.size] or group


def meets(solution: Json, conditions: dict[str, str]) -> bool:
    return all(phrases.spelled(solution.get(name)) == value for name, value in conditions.items())


def _found(connection: sa.Connection, job_id: int, wanted: Selection) -> Json | None:
    conditions = wanted.conditions
    if not (targets := measured(connection, job_id)):
        return None
    group, chosen = choose(targets, wanted)
    is_one = len(chosen) == 1
    by_solution, target_of, sizes_read = _speeds(connection, chosen)
    # An id is a hash, so the lowest ids are a fair sample.
    sample = sorted(by_solution)[:_MOST_KERNELS]
    fastest = _fastest(connection, by_solution, conditions)
    solutions = runs.solution_definitions(connection, {*sample, *fastest, *(each.best_solution_id for each in group)})
    leader = [chosen[0].best_solution_id] if is_one and chosen[0].best_solution_id in by_solution else []
    keys = dict.fromkeys(fastest + leader + sample)
    every = [Ranked(key, solutions[key], by_solution[key], target_of[key]) for key in keys]
    kept = sorted((each for each in every if meets(each.solution, conditions)), key=lambda each: -each.speed)
    winning = {each.best_solution_id for each in chosen if each.state == "won"}
    # A race may crown a kernel whose screen was not among the fastest.
    listed = [each for at, each in enumerate(kept) if at < _FASTEST_SHOWN or (is_one and each.solution_id in winning)]
    choices = {name: set(column) for name, column in effects.varying([each.solution for each in every]).items()}
    for name, value in conditions.items():
        choices.setdefault(name, set()).add(value)
    return {
        "environment": group[0].environment,
        "environments": list(dict.fromkeys(each.environment for each in targets)),
        "problem_type": group[0].problem_type,
        "problem_types": {
            each.problem_type: problem_text(each.kind, each.problem_type)
            for each in targets
            if each.run_id == group[0].run_id
        },
        "size": size_text(chosen[0].kind, chosen[0].size) if is_one else "",
        "sizes": [size_text(each.kind, each.size) for each in group],
        "sizes_read": sizes_read,
        "unit": charts.unit(chosen) if is_one else "% of the size's best",
        "from_screens": bool(speeds.screen_times(connection, chosen[0].id, 1)),
        "races": speeds.race_standings(connection, chosen[0].id) if is_one else {},
        "winning": winning,
        "choices": {name: effects.in_order(list(values)) for name, values in choices.items()},
        "conditions": conditions,
        "kernel_count": len(by_solution),
        "sampled": len(every) if len(every) < len(by_solution) else None,
        "kept": len(kept),
        "fastest": listed,
        "fastest_names": wording.distinct_names(group[0].kind, [each.solution for each in listed]),
        "effects": effects.effects([each.solution for each in kept], [each.speed for each in kept]),
        "heat_map": heat_map(dimensions.names(connection, group), group, solutions) if len(group) > 1 else None,
    }


def _fastest(connection: sa.Connection, by_solution: dict[str, float], conditions: dict[str, str]) -> list[str]:
    """Returns the fastest solutions that meet the conditions, whether or not they are in the sample."""
    ranked, found = sorted(by_solution, key=by_solution.__getitem__, reverse=True), []
    for start in range(0, min(len(ranked), _MOST_SEARCHED), _SEARCHED_AT_ONCE):
        solutions = runs.solution_definitions(connection, keys := ranked[start : start + _SEARCHED_AT_ONCE])
        found += [key for key in keys if meets(solutions[key], conditions)]
        if len(found) >= _FASTEST_SHOWN:
            break
    return found[:_FASTEST_SHOWN]


def _speeds(connection: sa.Connection, targets: Sequence[Row]) -> tuple[dict[str, float], dict[str, int], int]:
    """Returns each correct kernel's mean speed in its screens, a size that it ran on, and the count of sizes read.

    On one size, a speed is operations per nanosecond, or launches if the kind counts no operations.
    """
    found, target_of = defaultdict(list), {}
    rows_read = sizes_read = 0
    # Steps of the golden ratio, so that however few sizes are read, they lie all over the list.
    spread = sorted(range(len(targets)), key=lambda at: at * 0.6180339887 % 1)
    for target in (targets[at] for at in spread[:_MOST_SIZES_READ]):
        rows = speeds.scores(connection, target.id)
        failed = {key for key, score in rows if score is None}
        scores = {key: score for key, score in rows if key not in failed}
        scale = 100 * min(scores.values(), default=0) if len(targets) > 1 else target.operations or 1
        for key, score in scores.items():
            found[key].append(scale / score)
            target_of[key] = target.id
        sizes_read += 1
        if (rows_read := rows_read + len(rows)) > _MOST_READ:
            break
    return {key: sum(each) / len(each) for key, each in found.items()}, target_of, sizes_read
