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


@dataclass(frozen=True)
class Survey:
    """The farm as one tick finds it."""

    runs_by_job: Mapping[int, Sequence[Row]]
    open_batches_by_run: Mapping[int, Sequence[Row]]
    fleet: Mapping[str, Presence]
    quarantines: Quarantines
    # A monotonic clock's reading, in seconds.
    clock: float

    def situation(self, job_state: JobState, run: Row) -> Situation:
        presence = self.fleet.get(run.environment_id)
        ready, idle = (presence.ready, presence.idle) if presence else (0, 0)
        return Situation(job_state, self.open_batches_by_run.get(run.id, ()), ready, idle, self.quarantines, self.clock)

    def running(self, job_id: int) -> list[Row]:
        return [each for each in self.runs_by_job.get(job_id, ()) if each.state == "running"]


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
        # The job's state and the fleet's environments, if its last step left it nothing more to do with them.
        self._settled_with: tuple[str, set[str]] | None = None
        self.is_dropped = False

    def drop(self) -> None:
        """Refuses its writes from now on, which also ends a step that is under way."""
        self.is_dropped = True

    def lacks_layout(self, survey: Survey) -> bool:
        return not self._runs or any(map(self._lacks_run, survey.running(self._id)))

    def is_cancelled_early(self, row: Row, survey: Survey) -> bool:
        """Says whether the job was cancelled before any of it was laid out."""
        has_sizes = any(each.tally["sizes"] for each in survey.runs_by_job.get(self._id, ()))
        return row.state == JobState.CANCELLED and not self._runs and not has_sizes

    def can_rest(self, row: Row, survey: Survey) -> bool:
        """Says whether a step would do nothing, as for most of the jobs of a long queue."""
        if self._settled_with != (row.state, set(survey.fleet)):
            return False
        state, running = JobState(row.state), survey.running(self._id)
        if running and len(running) < len(survey.runs_by_job[self._id]):
            return False  # Its patience with the other runs may run out.
        return all(
            each.id in self._runs and self._runs[each.id].waits(survey.situation(state, each)) for each in running
        )

    def rest(self, survey: Survey) -> None:
        """Takes the place of a step, so that the time of waiting is not charged to the job."""
        for each in survey.running(self._id):
            self._runs[each.id].rest(survey.clock)
            self._note_presence(each, survey)

    def step(self, row: Row, survey: Survey) -> bool:
        """Advances each of the job's runs, and returns whether another step should follow at once."""
        again = self._advance(row, survey)
        self._settled_with = None if again else (row.state, set(survey.fleet))
        return again

    def _advance(self, row: Row, survey: Survey) -> bool:
        state, run_rows = JobState(row.state), survey.runs_by_job.get(self._id, ())
        if self.is_cancelled_early(row, survey):
            self.finish(JobState.CANCELLED, None)
            return False
        if state is not JobState.CANCELLED and self._add_runs(row, run_rows, survey.fleet):
            return True
        running = survey.running(self._id)
        if new := list(filter(self._lacks_run, running)):
            self._runs |= {each.id: self._start(each) for each in new}
            # That may have taken long, so the runs start from the next survey.
            return True
        self._runs = {each.id: self._runs[each.id] for each in running}
        again = False
        for each in running:
            again |= self._runs[each.id].step(survey.situation(state, each))
            self._note_presence(each, survey)
        if state is JobState.QUEUED and any(run.started for run in self._runs.values()):
            with self._write() as connection:
                jobs.move(connection, self._id, [JobState.QUEUED], JobState.RUNNING)
        awaited = [each for each in running if self._is_awaited(each, survey)]
        ended = [each for each in run_rows if each.state != "running"]
        if state is JobState.CANCELLED and not running:
            self.finish(JobState.CANCELLED, None)
        elif ended and not awaited and not self._options.unmatched([each.device_model for each in ended]):
            self._conclude(ended, running)
        return again

    def _lacks_run(self, run: Row) -> bool:
        return run.id not in self._runs or self._runs[run.id].is_outdated

    def _note_presence(self, run: Row, survey: Survey) -> None:
        if run.environment_id in survey.fleet or run.id not in self._last_served:
            self._last_served[run.id] = survey.clock

    def _is_awaited(self, run: Row, survey: Survey) -> bool:
        """Says whether the job still waits for a run. One whose devices have gone is waited for only a while."""
        patient = self._runs[run.id].started and survey.clock - self._last_served[run.id] < _PATIENCE_SECONDS
        return patient or run.environment_id in survey.fleet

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
            if self.is_dropped or not jobs.still_held(connection, self._id, self.epoch, self._lock_seconds):
                raise LockLost
            yield connection
