"""The life of one device in the farm."""

import logging
import math
import socket
import threading
import time
from pathlib import Path

from kernelfarm_shared.kernel import GENERATOR_VERSION
from kernelfarm_shared.protocol import PROTOCOL_VERSION, Claim, Coordinator, Enrolment, Heartbeat, Versions
from kernelfarm_worker.building.builds import Builds
from kernelfarm_worker.host.batches import BatchRun
from kernelfarm_worker.host.calibration import calibrate
from kernelfarm_worker.host.data_cache import DataCache
from kernelfarm_worker.host.devices import Device
from kernelfarm_worker.host.doorbell import Doorbell
from kernelfarm_worker.host.occupancy import Occupancy
from kernelfarm_worker.host.own_kernels import Workplaces
from kernelfarm_worker.timing.sensors import Sensors

VERSIONS = Versions(protocol=PROTOCOL_VERSION, generator=GENERATOR_VERSION)

HEARTBEAT_SECONDS = 5.0
CALIBRATION_SECONDS = 300.0
# Looking for another user needs the card idle for up to a second, so a working device seldom does it.
_OCCUPANCY_SECONDS = 60.0
_RESTING_SECONDS = 2.0
_PATIENCE_SECONDS = 0.2

log = logging.getLogger(__name__)


class DeviceLoop:
    def __init__(
        self,
        device: Device,
        coordinator: Coordinator,
        data_folder: Path,
        data: DataCache,
        stop: threading.Event,
        doorbell: Doorbell | None,
        poll_seconds: float,
    ) -> None:
        self._device = device
        self._coordinator = coordinator
        self._data = data
        self._stop = stop
        self._doorbell = doorbell
        self._poll_seconds = poll_seconds
        self._workplaces = Workplaces(device, data_folder, data)
        sensors = Sensors(device.listing.nvidia_address)
        self._occupancy = Occupancy(sensors, self._own_processes)
        self._head_start: Builds | None = None
        self._last_heartbeat = self._last_calibration = self._last_look = self._last_work = -math.inf

    def run(self) -> None:
        self._device.sandbox.start()
        if self._device.environment.device_type != "cpu":
            self._device.pool.start_all()
        self._enrol()
        try:
            while not self._stop.is_set():
                if not self._is_ready():
                    self._stop.wait(_RESTING_SECONDS)
                elif self._doorbell:
                    self._work_when_woken(self._doorbell)
                else:
                    self._work(self._poll_seconds)
        finally:
            self._workplaces.end_users_code()
        self._coordinator.heartbeat(self._status.id, Heartbeat(state="offline", reason="the worker has stopped"))

    def _enrol(self) -> None:
        device = self._device
        self._status = self._coordinator.enrol(
            Enrolment(
                versions=VERSIONS,
                host=socket.gethostname(),
                slot=device.slot,
                environments=device.environments,
                memory_bytes=device.memory_bytes,
                baseline_version=device.sandbox.baseline_version(),
            )
        )
        log.info("%s at %s is device %d", device.environment.device_model, device.slot, self._status.id)

    def _is_ready(self) -> bool:
        """Sends a heartbeat when one is due, and always while the device is not ready."""
        now = time.monotonic()
        if self._status.state == "ready" and now - self._last_heartbeat < HEARTBEAT_SECONDS:
            return True
        status = self._coordinator.heartbeat(self._status.id, self._heartbeat(now))
        if status.state != self._status.state:
            level = logging.INFO if status.state == "ready" else logging.WARNING
            log.log(level, "device %d is %s. %s", status.id, status.state, status.reason)
        self._status, self._last_heartbeat = status, now
        return status.state == "ready"

    def _heartbeat(self, now: float) -> Heartbeat:
        calibration_due = now - self._last_calibration >= CALIBRATION_SECONDS
        if calibration_due or now - self._last_work > _RESTING_SECONDS or now - self._last_look > _OCCUPANCY_SECONDS:
            self._last_look = now
            if reason := self._occupancy.other_user():
                self._workplaces.end_users_code()
                return Heartbeat(state="busy", reason=reason)
        if not calibration_due:
            return Heartbeat()
        self._workplaces.end_users_code()
        heartbeat = calibrate(self._device)
        if heartbeat.calibration:
            self._last_calibration = now
            self._workplaces.prune_binaries()
        return heartbeat

    def _work_when_woken(self, doorbell: Doorbell) -> None:
        """Claims once after each heartbeat too, so that work goes on while the broker is away."""
        self._work_until_none_is_left()
        while not self._stop.is_set() and time.monotonic() - self._last_heartbeat < HEARTBEAT_SECONDS:
            with doorbell.answer(_PATIENCE_SECONDS) as woken:
                if woken:
                    self._work_until_none_is_left()

    def _work_until_none_is_left(self) -> None:
        # The next batch of a job is often a moment away, so a device that has just worked waits for it.
        wait_seconds = 0.0
        while not self._stop.is_set() and self._is_ready() and self._work(wait_seconds):
            wait_seconds = 1.0

    def _work(self, wait_seconds: float) -> bool:
        batch = self._coordinator.claim(self._status.id, Claim(versions=VERSIONS, wait_seconds=wait_seconds))
        if batch is None:
            return False
        # A long rest was a lack of jobs, which is not this job's time.
        rest = time.monotonic() - self._last_work
        device, cache = self._workplaces.for_batch(batch)
        run = BatchRun(batch, device, self._coordinator, cache, self._data, self._stop)
        run.run(idle_seconds=rest if rest < HEARTBEAT_SECONDS else 0, head_start=self._head_start)
        self._head_start = run.builds_for_next
        if run.device_failed:
            self._last_heartbeat = self._last_calibration = -math.inf
        self._last_work = time.monotonic()
        return True

    def _own_processes(self) -> int:
        pool = self._device.pool
        return (
            1 + self._workplaces.confined_processes + (pool.processes if pool.listing.slot == self._device.slot else 0)
        )
