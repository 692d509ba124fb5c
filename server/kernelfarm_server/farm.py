"""What the routes and the scheduler of one process share."""

import math
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

from kernelfarm_server.known_solutions import KnownSolutions
from kernelfarm_server.side_pool import SidePool
from kernelfarm_server.store.database import Database

# A worker that was asked to give way has done so by then.
_ASK_AGAIN_SECONDS = 2

# For each batch that needs a device, the runs that could give one up.
Wishes = Mapping[int, frozenset[int]]


class Bell:
    """Tells waiting claims that their environment has work, so that they need not poll the database.

    Each queued batch lets one claim through, so that a small job does not send a whole idle fleet to look. Where
    no device is idle, it tells reports which runs should give way.
    """

    def __init__(self) -> None:
        self._turns: dict[str, int] = {}
        self._wishes: Wishes = {}
        self._asked_at: dict[int, float] = {}
        self._rung = threading.Condition()
        self.closed = False

    def ring(self, batches_by_environment: Mapping[str, int], wishes: Wishes) -> None:
        with self._rung:
            self._turns, self._wishes = dict(batches_by_environment), wishes
            self._asked_at = {key: moment for key, moment in self._asked_at.items() if key in wishes}
            self._rung.notify_all()

    def asks_to_give_way(self, run_id: int) -> bool:
        """Says whether a device of this run should end its batch. Each wish is put to one device at a time."""
        with self._rung:
            for batch_id, run_ids in self._wishes.items():
                if (
                    run_id in run_ids
                    and time.monotonic() - self._asked_at.get(batch_id, -math.inf) > _ASK_AGAIN_SECONDS
                ):
                    self._asked_at[batch_id] = time.monotonic()
                    return True
            return False

    def take_turn(self, environment_ids: Sequence[str], wait_seconds: float = 0) -> bool:
        def with_work() -> str | None:
            return next(filter(self._turns.get, environment_ids), None)

        with self._rung:
            self._rung.wait_for(lambda: self.closed or with_work(), wait_seconds)
            if self.closed or not (environment_id := with_work()):
                return False
            self._turns[environment_id] -= 1
            return True

    def close(self) -> None:
        """Ends all long polls and event streams, because the process is about to end."""
        self.closed = True
        self.ring({}, {})


# The pools are apart, so that no number of plans keeps a job from being submitted.
_plan_pool = partial(SidePool, places=4, places_per_user=2, patience_seconds=2, niceness=10)
_work_pool = partial(SidePool, places=6, places_per_user=2, patience_seconds=None, niceness=5)


@dataclass(frozen=True)
class Farm:
    database: Database
    lease_seconds: float = 30
    # `kernelfarm tune` attends to its own job alone, and a farm to every job but those of `tune`.
    only_job: int | None = None
    bell: Bell = field(default_factory=Bell)
    # Set when the scheduler has something new to look at.
    news: threading.Event = field(default_factory=threading.Event)
    solutions: KnownSolutions = field(default_factory=KnownSolutions)
    plan_pool: SidePool = field(default_factory=_plan_pool)
    work_pool: SidePool = field(default_factory=_work_pool)

    def __reduce__(self) -> tuple[type["Farm"], tuple[object, ...]]:
        """Another process gets the same database and settings, and the rest anew."""
        return Farm, (self.database, self.lease_seconds, self.only_job)
