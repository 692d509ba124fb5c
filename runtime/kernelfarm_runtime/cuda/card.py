"""One card, through CUDA's driver: its modules, and memory that stays for graphs to use."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelfarm_runtime.cuda import driver as cuda
from kernelfarm_runtime.errors import DeviceError

# Kernels may count on this of a buffer's address, as they can in OpenCL.
ALIGNMENT = 256
_CHUNK_BYTES = 1 << 20
# From cuda.h.
_NON_BLOCKING, _RELAXED_CAPTURE = 1, 2
# OpenCL's launches set these: the first group, the first work-item, and the count of groups. CUDA's do not.
_IN_CUDA = {b"%envreg0": b"0", b"%envreg3": b"0", b"%envreg6": b"%nctaid.x"}


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def ptx_for_cuda(ptx: bytes) -> bytes:
    """From what NVIDIA's OpenCL compiler gives as a binary."""

    def replaced(register: re.Match[bytes]) -> bytes:
        if register[0] not in _IN_CUDA:
            raise DeviceError(f"its PTX reads {register[0].decode()}, which a CUDA launch does not set")
        return _IN_CUDA[register[0]]

    # CUDA allows a static array of over 48 KB only to sm_90a.
    return re.sub(rb"\.target sm_90\b", b".target sm_90a", re.sub(rb"%envreg\d+", replaced, ptx), count=1)


class Card:
    def __init__(self, ordinal: int) -> None:
        cuda.call("cuDeviceGet", byref(device := c_int()), ordinal)
        # PyTorch works in the same one.
        self.context = cuda.new_handle("cuDevicePrimaryCtxRetain", device)
        self._free_from = self._free_to = 0
        self._zeros: dict[tuple[str, int, int], tuple[int, int]] = {}
        with self.aside():
            self.own_stream = cuda.new_handle("cuStreamCreate", _NON_BLOCKING)

    @contextmanager
    def aside(self) -> Iterator[None]:
        """For setting up. What goes to `own_stream` in here runs at once, even while the caller captures a graph."""
        mode = c_int(_RELAXED_CAPTURE)
        cuda.call("cuCtxPushCurrent_v2", self.context)
        cuda.call("cuThreadExchangeStreamCaptureMode", byref(mode))
        try:
            yield
        except cuda.CudaError as error:
            raise DeviceError(str(error)) from None
        finally:
            cuda.function("cuThreadExchangeStreamCaptureMode")(byref(mode))
            cuda.function("cuCtxPopCurrent_v2")(byref(c_void_p()))

    def module(self, opencl_binary: bytes) -> c_void_p:
        with self.aside():
            return cuda.new_handle("cuModuleLoadData", ptx_for_cuda(opencl_binary))

    def keep(self, content: NDArray[Any]) -> int:
        """Where it now lies. A graph may hold that address, so it is never freed or used again."""
        with self.aside():
            if (size := aligned(content.nbytes)) > self._free_to - self._free_from:
                room = max(size, _CHUNK_BYTES)
                self._free_from = cuda.new_handle("cuMemAlloc_v2", c_size_t(room)).value or 0
                self._free_to = self._free_from + room
            address, self._free_from = self._free_from, self._free_from + size
            self.write(address, content)
        return address

    def zeros(self, name: str, size: int, stream: int) -> int:
        """Memory that each product leaves as zeros. Streams and graphs may run at once, so each has its own."""
        status, capture = c_int(), c_uint64()
        cuda.call("cuStreamGetCaptureInfo_v2", c_void_p(stream), byref(status), byref(capture), None, None, None)
        owner = name, stream, capture.value if status.value else -1
        address, held = self._zeros.get(owner, (0, 0))
        if held < size:
            held = max(size, 2 * held)
            self._zeros[owner] = (address := self.keep(np.zeros(held, np.uint8))), held
        return address

    def write(self, address: int, content: NDArray[Any]) -> None:
        host, size = c_void_p(content.ctypes.data), c_size_t(content.nbytes)
        cuda.call("cuMemcpyHtoDAsync_v2", c_void_p(address), host, size, self.own_stream)
        cuda.call("cuStreamSynchronize", self.own_stream)

    def read(self, address: int, into: NDArray[Any]) -> None:
        host, size = c_void_p(into.ctypes.data), c_size_t(into.nbytes)
        cuda.call("cuMemcpyDtoHAsync_v2", host, c_void_p(address), size, self.own_stream)
        cuda.call("cuStreamSynchronize", self.own_stream)

    @contextmanager
    def borrowed(self, size: int) -> Iterator[int]:
        """For `own_stream`. A plain cuMemFree would wait for all streams, which ends a capture."""
        address = cuda.new_handle("cuMemAllocAsync", c_size_t(max(size, ALIGNMENT)), self.own_stream)
        try:
            yield address.value or 0
        finally:
            cuda.function("cuMemFreeAsync")(address, self.own_stream)
