"""Calls NVIDIA's CUDA driver through cuda-bindings, which is imported only on a host that needs it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

from kernelfarm_runtime.errors import DeviceError


class CudaError(DeviceError):
    pass


@cache
def bindings() -> Any:
    """Returns the module, for its types and enums."""
    return import_module("cuda.bindings.driver")


@cache
def function(name: str) -> Any:
    """Returns a function of the driver. That gives a tuple, whose first item is a status for the caller to check."""
    _start_driver()
    return getattr(bindings(), name)


@cache
def _start_driver() -> None:
    try:
        (status,) = bindings().cuInit(0)
    except (ImportError, RuntimeError) as error:
        raise CudaError(f"this needs NVIDIA's CUDA driver: {error}") from error
    if status:
        raise failure("cuInit", status)


def call(name: str, *arguments: Any) -> Any:
    """Returns the function's result, or a list of them if it has several. Raises CudaError."""
    try:
        status, *results = function(name)(*arguments)
    except CudaError:
        raise
    except RuntimeError as error:
        advice = "With a driver before 570, run: pip install 'cuda-bindings<13'"
        raise CudaError(f"this CUDA driver lacks {name} ({error}). {advice}") from error
    if status:
        raise failure(name, status)
    return results[0] if len(results) == 1 else results


def failure(name: str, status: Any) -> CudaError:
    return CudaError(f"{name} failed with {status.name}")


@cache
def primary_context(card: str | int) -> Any:
    """Returns the context that PyTorch uses too, on the card with this PCI address or this ordinal."""
    device = call("cuDeviceGet", card) if isinstance(card, int) else call("cuDeviceGetByPCIBusId", card.encode())
    return call("cuDevicePrimaryCtxRetain", device)


@contextmanager
def context_on(card: str | int) -> Iterator[None]:
    """Makes a card's context current. Calls in here work even while the caller captures a graph on another stream."""
    call("cuCtxPushCurrent", primary_context(card))
    mode = call("cuThreadExchangeStreamCaptureMode", bindings().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED)
    try:
        yield
    finally:
        function("cuThreadExchangeStreamCaptureMode")(mode)
        function("cuCtxPopCurrent")()
