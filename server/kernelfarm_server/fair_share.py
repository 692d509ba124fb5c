"""Whose batch a free device gets, and who gives way when none is free."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from kernelfarm_server.store.database import Row

# A run with less work than this left, in seconds of one device, is short.
_SHORT_SECONDS = 20


def in_turn(contenders: Sequence[Row]) -> list[Row]:
    """Orders the runs that have work by who is served first.

    The highest priority comes first, then the submitter who holds the fewest devices, or else has waited longest. A
    submitter's own jobs take turns in the same way.
    """
    held: Counter[str] = Counter()
    served_at: defaultdict[str, float] = defaultdict(float)
    for run in contenders:
        held[run.owner] += run.leased
        served_at[run.owner] = max(served_at[run.owner], run.served_at or 0)
    return sorted(
        (run for run in contenders if run.has_work),
        key=lambda run: (-run.priority, held[run.owner], served_at[run.owner], run.leased, run.served_at or 0, run.id),
    )


def who_gives_way(backlog: Sequence[Row], devices: int) -> dict[int, frozenset[int]]:
    """For each batch that should not wait for a free device, lists the runs of which one should give a device up.

    `backlog` is of one environment, whose `devices` are all at work. A short run would otherwise spend most of its time
    behind others' batches. It must be its owner's only one, so that a queue of them cannot crowd out a long run.
    """
    runs_of = Counter(run.owner for run in backlog)
    top_priority = max((run.priority for run in backlog if run.queued), default=0)
    estimated = [run for run in backlog if run.eta_seconds is not None]
    long = [run for run in estimated if run.leased and run.eta_seconds * devices >= _SHORT_SECONDS]
    return {
        run.next_batch_id: frozenset(other.run_id for other in long if other.priority <= run.priority)
        for run in estimated
        if run.eta_seconds * devices < _SHORT_SECONDS
        if not run.leased and runs_of[run.owner] == 1 and run.priority == top_priority
    }
