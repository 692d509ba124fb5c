"""Empties a device's caches before a cold train."""

from kernelfarm_runtime.backend import Backend
from kernelfarm_runtime.listing import Listing
from kernelfarm_shared.kernel import Argument, Launch, LaunchPlan

# NVIDIA reports its L1 as the cache, so a GPU's size cannot be asked for.
_GPU_BYTES = 256 << 20
_THREADS, _BYTES_PER_THREAD = 256, 16
# It reads zeros. Writing would leave dirty lines, and favour the kernels that evict fewer of them.
_SOURCE = """
kernel void evict(global uint4 *zeros) {
  const uint4 read = zeros[get_global_id(0)];
  if (read.x | read.y | read.z | read.w) zeros[get_global_id(0)] = 0;
}
"""


def evicting_bytes(listing: Listing) -> int:
    """Returns how much memory must pass through the device's caches to leave nothing else in them."""
    wanted = max(2 * listing.cache_bytes, 1 << 20 if listing.type == "cpu" else _GPU_BYTES)
    return min(wanted, listing.largest_buffer_bytes) >> 20 << 20


class CacheEvictor:
    def __init__(self, backend: Backend) -> None:
        size, threads = evicting_bytes(backend.listing), min(_THREADS, backend.listing.max_threads)
        self._buffers = {"zeros": backend.allocate(size)}
        backend.fill(self._buffers["zeros"], bytes(8))
        arguments = (Argument(name="zeros", type="buffer"),)
        launch = Launch(
            function="evict", groups=size // _BYTES_PER_THREAD // threads, threads=threads, arguments=arguments
        )
        self._launcher = backend.bind(backend.build(_SOURCE), LaunchPlan(launches=(launch,)), {})
        # A CPU's runtime finishes compiling at the first launch.
        self.evict()

    def evict(self) -> None:
        self._launcher.launch(self._buffers, {})
