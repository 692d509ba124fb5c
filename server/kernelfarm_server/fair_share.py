"""Whose batch a free device gets."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from kernelfarm_server.store.database import Row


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
