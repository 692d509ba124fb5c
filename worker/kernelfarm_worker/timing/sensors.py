"""Reads an NVIDIA card's clock and load. Every reading is optional: virtual machines withhold some."""

import contextlib
from collections.abc import Callable
from typing import Any

import pynvml

# Hardware slowdown, the two thermal slowdowns and the power brake. The power cap is absent: it is a card's
# normal state under load, and the one that its users will see.
_THROTTLE_REASONS = 0x08 | 0x20 | 0x40 | 0x80


class Sensors:
    """On another maker's device, or without the library, it knows nothing."""

    def __init__(self, pci_address: str | None) -> None:
        self._handle = None
        if pci_address:
            with contextlib.suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                self._handle = pynvml.nvmlDeviceGetHandleByPciBusId(pci_address)

    def clock_mhz(self) -> int | None:
        return self._read(lambda card: pynvml.nvmlDeviceGetClockInfo(card, pynvml.NVML_CLOCK_SM))

    def throttled(self) -> bool:
        return bool((self._read(pynvml.nvmlDeviceGetCurrentClocksEventReasons) or 0) & _THROTTLE_REASONS)

    def power_share(self) -> float | None:
        """Returns the power that the card drew within the last tenth of a second, as a share of its limit."""

        def milliwatts(card: Any) -> int:
            [field] = pynvml.nvmlDeviceGetFieldValues(card, [pynvml.NVML_FI_DEV_POWER_INSTANT])
            return 0 if field.nvmlReturn else int(field.value.uiVal)

        drawn, limit = self._read(milliwatts), self._read(pynvml.nvmlDeviceGetEnforcedPowerLimit)
        return drawn / limit if drawn and limit else None

    def load_percent(self) -> int | None:
        """Returns the share of the last sixth of a second, or on some cards the last second, in which a kernel ran."""
        return self._read(lambda card: pynvml.nvmlDeviceGetUtilizationRates(card).gpu)

    def processes(self) -> int | None:
        """Counts them. Their ids are of no use: in a container they are those of another namespace."""
        return self._read(lambda card: len(pynvml.nvmlDeviceGetComputeRunningProcesses(card)))

    def _read(self, query: Callable[[Any], int]) -> int | None:
        if self._handle is not None:
            with contextlib.suppress(pynvml.NVMLError):
                return int(query(self._handle))
        return None
