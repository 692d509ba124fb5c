"""When each job in the queue gets its turn, and when it ends."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from kernelfarm_shared.jobs import JobState
from kernelfarm_shared.views import JobSummary


class Turn(NamedTuple):
    """When a job starts and ends, in seconds from now, if nothing else is submitted."""

    start: float
    end: float


def turns(queue: Sequence[JobSummary]) -> dict[int, Turn]:
    """Estimates each job's turn. Higher priorities go first, and equal ones share an environment's devices."""
    loads: defaultdict[str, list[tuple[JobSummary, float]]] = defaultdict(list)
    unknown = set()
    for job in queue:
        for run in (each for each in job.runs if each.state == "running" and job.state is not JobState.PAUSED):
            if run.eta_seconds is None:
                unknown.add(job.id)
            else:
                loads[run.environment].append((job, run.eta_seconds))
    found: dict[int, Turn] = {}
    for load in loads.values():
        for job, own in load:
            start = sum(seconds for other, seconds in load if other.options.priority > job.options.priority)
            shared = (min(seconds, own) for other, seconds in load if other.options.priority == job.options.priority)
            earlier = found.get(job.id, turn := Turn(start, start + sum(shared)))
            found[job.id] = Turn(min(turn.start, earlier.start), max(turn.end, earlier.end))
    return {key: turn for key, turn in found.items() if key not in unknown}
