"""How far a run has got, as the scheduler holds it in memory and commits it."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import sqlalchemy as sa

from kernelfarm_server.scheduling.target import Target, TargetState
from kernelfarm_server.scheduling.totals import Totals
from kernelfarm_server.store import batches, measurements, runs, winners
from kernelfarm_server.store.batches import Work
from kernelfarm_server.store.database import Row, now
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.kernel import Kernel
from kernelfarm_shared.spaces import Point

# Opens a transaction, or raises LockLost if another scheduler has taken the job.
FencedWrite = Callable[[], AbstractContextManager[sa.Connection]]


class LockLost(Exception):
    """Another scheduler has taken the job."""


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
    void_ids: list[int] = field(default_factory=list)
    undecided_ids: list[int] = field(default_factory=list)
    batches: list[NewBatch] = field(default_factory=list)
    batch_changes: dict[int, Json] = field(default_factory=dict)
    withdrawn: list[int] = field(default_factory=list)
    run_changes: Json = field(default_factory=dict)


class RunProgress:
    """A run's targets, open batches and totals, with the changes to them that are not stored yet.

    Deciding can be slow, so it happens outside of any transaction. `commit` then stores all of the changes or none.
    """

    def __init__(
        self, write: FencedWrite, run: Row, targets: Iterable[Target], open_work: dict[int, list[Work]]
    ) -> None:
        self._write = write
        self._identity = {"job_id": run.job_id, "environment_id": run.environment_id}
        self._run_id: int = run.id
        self._failure: str | None = run.failure
        self._saved_tally: Json = run.tally
        self._targets = {target.id: target for target in targets}
        self._open_work = open_work
        self._open_screens: Counter[int] = Counter()
        self._unsaved = _Unsaved()
        self.totals = Totals(run.tally, sum(each.state is not TargetState.QUALIFIER for each in self.targets))
        for work in open_work.values():
            self._count_tasks(work, 1)

    @property
    def run_id(self) -> int:
        return self._run_id

    @property
    def failure(self) -> str | None:
        return self._failure

    @property
    def targets(self) -> Collection[Target]:
        return self._targets.values()

    @property
    def open_batch_count(self) -> int:
        return len(self._open_work)

    @property
    def unsaved_batch_count(self) -> int:
        return len(self._unsaved.batches)

    @property
    def has_open_races(self) -> bool:
        return any(work[0].sweep_id is None for work in self._open_work.values())

    def target(self, target_id: int) -> Target:
        return self._targets[target_id]

    def work_of(self, batch_id: int) -> Sequence[Work]:
        """Returns the tasks of an open batch. A closed one has none."""
        return self._open_work.get(batch_id, ())

    def has_open_screens(self, sweep_id: int) -> bool:
        return self._open_screens[sweep_id] > 0

    def queue(self, batch: NewBatch) -> None:
        self._unsaved.batches.append(batch)
        self._count_tasks(batch.work, 1)

    def withdraw(self, batch_ids: Iterable[int]) -> None:
        self._unsaved.withdrawn += batch_ids

    def mark_read(self, batch_id: int, reports: int) -> None:
        self._unsaved.batch_changes.setdefault(batch_id, {})["reports_read"] = reports

    def close_batch(self, batch_id: int) -> None:
        self._unsaved.batch_changes.setdefault(batch_id, {})["state"] = "closed"
        self._count_tasks(self._open_work.pop(batch_id), -1)

    def save_target(self, target: Target) -> None:
        """Has the next commit store the target as it is then."""
        self._unsaved.targets.add(target)

    def save_cursor(self, sweep_id: int, cursor: Json) -> None:
        self._unsaved.cursors[sweep_id] = cursor

    def add_solutions(self, solutions: Mapping[str, Json]) -> None:
        self._unsaved.solutions.update(solutions)

    def add_candidate(self, sweep_id: int, solution_id: str, point: Point) -> None:
        self._unsaved.candidates.append({"sweep_id": sweep_id, "solution_id": solution_id, "point": point})

    def record(self, target: Target, purpose: str, **values: Any) -> Json:
        """Adds a measurement that no worker reported to this job: a reused one, or the server's own verdict."""
        row = measurements.new_row(**self._place(target), purpose=purpose, **values)
        self._unsaved.measurements.append(row)
        return row

    def crown(self, target: Target, kernel: Kernel, **values: Any) -> None:
        """Adds the target's winner."""
        self._unsaved.kernels[values["kernel_hash"]] = kernel
        self._unsaved.winners.append(self._place(target) | values)
        self.totals.count_decided_size(won=True)

    def void(self, measurement_ids: Iterable[int]) -> None:
        self._unsaved.void_ids += measurement_ids

    def undecide(self, target: Target) -> None:
        """Takes back the decision on a target that is won or lost."""
        self._unsaved.undecided_ids.append(target.id)
        self.totals.uncount_decided_size(won=target.state is TargetState.WON)

    def limit_screening(self, seconds_left: float) -> None:
        """Stores how long screens may still take, by which a claim limits its batch."""
        self._unsaved.run_changes["screening_seconds_left"] = seconds_left

    def fail(self, reason: str) -> None:
        if self._failure is None:
            self._failure = self._unsaved.run_changes["failure"] = reason

    def end(self, state: str) -> None:
        self._unsaved.run_changes["state"] = state

    def commit(self) -> None:
        tally = self.totals.to_json()
        unsaved, self._unsaved = self._unsaved, _Unsaved()
        if unsaved == self._unsaved and tally == self._saved_tally:
            return
        with self._write() as connection:
            runs.add_candidates(connection, unsaved.solutions, unsaved.candidates)
            runs.save_sweeps(connection, unsaved.cursors)
            runs.save_targets(connection, {target.id: target.saved for target in unsaved.targets})
            if unsaved.void_ids:
                measurements.void(connection, unsaved.void_ids)
            if unsaved.undecided_ids:
                winners.remove(connection, unsaved.undecided_ids)
            if unsaved.measurements or unsaved.winners:
                stamp = {"created_at": now(connection)}
                measurements.add(connection, [row | stamp for row in unsaved.measurements])
                winners.add(connection, unsaved.kernels, [row | stamp for row in unsaved.winners])
            for batch in unsaved.batches:
                self._open_work[batches.add(connection, self.run_id, vars(batch))] = batch.work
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
            self._targets[task.target_id].open_tasks += step
            if task.sweep_id is not None:
                self._open_screens[task.sweep_id] += step
