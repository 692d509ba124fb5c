"""When each job in the queue gets its turn, and when it ends."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import groupby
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
        for job_id, turn in _turns_in_environment(load):
            earlier = found.get(job_id, turn)
            found[job_id] = Turn(min(turn.start, earlier.start), max(turn.end, earlier.end))
    return {key: turn for key, turn in found.items() if key not in unknown}


def _turns_in_environment(load: Sequence[tuple[JobSummary, float]]) -> Iterator[tuple[int, Turn]]:
    start = 0.0
    in_order = sorted(load, key=lambda pair: (-pair[0].options.priority, pair[1]))
    for _, group in groupby(in_order, key=lambda pair: pair[0].options.priority):
        equals, shorter_seconds = list(group), 0.0
        for place, (job, own) in enumerate(equals):
            # By its end the shorter ones have ended, and each of the others has had as much time as it has.
            yield job.id, Turn(start, start + shorter_seconds + own * (len(equals) - place))
            shorter_seconds += own
        start += shorter_seconds
