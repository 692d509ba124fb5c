"""The same kernel on the same size, by which the server sees a card drift or go wrong."""

from kernelfarm_shared.protocol import MAX_TEXT, Calibration, Heartbeat, Outcome
from kernelfarm_worker.host.devices import Device

# Long enough on a GPU that the cost of the launch does not hide a slow card.
_GPU_SIZE = 1024, 1024, 1, 1024
_CPU_SIZE = 128, 128, 1, 128


def calibrate(device: Device) -> Heartbeat:
    kernel = device.calibration_kernel
    trial = kernel.trial(device.sandbox, _CPU_SIZE if device.environment.device_type == "cpu" else _GPU_SIZE)
    verdict = device.sandbox.screen(trial, kernel.candidate(), None, None)
    if verdict.timed is None:
        detail = f"{verdict.outcome}: {verdict.detail}"[: MAX_TEXT // 2]
        # Someone else may hold the card's memory, which is no fault of the card.
        refused = verdict.outcome in (Outcome.LAUNCH_ERROR, Outcome.SKIPPED)
        failure = None if refused else Calibration(time_ns=None, detail=detail)
        return Heartbeat(state="busy", reason=f"its calibration kernel cannot run ({detail})", calibration=failure)
    # Disturbances only ever add time, and must not put a sound card in quarantine.
    time_ns = min(verdict.timed.samples_ns)
    return Heartbeat(calibration=Calibration(time_ns=time_ns, clock_mhz=verdict.clock_mhz, detail=verdict.detail))
