"""What a submission would run in each environment, and for how long."""

import math
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache

import sqlalchemy as sa

from kernelfarm_kinds.registry import kind_named
from kernelfarm_server.store import activity, devices, jobs, runs
from kernelfarm_server.store.database import Database
from kernelfarm_server.store.runs import Tally
from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.spaces import Submission

# Rules take about half a second for the first, and a quarter of a minute for the second.
_QUICK_CANDIDATES = 10_000
_MOST_CANDIDATES = 300_000
_RUNS_FOR_PACE = 10


@dataclass(frozen=True)
class Plan:
    architecture: str
    # As in `kernelfarm plan --json`. Without rules, a group has only its problem type, permutations and sizes.
    groups: list[Json]
    notes: list[str]
    # The space is too large to finish, so a budget ends the search.
    open_ended: bool = False
    rules_left_out: str | None = None

    @property
    def pairs(self) -> int:
        """Counts the pairs of a kernel and a size to measure. Without rules, it is the most that there can be."""
        return sum(
            int(group["kernels" if "kernels" in group else "permutations"]) * len(group["sizes"])
            for group in self.groups
        )

    @property
    def is_staged(self) -> bool:
        return any("stages" in group for group in self.groups)

    @property
    def size_count(self) -> int:
        return len({(group["problem_type"], *size) for group in self.groups for size in group["sizes"]})


def plan(submission: Submission, architecture: Architecture, *, patient: bool = False) -> Plan:
    return _plan(submission.model_dump_json(), architecture, _MOST_CANDIDATES if patient else _QUICK_CANDIDATES)


@lru_cache(maxsize=16)
def _plan(submission_json: str, architecture: Architecture, most_candidates: int) -> Plan:
    submission = Submission.model_validate_json(submission_json)
    kind = kind_named(submission.kind)
    if outline := kind.outline(submission, architecture, most_candidates):
        excuse = (
            f"There are over {most_candidates:,} candidates, so rejections are not counted here. "
            f"'kernelfarm plan --arch {architecture.name}' counts them."
        )
        left_out = None if outline.rules_applied else excuse
        return Plan(architecture.name, outline.groups, outline.notes, rules_left_out=left_out)
    spaces = kind.spaces(submission, architecture)
    groups = [
        {
            "problem_type": space.problem.name,
            "permutations": math.prod(len(axis.values) for axis in space.axes),
            "sizes": list(space.sizes),
        }
        for space in spaces
    ]
    notes, open_ended = list(kind.notes(submission, architecture)), not all(space.exhaustive for space in spaces)
    return Plan(architecture.name, _by_problem_type(groups) if open_ended else groups, notes, open_ended=open_ended)


def _by_problem_type(groups: list[Json]) -> list[Json]:
    """Joins the groups of each problem type, as automatic spaces are many and have no names."""
    alike = defaultdict(list)
    for group in groups:
        alike[group["problem_type"]].append(group)
    return [
        {
            "problem_type": name,
            "permutations": sum(each["permutations"] for each in found),
            "sizes": list({size for each in found for size in each["sizes"]}),
        }
        for name, found in alike.items()
    ]


def of_job(database: Database, job_id: int) -> dict[str, Plan]:
    """Returns the job's plan in each environment that it runs in."""
    with database.read() as connection:
        jobs.get(connection, job_id)
        submission = jobs.submission(connection, job_id)
        used = [devices.environment(connection, run.environment_id) for run in runs.of_jobs(connection, [job_id])]
    return {each.name: plan(submission, each.architecture) for each in used}


def seconds_per_pair(connection: sa.Connection, environment_id: str) -> float | None:
    """Returns the device time for one kernel on one size, races included, from the latest jobs there."""
    tallies = [Tally(**row.tally) for row in activity.finished_tallies(connection, environment_id, _RUNS_FOR_PACE)]
    pairs = sum(sum(tally.outcomes.values()) - tally.reused for tally in tallies)
    seconds = sum(spent for tally in tallies for name, spent in tally.spent.items() if name != "idle")
    return seconds / pairs if pairs > 0 and seconds else None
