"""Stands in for the part of `torch.cuda` that races use. Times are those that the test gave the driver."""

import contextlib
import statistics
from types import SimpleNamespace


def torch_cuda(driver):
    clock = SimpleNamespace(ns=0)

    class CUDAGraph:
        def capture_begin(self, pool, capture_error_mode):
            assert driver.capture is None
            driver.begin_capture()

        def capture_end(self):
            launches = driver.end_capture().launches
            times = [driver.kernel_ns(threads, int.from_bytes(given["N"], "little")) for *_, threads, given in launches]
            self.ns = statistics.mean(times or [driver.pytorch_ns])

        def pool(self):
            return 0, 1

        def replay(self):
            clock.ns += self.ns

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            self.ns = clock.ns

        def elapsed_time(self, end):
            return (end.ns - self.ns) / 1e6

    def synchronize(device):
        assert driver.capture is None

    return SimpleNamespace(
        CUDAGraph=CUDAGraph,
        Event=Event,
        Stream=lambda device: None,
        device=contextlib.nullcontext,
        stream=contextlib.nullcontext,
        synchronize=synchronize,
        empty_cache=lambda: None,
        is_current_stream_capturing=lambda: driver.capture is not None,
    )
