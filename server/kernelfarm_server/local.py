"""The farm inside `kernelfarm tune`: the same server on SQLite, called directly by the worker."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from kernelfarm_server import data_files, dispatch, submitting
from kernelfarm_server.errors import NotFound
from kernelfarm_server.farm import Farm
from kernelfarm_server.scheduling.job import Presence
from kernelfarm_server.scheduling.loop import Scheduler
from kernelfarm_server.store import batches, devices, jobs
from kernelfarm_server.store.database import Database
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.jobs import JobOptions
from kernelfarm_shared.protocol import (
    Batch,
    Claim,
    DataUnavailable,
    DeviceStatus,
    Enrolment,
    Heartbeat,
    Receipt,
    Report,
)
from kernelfarm_shared.spaces import Submission
from kernelfarm_shared.views import LOCAL_OWNER

OWNER = "local"


class DirectCoordinator:
    def __init__(self, farm: Farm, owner: str) -> None:
        self._farm = farm
        self._owner = owner
        self._statuses: dict[int, DeviceStatus] = {}

    def enrol(self, enrolment: Enrolment) -> DeviceStatus:
        status = dispatch.enrol(self._farm, self._owner, enrolment)
        if status.state == "quarantined" and self._farm.only_job is not None:
            # There is no admin here, and the device has just passed its probe again.
            dispatch.clear_quarantine(self._farm, status.id)
            status = dispatch.enrol(self._farm, self._owner, enrolment)
        self._statuses[status.id] = status
        return status

    def heartbeat(self, device_id: int, heartbeat: Heartbeat) -> DeviceStatus:
        status = self._statuses[device_id] = dispatch.heartbeat(self._farm, self._owner, device_id, heartbeat)
        return status

    def claim(self, device_id: int, claim: Claim) -> Batch | None:
        farm = self._farm
        deadline = time.monotonic() + claim.wait_seconds
        while True:
            batch, environment_ids = dispatch.claim(farm, self._owner, device_id, claim.versions)
            left = deadline - time.monotonic()
            if batch or left <= 0 or not farm.bell.take_turn(environment_ids, left):
                return batch

    def report(self, batch_id: int, report: Report) -> Receipt:
        return dispatch.report(self._farm, self._owner, batch_id, report)

    def fetch_data(self, sha256: str, into: IO[bytes]) -> None:
        try:
            into.writelines(data_files.pieces(self._farm.database, sha256))
        except NotFound as error:
            raise DataUnavailable(str(error)) from None

    def quarantine_of_all(self) -> str | None:
        """Returns the reason for a quarantine if every device is in one, and else None."""
        statuses = list(self._statuses.values())
        return statuses[0].reason if statuses and all(each.state == "quarantined" for each in statuses) else None


@dataclass(frozen=True)
class LocalJob:
    id: int
    resumed: bool
    farm: Farm
    coordinator: DirectCoordinator


@contextmanager
def local_job(
    database: Database,
    folder: Path,
    submission: Submission,
    options: JobOptions,
    environment: Environment,
    device_count: int,
    on_wait: Callable[[], None],
) -> Iterator[LocalJob]:
    """Takes up the job that the same command left unfinished, or else submits one, and schedules it."""
    request = submitting.request_digest(submission, options)
    lock = FileLock(folder / "jobs" / f"{request}-{environment.id[:8]}.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        on_wait()
        lock.acquire()
    try:
        with database.write() as connection:
            interrupted = jobs.interrupted(connection, request, environment.id)
            if interrupted is not None:
                # The lock proves that the last process is gone, so its leases need not be waited out.
                jobs.let_go(connection, id=interrupted)
                batches.recall_from_job(connection, interrupted)
            devices.add_environment(connection, environment)
        job_id = interrupted or submitting.submit(Farm(database), OWNER, submission, options, local=environment)
        farm = Farm(database, only_job=job_id)
        own = Presence(environment, ready=device_count, idle=device_count - 1)
        with Scheduler(farm, own_devices={environment.id: own}).running():
            # One CPU may serve two commands through two runtimes at once, so each environment has its own devices.
            coordinator = DirectCoordinator(farm, LOCAL_OWNER + environment.id[:8])
            yield LocalJob(job_id, interrupted is not None, farm, coordinator)
    finally:
        lock.release()
