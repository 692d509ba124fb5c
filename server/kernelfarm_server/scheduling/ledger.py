"""What the scheduler has decided for a run and not yet stored."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from kernelfarm_server.scheduling.target import Target
from kernelfarm_server.store import batches, measurements, runs, winners
from kernelfarm_server.store.batches import Work
from kernelfarm_server.store.database import Row, now
from kernelfarm_server.store.runs import Tally
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.kernel import Kernel

_MOST_NOTES = 200

# Opens a transaction, or raises LockLost if another scheduler has taken the job.
FencedWrite = Callable[[], AbstractContextManager[sa.Connection]]


class LockLost(Exception):
    pass


@dataclass(frozen=True)
class NewBatch:
    purpose: str
    work: list[Work]
    time_limit_seconds: float | None = None
    ends_with_screening: bool = False
    losses: int = 0
    returns: int = 0
    fencing_token: int = 0


@dataclass
class _Unsaved:
    targets: set[Target] = field(default_factory=set)
    cursors: dict[int, Json] = field(default_factory=dict)
    solutions: dict[str, Json] = field(default_factory=dict)
    candidates: list[Json] = field(default_factory=list)
    measurements: list[Json] = field(default_factory=list)
    kernels: dict[str, Kernel] = field(default_factory=dict)
    winners: list[Json] = field(default_factory=list)
    batches: list[NewBatch] = field(default_factory=list)
    batch_changes: dict[int, Json] = field(default_factory=dict)
    withdrawn: list[int] = field(default_factory=list)
    run_changes: Json = field(default_factory=dict)


class Ledger:
    """Deciding can be slow, so it happens outside of any transaction. `commit` then stores all of it or none."""

    def __init__(
        self, write: FencedWrite, run: Row, targets: Iterable[Target], open_work: dict[int, list[Work]]
    ) -> None:
        self._write = write
        self._identity = {"job_id": run.job_id, "environment_id": run.environment_id}
        self.run_id: int = run.id
        self.failure: str | None = run.failure
        self.tally = Tally.model_validate(run.tally)
        self._saved_tally = self.tally.model_dump(mode="json")
        self.targets = {target.id: target for target in targets}
        self.open_work = open_work
        self.open_screens: dict[int, int] = {}
        self.unsaved = _Unsaved()
        for work in open_work.values():
            self._count_tasks(work, 1)

    def queue(self, batch: NewBatch) -> None:
        self.unsaved.batches.append(batch)
        self._count_tasks(batch.work, 1)

    def change_batch(self, batch_id: int, **values: Any) -> None:
        self.unsaved.batch_changes.setdefault(batch_id, {}).update(values)

    def close_batch(self, batch_id: int) -> None:
        self.change_batch(batch_id, state="closed")
        self._count_tasks(self.open_work.pop(batch_id), -1)

    def record(self, target: Target, purpose: str, **values: Any) -> Json:
        """A verdict that no worker reported to this job: one that is reused, or that the server gives itself."""
        row = measurements.new_row(**self._place(target), purpose=purpose, **values)
        self.unsaved.measurements.append(row)
        return row

    def crown(self, target: Target, kernel: Kernel, **values: Any) -> None:
        self.unsaved.kernels[values["kernel_hash"]] = kernel
        self.unsaved.winners.append(self._place(target) | values)

    def note(self, text: str) -> None:
        if text not in self.tally.notes and len(self.tally.notes) < _MOST_NOTES:
            self.tally.notes.append(text)

    def fail(self, reason: str) -> None:
        if self.failure is None:
            self.failure = self.unsaved.run_changes["failure"] = reason

    def commit(self) -> None:
        tally = self.tally.model_dump(mode="json")
        unsaved, self.unsaved = self.unsaved, _Unsaved()
        if unsaved == self.unsaved and tally == self._saved_tally:
            return
        with self._write() as connection:
            runs.add_candidates(connection, unsaved.solutions, unsaved.candidates)
            runs.save_sweeps(connection, unsaved.cursors)
            runs.save_targets(connection, {target.id: target.saved for target in unsaved.targets})
            if unsaved.measurements or unsaved.winners:
                stamp = {"created_at": now(connection)}
                measurements.add(connection, [row | stamp for row in unsaved.measurements])
                winners.add(connection, unsaved.kernels, [row | stamp for row in unsaved.winners])
            for batch in unsaved.batches:
                self.open_work[batches.add(connection, self.run_id, vars(batch))] = batch.work
            runs.update(connection, self.run_id, tally=tally, **unsaved.run_changes)
            # Last, because reports on these batches wait from here until the commit.
            if unsaved.withdrawn:
                batches.withdraw(connection, unsaved.withdrawn)
            for batch_id, values in unsaved.batch_changes.items():
                batches.update(connection, batch_id, **values)
        self._saved_tally = tally

    def _place(self, target: Target) -> Json:
        return self._identity | {"target_id": target.id, "problem_id": target.problem_id, "size": target.size}

    def _count_tasks(self, work: list[Work], step: int) -> None:
        for task in work:
            self.targets[task.target_id].open_tasks += step
            if task.sweep_id is not None:
                self.open_screens[task.sweep_id] = self.open_screens.get(task.sweep_id, 0) + step
