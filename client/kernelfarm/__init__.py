"""Finds the fastest correct GPU kernel for each matrix product."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kernelfarm.errors import FarmError
from kernelfarm_runtime.errors import DeviceError, DeviceWarning
from kernelfarm_shared.errors import InputError

if TYPE_CHECKING:
    from kernelfarm.client import Client
    from kernelfarm_runtime.library.library import Library
    from kernelfarm_shared.jobs import JobOptions
    from kernelfarm_shared.views import DeviceFilter, JobFilter, MeasurementFilter, WinnerFilter

__all__ = [
    "Client",
    "DeviceError",
    "DeviceFilter",
    "DeviceWarning",
    "FarmError",
    "InputError",
    "JobFilter",
    "JobOptions",
    "Library",
    "MeasurementFilter",
    "WinnerFilter",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, which keeps `kernelfarm --help` quick.
    if name == "torch":
        return import_module("kernelfarm.torch")
    if name in __all__:
        module = "kernelfarm_runtime.library.library" if name == "Library" else "kernelfarm.client"
        return getattr(import_module(module), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
