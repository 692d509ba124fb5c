"""One worker serves every device of its host."""

import contextlib
import logging
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from kernelfarm_shared.protocol import Coordinator, wake_queue
from kernelfarm_worker.host.data_cache import DataCache
from kernelfarm_worker.host.device_loop import DeviceLoop
from kernelfarm_worker.host.devices import Device, usable_devices
from kernelfarm_worker.host.doorbell import Doorbell
from kernelfarm_worker.host.own_kernels import offering_own_kernels
from kernelfarm_worker.processes import ChildLost, stop_on_signals

# A claim cannot be interrupted, so these are also how long an idle worker takes to stop.
_DIRECT_POLL_SECONDS = 0.2
_HTTP_POLL_SECONDS = 4.0

log = logging.getLogger(__name__)


class DeviceLost(Exception):
    """No process can open the device any more."""


def serve_farm(
    url: str,
    token: str,
    broker_url: str | None,
    data_folder: Path,
    device_text: str | None,
    *,
    own_kernels: bool = False,
    private: Sequence[Path] = (),
) -> None:
    """Works for the server at `url` until SIGTERM. Raises NoDeviceError, Refused or DeviceLost.

    With `own_kernels` it takes users' kernels, provided that they can be kept from the `private` paths.
    """
    from kernelfarm_worker.host.http_coordinator import HttpCoordinator, Unreachable

    stop = threading.Event()
    stop_on_signals(stop)
    devices = usable_devices(device_text)
    if own_kernels:
        devices = offering_own_kernels(devices, [*private, data_folder])
    with contextlib.closing(HttpCoordinator(url, token, stop)) as coordinator:
        try:
            run_worker(
                devices,
                coordinator,
                data_folder=data_folder,
                stop=stop,
                broker_url=broker_url,
                poll_seconds=_HTTP_POLL_SECONDS,
            )
        except Unreachable as error:
            log.warning("%s; the worker stops without a last word, and its leases will expire", error)


def run_worker(
    devices: Sequence[Device],
    coordinator: Coordinator,
    *,
    data_folder: Path,
    stop: threading.Event,
    broker_url: str | None = None,
    poll_seconds: float = _DIRECT_POLL_SECONDS,
) -> None:
    """Blocks until `stop` is set, and then until each device has reported what it has.

    A lost device leaves the others working. Any other failure sets `stop`, and is raised.
    """
    queues = [wake_queue(device.environment.device_model) for device in devices]
    doorbells = {name: Doorbell(stop) for name in queues} if broker_url else {}
    data = DataCache(data_folder, coordinator)

    def serve(device: Device, queue: str) -> DeviceLost | None:
        try:
            DeviceLoop(device, coordinator, data_folder, data, stop, doorbells.get(queue), poll_seconds).run()
        except ChildLost as loss:
            lost = DeviceLost(f"{device.environment.device_model} at {device.slot} cannot be opened: {loss}")
            log.error("%s. It gets no more work; check its driver and restart the worker", lost)
            return lost
        except BaseException:
            stop.set()
            raise
        return None

    with contextlib.ExitStack() as stack:
        for device in devices:
            stack.callback(device.close)
        if broker_url:
            # Imported late, as `tune` does without Celery and HTTP.
            from kernelfarm_worker.host.broker import celery_worker

            stack.enter_context(celery_worker(broker_url, doorbells, len(devices), stop))
        threads = stack.enter_context(ThreadPoolExecutor(len(devices), thread_name_prefix="device"))
        stack.callback(stop.set)
        losses = list(threads.map(serve, devices, queues))
    if lost := next(filter(None, losses), None):
        raise lost
