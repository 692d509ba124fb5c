"""Times work in the current CUDA context by its events, which agree with OpenCL's within 0.2 µs."""

from collections.abc import Callable
from ctypes import addressof, byref, c_float, c_uint64, c_void_p
from functools import cache

from kernelfarm_runtime.cuda import driver as cuda
from kernelfarm_worker.timing.stopwatch import GPU_FLUSH_BYTES

# The card waits while the host queues the runs. Else a short run's time would hold the host's delay.
_PAUSE_NS_PER_RUN = 60_000
_FLUSH_THREADS = 256
# `flush` reads as the stopwatch's does.
HELPERS = b"""
.version 7.0
.target sm_52
.address_size 64
.visible .entry pause(.param .u64 duration) {
  .reg .u64 end, now;
  .reg .pred waiting;
  ld.param.u64 end, [duration];
  mov.u64 now, %globaltimer;
  add.u64 end, end, now;
AGAIN:
  mov.u64 now, %globaltimer;
  setp.lt.u64 waiting, now, end;
  @waiting bra AGAIN;
  ret;
}
.visible .entry flush(.param .u64 zeros) {
  .reg .u32 group, threads, id, x, y, z, w;
  .reg .u64 at;
  ld.param.u64 at, [zeros];
  mov.u32 group, %ctaid.x;
  mov.u32 threads, %ntid.x;
  mov.u32 id, %tid.x;
  mad.lo.u32 id, group, threads, id;
  mad.wide.u32 at, id, 16, at;
  ld.volatile.global.v4.u32 {x, y, z, w}, [at];
  ret;
}
"""


def timed_runs(run: Callable[[], None], count: int, flushed: c_void_p | None, expected_ns: int = 0) -> list[int]:
    """One more run goes first, and pays for the change of context. Long runs need no pause, and it would cool them."""
    spans = [[cuda.new_handle("cuEventCreate", 0) for _ in range(2)] for _ in range(count + 1)]
    try:
        helpers = _helpers(cuda.new_handle("cuCtxGetCurrent").value)
        pause, flush = (cuda.new_handle("cuModuleGetFunction", helpers, name) for name in (b"pause", b"flush"))
        _launch(pause, 1, 1, c_uint64(max(_PAUSE_NS_PER_RUN - expected_ns, 0) * len(spans)))
        for start, end in spans:
            if flushed:
                _launch(flush, GPU_FLUSH_BYTES // 16 // _FLUSH_THREADS, _FLUSH_THREADS, flushed)
            cuda.call("cuEventRecord", start, None)
            run()
            cuda.call("cuEventRecord", end, None)
        cuda.call("cuStreamSynchronize", None)
        return [_nanoseconds(*span) for span in spans[1:]]
    finally:
        for event in (each for span in spans for each in span):
            cuda.function("cuEventDestroy_v2")(event)


def _launch(function: c_void_p, groups: int, threads: int, argument: c_uint64 | c_void_p) -> None:
    arguments = (c_void_p * 1)(addressof(argument))
    cuda.call("cuLaunchKernel", function, groups, 1, 1, threads, 1, 1, 0, None, arguments, None)


def _nanoseconds(start: c_void_p, end: c_void_p) -> int:
    cuda.call("cuEventElapsedTime", byref(milliseconds := c_float()), start, end)
    return round(milliseconds.value * 1e6)


@cache
def _helpers(context: int | None) -> c_void_p:
    return cuda.new_handle("cuModuleLoadData", HELPERS)
