"""Gives a job a run in each environment that it targets, and ends it when they have ended."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import sqlalchemy as sa

from kernelfarm_kinds.registry import kind_named
from kernelfarm_server.scheduling.progress import LockLost
from kernelfarm_server.scheduling.run import Run, Situation
from kernelfarm_server.store import batches, jobs, runs
from kernelfarm_server.store.database import Database, Row
from kernelfarm_server.store.devices import Quarantines
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.jobs import JobOptions, JobState

log = logging.getLogger(__name__)

# Long enough for a host to restart.
_PATIENCE_SECONDS = 600


@dataclass
class Presence:
    """The devices of an environment that are in touch and not in quarantine."""

    environment: Environment
    ready: int = 0
    idle: int = 0


class Job:
    """A job that this scheduler holds, with its runs."""

    def __init__(self, database: Database, row: Row, lock_seconds: float) -> None:
        self._database = database
        self._id: int = row.id
        self.epoch: int = row.scheduler_epoch
        self._lock_seconds = lock_seconds
        self._options = JobOptions.model_validate(row.options)
        self._runs: dict[int, Run] = {}
        self._last_served: dict[int, float] = {}

    def step(
        self,
        row: Row,
        run_rows: Sequence[Row],
        open_batches: Mapping[int, Sequence[Row]],
        fleet: Mapping[str, Presence],
        quarantines: Quarantines,
        clock: float,
    ) -> bool:
        """Advances each of the job's runs, and returns whether another step should follow at once."""
        state = JobState(row.state)
        if state is not JobState.CANCELLED and self._add_runs(row, run_rows, fleet):
            return True
        again = False
        running = [each for each in run_rows if each.state == "running"]
        current = {key: run for key, run in self._runs.items() if not run.is_outdated}
        self._runs = {each.id: current.get(each.id) or self._start(each) for each in running}
        for each in running:
            presence = fleet.get(each.environment_id)
            ready, idle = (presence.ready, presence.idle) if presence else (0, 0)
            situation = Situation(state, open_batches.get(each.id, ()), ready, idle, quarantines, clock)
            again |= self._runs[each.id].step(situation)
        if state is JobState.QUEUED and any(run.started for run in self._runs.values()):
            with self._write() as connection:
                jobs.move(connection, self._id, [JobState.QUEUED], JobState.RUNNING)
        awaited = [each for each in running if self._is_awaited(each, fleet, clock)]
        ended = [each for each in run_rows if each.state != "running"]
        if state is JobState.CANCELLED and not running:
            self.finish(JobState.CANCELLED, None)
        elif ended and not awaited and not self._options.unmatched([each.device_model for each in ended]):
            self._conclude(ended, running)
        return again

    def _is_awaited(self, run: Row, fleet: Mapping[str, Presence], clock: float) -> bool:
        """Says whether the job still waits for a run. One whose devices have gone is waited for only a while."""
        if run.environment_id in fleet or run.id not in self._last_served:
            self._last_served[run.id] = clock
        patient = self._runs[run.id].started and clock - self._last_served[run.id] < _PATIENCE_SECONDS
        return patient or run.environment_id in fleet

    def finish(self, state: JobState, failure: str | None) -> None:
        with self._write() as connection:
            batches.close_all(connection, self._id)
            runs.stop_all(connection, self._id, "failed" if state is JobState.FAILED else "cancelled")
            jobs.finish(connection, self._id, state, failure)
        log.info("job ended", extra={"job": self._id, "state": state, "failure": failure})

    def _conclude(self, ended: Sequence[Row], deserted: Sequence[Row]) -> None:
        for run in deserted:
            with self._write() as connection:
                runs.update(connection, run.id, failure=f"{run.environment} is unfinished, as its devices have gone")
        states = {each.state for each in ended}
        if "done" in states and "failed" not in states:
            self.finish(JobState.DONE, None)
        else:
            self.finish(
                JobState.FAILED, "\n".join(f"{each.environment}: {each.failure}" for each in ended if each.failure)
            )

    def _add_runs(self, row: Row, run_rows: Sequence[Row], fleet: Mapping[str, Presence]) -> bool:
        if row.local_environment_id:
            wanted = {row.local_environment_id}
        else:
            kind = kind_named(row.kind)
            suited = {key: each.environment for key, each in fleet.items() if kind.runs_in(each.environment)}
            wanted = {key for key, environment in suited.items() if self._options.targets(environment.device_model)}
        missing = wanted - {each.environment_id for each in run_rows}
        if missing:
            with self._write() as connection:
                for environment_id in sorted(missing):
                    runs.add(connection, self._id, environment_id)
        return bool(missing)

    def _start(self, run_row: Row) -> Run:
        with self._database.read() as connection:
            submission = jobs.submission(connection, self._id)
        return Run(self._database, self._write, run_row, submission, self._options)

    @contextmanager
    def _write(self) -> Iterator[sa.Connection]:
        with self._database.write() as connection:
            if not jobs.still_held(connection, self._id, self.epoch, self._lock_seconds):
                raise LockLost
            yield connection
