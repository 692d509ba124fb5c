"""What the routes and the scheduler of one process share."""

import threading
from collections.abc import Iterable
from dataclasses import dataclass, field

from kernelfarm_server.store.database import Database


class Bell:
    """Tells waiting claims that their environment has work, so that they need not poll the database."""

    def __init__(self) -> None:
        self._rings = 0
        self._last_ring: dict[str, int] = {}
        self._rung = threading.Condition()
        self.closed = False

    def rings(self) -> int:
        return self._rings

    def has_rung(self, environment_id: str, since: int) -> bool:
        return self.closed or self._last_ring.get(environment_id, 0) > since

    def ring(self, environment_ids: Iterable[str]) -> None:
        with self._rung:
            self._rings += 1
            self._last_ring |= dict.fromkeys(environment_ids, self._rings)
            self._rung.notify_all()

    def wait(self, environment_id: str, since: int, seconds: float) -> None:
        with self._rung:
            self._rung.wait_for(lambda: self.has_rung(environment_id, since), seconds)

    def close(self) -> None:
        """The process is about to end, so long polls and event streams must let go."""
        self.closed = True
        self.ring(())


@dataclass(frozen=True)
class Farm:
    database: Database
    lease_seconds: float = 30
    # `kernelfarm tune` attends to its own job alone, and a farm to every job but those of `tune`.
    only_job: int | None = None
    bell: Bell = field(default_factory=Bell)
    # Set when the scheduler has something new to look at.
    news: threading.Event = field(default_factory=threading.Event)
