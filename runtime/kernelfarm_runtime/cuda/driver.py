"""NVIDIA's CUDA driver, for what OpenCL cannot do."""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import pyopencl as cl


class CudaError(RuntimeError):
    pass


@cache
def _driver() -> ctypes.CDLL:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError as error:
        raise CudaError(f"this needs NVIDIA's CUDA driver: {error}") from error
    if status := driver.cuInit(0):
        raise CudaError(f"cuInit failed with CUDA error {status}")
    return driver


def function(name: str) -> Any:
    """It returns a status, which the caller must check."""
    return getattr(_driver(), name)


def call(name: str, *arguments: Any) -> None:
    if status := function(name)(*arguments):
        raise CudaError(f"{name} failed with CUDA error {status}")


def new_handle(name: str, *arguments: Any) -> ctypes.c_void_p:
    """For the functions whose first argument receives what they make."""
    handle = ctypes.c_void_p()
    call(name, ctypes.byref(handle), *arguments)
    return handle


@cache
def _primary_context(device: cl.Device) -> ctypes.c_void_p:
    ordinal = ctypes.c_int()
    bus_id = f"{device.pci_domain_id_nv:04x}:{device.pci_bus_id_nv:02x}:{device.pci_slot_id_nv:02x}.0"
    call("cuDeviceGetByPCIBusId", ctypes.byref(ordinal), bus_id.encode())
    return new_handle("cuDevicePrimaryCtxRetain", ordinal)


@contextmanager
def context_on(device: cl.Device) -> Iterator[None]:
    """Makes CUDA's primary context on the same card the current one."""
    call("cuCtxPushCurrent_v2", _primary_context(device))
    try:
        yield
    finally:
        function("cuCtxPopCurrent_v2")(ctypes.byref(ctypes.c_void_p()))
