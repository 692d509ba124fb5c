"""Times runs by the device's own events, and leaves out the samples that cannot be trusted."""

import statistics
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyopencl as cl

from kernelfarm_runtime.opencl.programs import from_source
from kernelfarm_worker.benches.bench import Run
from kernelfarm_worker.processes import announce
from kernelfarm_worker.timing.sensors import Sensors

# Twice what the fastest matrix unit of today does per nanosecond.
_MOST_OPERATIONS_PER_NS_AND_UNIT = 1 << 16
# The host's clock and the device's are not the same clock.
_HOST_CLOCK_SLACK = 1.1
_LOWEST_CLOCK_SHARE = 0.75
# NVIDIA reports its L1 as the cache, so a GPU's size cannot be asked for.
GPU_FLUSH_BYTES = 256 << 20
# It reads zeros. Writing would leave dirty lines, and favour the kernels that evict fewer of them.
_FLUSH = """
kernel void flush(global uint4 *zeros) {
  const uint4 read = zeros[get_global_id(0)];
  if (read.x | read.y | read.z | read.w) zeros[get_global_id(0)] = 0;
}
"""


class NoUsableTime(Exception):
    """The device's timer gave only impossible figures."""


@dataclass(frozen=True)
class Lap:
    """Some runs, one after another. An impossible time is None."""

    times_ns: Sequence[int | None]
    throttled: bool
    # What each run costs besides, under cold caches. On a CPU it can be a thousand times the run.
    flush_ns: int = 0


class CacheFlusher:
    def __init__(self, queue: cl.CommandQueue) -> None:
        self._queue = queue

    def flush(self) -> cl.Event:
        kernel, zeros = self._reader
        return cl.enqueue_nd_range_kernel(self._queue, kernel, (zeros.size // 16,), None)

    @cached_property
    def _reader(self) -> tuple[cl.Kernel, cl.Buffer]:
        context, device = self._queue.context, self._queue.device
        wanted = max(2 * device.global_mem_cache_size, 1 << 20)
        if not device.type & cl.device_type.CPU:
            wanted = max(wanted, GPU_FLUSH_BYTES)
        zeros = cl.Buffer(context, cl.mem_flags.READ_WRITE, min(wanted, device.max_mem_alloc_size) >> 20 << 20)
        cl.enqueue_fill_buffer(self._queue, zeros, np.zeros(4, np.uint32), 0, zeros.size)
        kernel = cl.Kernel(from_source(context, device, _FLUSH), "flush")
        kernel.set_arg(0, zeros)
        return kernel, zeros


class Stopwatch:
    """Runs are known by number.

    Pipelined, a lap is queued whole, which keeps a GPU under steady load; but a fault then has no one to blame.
    """

    def __init__(
        self,
        queue: cl.CommandQueue,
        runs: Mapping[int, Run],
        *,
        operations: int,
        deadline_seconds: float,
        sensors: Sensors,
        flusher: CacheFlusher | None,
        pipelined: bool,
    ) -> None:
        self._queue = queue
        self._runs = runs
        self._deadline_seconds = deadline_seconds
        self._sensors = sensors
        self._flusher = flusher
        self._pipelined = pipelined
        self.operations_per_unit = operations // queue.device.max_compute_units
        self.shortest_ns = max(1, self.operations_per_unit // _MOST_OPERATIONS_PER_NS_AND_UNIT)
        self._clocks: list[int] = []
        self._last_flush: cl.Event | None = None

    @property
    def clock_mhz(self) -> int | None:
        return statistics.median_low(self._clocks) if self._clocks else None

    def forget_clocks(self) -> None:
        self._clocks.clear()

    def lap(self, order: Sequence[int]) -> Lap:
        started = time.perf_counter_ns()
        if self._pipelined:
            announce(None, self._deadline_seconds)
        launched = [self._launch(number) for number in order]
        self._queue.flush()
        # Asked now, while the device still works.
        throttled = self._is_throttled()
        for events in launched:
            if len(launched) > 1 and self._pipelined and time.perf_counter_ns() - started > 1e9:
                announce(None, self._deadline_seconds)
            events[-1].wait()
        longest_ns = _HOST_CLOCK_SLACK * (time.perf_counter_ns() - started)
        times = (events[-1].profile.end - events[0].profile.start for events in launched)
        flush_ns = max(self._last_flush.profile.end - self._last_flush.profile.start, 0) if self._last_flush else 0
        return Lap([each if self.shortest_ns <= each <= longest_ns else None for each in times], throttled, flush_ns)

    def _launch(self, number: int) -> list[cl.Event]:
        if not self._pipelined:
            announce(number, self._deadline_seconds)
        if self._flusher:
            self._last_flush = self._flusher.flush()
        events = self._runs[number]()
        if not self._pipelined:
            events[-1].wait()
        return events

    def _is_throttled(self) -> bool:
        clock = self._sensors.clock_mhz()
        if not clock:
            return False
        self._clocks.append(clock)
        return self._sensors.throttled() or clock < _LOWEST_CLOCK_SHARE * statistics.median(self._clocks)
