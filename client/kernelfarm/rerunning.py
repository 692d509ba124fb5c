"""Hands a worker one race with one entrant, with no server behind it."""

import threading
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

from kernelfarm.errors import FarmError
from kernelfarm.private_paths import private_paths
from kernelfarm.terminal import say
from kernelfarm.tuning import devices_of_one_model
from kernelfarm_kinds.registry import kind_named
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.kernel_records import KernelRecord
from kernelfarm_shared.protocol import (
    Batch,
    Claim,
    DeviceStatus,
    Enrolment,
    Heartbeat,
    Measurement,
    Receipt,
    Report,
    Task,
)
from kernelfarm_worker.host.own_kernels import CannotConfine, confining, host_confinement
from kernelfarm_worker.host.serving import DeviceLost, run_worker

# Nobody else can claim the batch, so the lease only sets how often the worker reports.
_LEASE_SECONDS = 3600

# Writes the data file of a SHA-256 to a stream.
FetchData = Callable[[str, IO[bytes]], None]


class _OneTask:
    """A coordinator that has one task to give."""

    def __init__(self, task: Task, fetch_data: FetchData) -> None:
        self._fetch_data = fetch_data
        self._batches = [Batch(id=1, fencing_token=1, lease_seconds=_LEASE_SECONDS, tasks=(task,))]
        self.measurements: list[Measurement] = []
        self.trouble = ""
        self.over = threading.Event()

    def enrol(self, enrolment: Enrolment) -> DeviceStatus:
        return DeviceStatus(id=1, state="ready")

    def heartbeat(self, device_id: int, heartbeat: Heartbeat) -> DeviceStatus:
        if heartbeat.state == "busy" and heartbeat.calibration:
            self.trouble = heartbeat.reason
            self.over.set()
        elif heartbeat.state == "busy" and heartbeat.reason != self.trouble:
            self.trouble = heartbeat.reason
            say(f"Waiting for the device: {heartbeat.reason}")
        return DeviceStatus(id=device_id, state=heartbeat.state, reason=heartbeat.reason)

    def claim(self, device_id: int, claim: Claim) -> Batch | None:
        return self._batches.pop() if self._batches else None

    def report(self, batch_id: int, report: Report) -> Receipt:
        self.measurements += report.measurements
        if report.final:
            self.over.set()
        return Receipt()

    def fetch_data(self, sha256: str, into: IO[bytes]) -> None:
        self._fetch_data(sha256, into)


def run_alone(
    record: KernelRecord, fetch_data: FetchData, device_text: str | None, *, from_farm: bool
) -> tuple[Environment, Measurement]:
    """A user's kernel `from_farm` may be anybody's code, so it runs confined or not at all."""
    try:
        device, *others = devices_of_one_model(device_text or record.environment.device_model, record.problem.kind)
    except FarmError as error:
        raise FarmError(
            f"{error}\nRun this on a host with {record.environment.device_model}, or give --device"
        ) from None
    for other in others:
        other.close()
    if from_farm and kind_named(record.problem.kind).runs_users_code:
        try:
            device = confining(device, host_confinement(private_paths()), compilers=1)
        except CannotConfine as obstacle:
            device.close()
            raise FarmError(f"this kernel is a user's own code, and cannot be confined here: {obstacle}") from None
    coordinator = _OneTask(record.race_alone, fetch_data)
    # An empty cache, so that the kernel is really built again.
    with TemporaryDirectory(prefix="kernelfarm-rerun-") as folder:
        try:
            run_worker([device], coordinator, data_folder=Path(folder), stop=coordinator.over)
        except DeviceLost as loss:
            raise FarmError(str(loss)) from None
    if not coordinator.measurements:
        reason = coordinator.trouble or "its calibration kernel failed"
        raise FarmError(f"{device.environment.device_model} measured nothing: {reason}")
    return device.environment_for(record.problem.kind), coordinator.measurements[0]
