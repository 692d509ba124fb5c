"""The back ends that reach one device."""

from functools import cached_property

import pyopencl as cl

from kernelfarm_runtime.backend import Backend
from kernelfarm_runtime.cuda import nvrtc
from kernelfarm_runtime.cuda.backend import CudaBackend
from kernelfarm_runtime.errors import DeviceError
from kernelfarm_runtime.listing import Listing
from kernelfarm_runtime.opencl.backend import OpenClBackend
from kernelfarm_runtime.opencl.devices import open_queue
from kernelfarm_shared.architectures import Architecture, UserKernelSupport
from kernelfarm_shared.kernel import Kernel

# What a back end raises when its driver refuses something.
DEVICE_ERRORS = cl.Error, DeviceError


class Backends:
    """Opens each back end when it is first used. OpenCL works on the caller's `queue`, if there is one."""

    def __init__(self, listing: Listing, queue: cl.CommandQueue | None = None) -> None:
        self.listing = listing
        self._queue = queue

    @cached_property
    def opencl(self) -> OpenClBackend:
        return OpenClBackend(self.listing, self._queue or open_queue(self.listing, profiling=True))

    @cached_property
    def preferred(self) -> Backend:
        """The one through which the farm validates and times generated kernels."""
        return self.cuda() if self.listing.compute_capability else self.opencl

    def for_kernel(self, kernel: Kernel) -> Backend:
        """A user's OpenCL C runs through OpenCL on every device, as it does in the user's application."""
        return self.opencl if kernel.build and kernel.build.language == "opencl" else self.preferred

    def user_kernel_architecture(self) -> Architecture:
        """Returns the device as users' own kernels see it: with the runtime's limits, and NVRTC if the host has it."""
        listing = self.listing
        support = UserKernelSupport(nvrtc=nvrtc.version() if listing.compute_capability else None)
        own = {"max_threads": listing.max_threads, "local_memory_bytes": listing.local_memory_bytes, "paths": ()}
        return listing.claimed_architecture().model_copy(update=own | {"user_kernels": support})

    def cuda(self, ordinal: int | None = None) -> CudaBackend:
        """Opens a new one on this card, or on the card of the same model that CUDA gives this number."""
        return CudaBackend(self.listing, self._ptx, ordinal)

    def _ptx(self, kernel: Kernel) -> bytes:
        return self.opencl.ptx(kernel)
