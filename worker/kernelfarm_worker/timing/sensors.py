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

    def load_percent(self) -> int | None:
        """The share of the last sixth of a second, or on some cards the last second, in which a kernel ran."""
        return self._read(lambda card: pynvml.nvmlDeviceGetUtilizationRates(card).gpu)

    def processes(self) -> int | None:
        """Only their number: in a container their ids are those of another namespace."""
        return self._read(lambda card: len(pynvml.nvmlDeviceGetComputeRunningProcesses(card)))

    def _read(self, query: Callable[[Any], int]) -> int | None:
        if self._handle is not None:
            with contextlib.suppress(pynvml.NVMLError):
                return int(query(self._handle))
        return None
