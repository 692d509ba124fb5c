"""The same kernel on the same size, by which the server sees a card drift or go wrong."""

from kernelfarm_shared.protocol import MAX_TEXT, Calibration
from kernelfarm_worker.devices import Device

# Long enough on a GPU that the cost of the launch does not hide a slow card.
_GPU_SIZE = 1024, 1024, 1, 1024
_CPU_SIZE = 128, 128, 1, 128


def calibrate(device: Device) -> Calibration:
    kernel = device.calibration_kernel
    trial = kernel.trial(device.sandbox, _CPU_SIZE if device.environment.device_type == "cpu" else _GPU_SIZE)
    verdict = device.sandbox.screen(trial, kernel.candidate(), None, None)
    if verdict.timed is None:
        return Calibration(time_ns=None, detail=f"{verdict.outcome}: {verdict.detail}"[:MAX_TEXT])
    # Disturbances only ever add time, and must not put a sound card in quarantine.
    return Calibration(time_ns=min(verdict.timed.samples_ns), clock_mhz=verdict.clock_mhz, detail=verdict.detail)
