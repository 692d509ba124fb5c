"""Finds the fastest correct GPU kernel for each matrix product, and tunes your own kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kernelfarm.errors import FarmError
from kernelfarm_runtime.errors import DeviceError, DeviceWarning
from kernelfarm_shared.errors import InputError

if TYPE_CHECKING:
    from kernelfarm.client import Client
    from kernelfarm.kernel_tuning.errors import KernelError, KernelWarning
    from kernelfarm.kernel_tuning.interface import run_kernel, tune_kernel
    from kernelfarm_runtime.library.library import Library
    from kernelfarm_runtime.library.packed_weights import PackedWeights
    from kernelfarm_shared.jobs import JobOptions
    from kernelfarm_shared.views import (
        DeviceFilter,
        JobChange,
        JobFilter,
        MeasurementFilter,
        TokenChange,
        TokenRequest,
        WinnerFilter,
    )

__all__ = [
    "Client",
    "DeviceError",
    "DeviceFilter",
    "DeviceWarning",
    "FarmError",
    "InputError",
    "JobChange",
    "JobFilter",
    "JobOptions",
    "KernelError",
    "KernelWarning",
    "Library",
    "MeasurementFilter",
    "PackedWeights",
    "TokenChange",
    "TokenRequest",
    "WinnerFilter",
    "run_kernel",
    "tune_kernel",
]

# Where each name is, if it is not among the views.
_MODULE_OF = {
    "Client": "kernelfarm.client",
    "JobOptions": "kernelfarm_shared.jobs",
    "Library": "kernelfarm_runtime.library.library",
    "PackedWeights": "kernelfarm_runtime.library.packed_weights",
    **dict.fromkeys(("KernelError", "KernelWarning"), "kernelfarm.kernel_tuning.errors"),
    **dict.fromkeys(("run_kernel", "tune_kernel"), "kernelfarm.kernel_tuning.interface"),
}


def __getattr__(name: str) -> Any:
    # Imported on first use, which keeps `kernelfarm --help` quick.
    if name == "__version__":
        return import_module("importlib.metadata").version("kernelfarm")
    if name == "torch":
        return import_module("kernelfarm.torch")
    if name in __all__:
        return getattr(import_module(_MODULE_OF.get(name, "kernelfarm_shared.views")), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
