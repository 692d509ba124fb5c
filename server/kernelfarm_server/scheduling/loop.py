"""The scheduler. Every replica runs one, and each job is locked to one of them at a time."""

import logging
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from uuid import uuid4

from kernelfarm_server import metrics
from kernelfarm_server.fair_share import who_gives_way
from kernelfarm_server.farm import Farm
from kernelfarm_server.scheduling.job import Job, Presence, Survey
from kernelfarm_server.scheduling.progress import LockLost
from kernelfarm_server.scheduling.steps import Step, Steps
from kernelfarm_server.store import batches, devices, jobs, runs
from kernelfarm_server.store.database import OUTAGES, Row
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.jobs import JobState

log = logging.getLogger(__name__)

_QUIET_TICK_SECONDS = 0.25
_BUSY_TICK_SECONDS = 0.01
_LAST_STEPS_SECONDS = 1

# Told how many workers of each device model could start at once.
Wake = Callable[[Mapping[str, int]], None]


class Scheduler:
    def __init__(
        self,
        farm: Farm,
        wake: Wake | None = None,
        *,
        own_devices: Mapping[str, Presence] | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._farm = farm
        self._wake = wake
        # Another `tune` may share the devices' rows, so this one goes by what it knows itself.
        self._own_devices = own_devices
        self._clock = clock
        self._name = uuid4().hex
        self._lock_seconds = min(max(farm.lease_seconds, 5), 15)
        self._jobs: dict[int, Job] = {}
        self._steps = Steps(farm.news.set)
        self._in_touch_since = clock()

    @contextmanager
    def running(self) -> Iterator[None]:
        stop = threading.Event()
        thread = threading.Thread(target=self._run, args=(stop,), name="scheduler", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            self._farm.news.set()
            thread.join()

    def tick(self, *, hurried: bool = False) -> bool:
        """Advances the jobs that this scheduler holds, and returns whether another tick should follow at once.

        A hurried tick leaves a slow step running, and those for which it has no time to the next tick. Each tick
        renews the lock of every job, so one that is slow to lay out keeps its own.
        """
        farm = self._farm
        # This comes first, because what is read below is out of date for a job whose step ends meanwhile.
        under_way = self._steps.jobs_under_way()
        with farm.database.write() as connection:
            # Workers cannot renew while the server or its database is away, so they get a whole lease to come back.
            if farm.only_job is None and self._clock() - self._in_touch_since > farm.lease_seconds:
                for batch in batches.expire_leases(connection):
                    metrics.LEASES_LOST.inc()
                    log.warning("a lease ran out", extra={"batch": batch.id, "device": batch.device_id})
            held = jobs.hold_unfinished(connection, self._name, self._lock_seconds, farm.only_job)
        survey = self._survey(held)
        self._jobs = {row.id: self._job(row) for row in held}
        steps = []
        for row in held:
            job = self._jobs[row.id]
            if row.id in under_way:
                if job.is_cancelled_early(row, survey):
                    job.drop()
            elif job.can_rest(row, survey):
                job.rest(survey)
            else:
                steps.append(Step(row.id, row.owner, job.lacks_layout(survey), partial(_step, job, row, survey)))
        again = self._steps.take(steps, hurried=hurried)
        self._announce(survey.fleet)
        return again

    def _survey(self, held: Sequence[Row]) -> Survey:
        run_rows: defaultdict[int, list[Row]] = defaultdict(list)
        open_batches: defaultdict[int, list[Row]] = defaultdict(list)
        with self._farm.database.read() as connection:
            fleet = self._own_devices or self._fleet(devices.census(connection))
            quarantines = devices.quarantines(connection) if held else frozenset()
            for row in runs.of_jobs(connection, [job.id for job in held]):
                run_rows[row.job_id].append(row)
            for row in batches.open_batches(connection):
                open_batches[row.run_id].append(row)
        return Survey(dict(run_rows), dict(open_batches), fleet, quarantines, self._clock())

    def _run(self, stop: threading.Event) -> None:
        while not stop.is_set():
            self._farm.news.clear()
            started = time.monotonic()
            try:
                again = self.tick(hurried=True)
            except Exception as error:
                if isinstance(error, OUTAGES):
                    log.warning("the database is out of reach", extra={"cause": str(error).partition("\n")[0]})
                else:
                    log.exception("the scheduler failed, and starts over")
                self._drop_jobs()
                stop.wait(1)
                self._in_touch_since = self._clock()
                continue
            took = time.monotonic() - started
            metrics.TICK_SECONDS.observe(took)
            if not again:
                # However busy the farm, ticks leave most of the host's time to requests.
                stop.wait(max(_BUSY_TICK_SECONDS, 0 if self._own_devices else min(2 * took, _QUIET_TICK_SECONDS)))
                self._farm.news.wait(_QUIET_TICK_SECONDS)
        self._drop_jobs()
        self._steps.wait(_LAST_STEPS_SECONDS)
        with suppress(*OUTAGES), self._farm.database.write() as connection:
            jobs.let_go(connection, scheduler=self._name)

    def _drop_jobs(self) -> None:
        for job in self._jobs.values():
            job.drop()

    def _job(self, row: Row) -> Job:
        known = self._jobs.get(row.id)
        if known and known.epoch == row.scheduler_epoch and not known.is_dropped:
            return known
        return Job(self._farm.database, row, self._lock_seconds)

    def _fleet(self, census: Sequence[devices.Headcount]) -> dict[str, Presence]:
        fleet: dict[str, Presence] = {}
        for row in census:
            if row.state in ("ready", "busy"):
                presence = fleet.setdefault(row.environment_id, Presence(row.environment))
                if row.state == "ready":
                    presence.ready, presence.idle = row.devices, row.idle
        return fleet

    def _announce(self, fleet: Mapping[str, Presence]) -> None:
        backlog: defaultdict[str, list[Row]] = defaultdict(list)
        with self._farm.database.read() as connection:
            for row in batches.backlog(connection, self._farm.only_job):
                backlog[row.environment_id].append(row)
        queued = {key: sum(row.queued for row in rows) for key, rows in backlog.items()}
        wishes: dict[int, frozenset[int]] = {}
        wanted: Counter[str] = Counter()
        for key in backlog.keys() & fleet.keys():
            wanted[backlog[key][0].device_model] += min(queued[key], fleet[key].idle)
            if not fleet[key].idle:
                wishes |= who_gives_way(backlog[key], fleet[key].ready)
        self._farm.bell.ring(queued, wishes)
        if self._wake:
            self._wake(wanted)


def _step(job: Job, row: Row, survey: Survey) -> bool:
    try:
        return job.step(row, survey)
    except LockLost:
        job.drop()
    except OUTAGES:
        raise
    except Exception as error:
        # One job that cannot be planned must not stop the others.
        if not isinstance(error, InputError):
            log.exception("a job could not be scheduled", extra={"job": row.id})
        with suppress(LockLost):
            job.finish(JobState.FAILED, str(error) if isinstance(error, InputError) else f"internal error: {error!r}")
    return False
