"""A pool of compiling processes. Threads would not do: drivers compile one program at a time in each process."""

import contextlib
import os
import queue
import threading
from concurrent.futures import Future
from functools import cached_property, partial

import pyopencl as cl

from kernelfarm_runtime.opencl import Binary, BuildError, build
from kernelfarm_runtime.opencl.listing import Listing, child_variables
from kernelfarm_shared.architectures import KernelPath
from kernelfarm_shared.kernel import Kernel
from kernelfarm_worker.benches.clblast.bench import compile_ahead
from kernelfarm_worker.benches.clblast.library import Library
from kernelfarm_worker.processes import Child, ChildLost, usable_cores, yield_to_timing

DEADLINE_SECONDS = 120.0
# One core feeds the device, and one runs the worker itself.
_RESERVED_CORES = 2
# Each process holds a context, which takes about half a gigabyte of a GPU's memory.
_DEVICE_BYTES_PER_PROCESS = 4 << 30
_MOST_PROCESSES = 32
# One for the proof of each path.
_FIRST_PROCESSES = len(KernelPath)
_HEAD_START_SECONDS = 0.4


class CompileTimeout(BuildError):
    pass


class Compiler:
    def __init__(self, listing: Listing) -> None:
        yield_to_timing()
        self._context, self._device = listing.open()

    @cached_property
    def _library(self) -> Library:
        return Library(cl.CommandQueue(self._context, self._device))

    def compile(self, kernel: Kernel) -> Binary | BuildError:
        if kernel.call:
            compile_ahead(self._library, kernel.call)
            return Binary(b"", "")
        # PoCL compiles again for each group size. Told the sizes, it does so here and not at the first launch.
        sizes = dict.fromkeys(f"{launch.threads}-1-1-goffs0-smallgrid" for launch in kernel.plan.launches)
        os.environ["POCL_BINARY_SPECIALIZE_WG"] = ",".join(sizes)
        try:
            return build(self._context, self._device, kernel)
        except BuildError as error:
            return BuildError(str(error))


def pool_size(listing: Listing) -> int:
    if listing.type == "cpu":
        return min(usable_cores(), _MOST_PROCESSES)
    by_memory = max(2, listing.memory_bytes // _DEVICE_BYTES_PER_PROCESS)
    return max(1, min(usable_cores() - _RESERVED_CORES, by_memory, _MOST_PROCESSES))


class CompilePool:
    """Compiles in the order of submission. A process starts when it is first needed, and then stays."""

    def __init__(self, listing: Listing, size: int) -> None:
        self.listing = listing
        self.size = size
        self._requests: queue.SimpleQueue[tuple[Kernel, Future[Binary]] | None] = queue.SimpleQueue()
        self._children = [Child(partial(Compiler, listing), child_variables()) for _ in range(size)]
        self._threads: list[threading.Thread] = []
        self._unfinished = 0
        self._closing = threading.Event()
        self._lock = threading.Lock()

    @property
    def processes(self) -> int:
        return sum(child.running for child in self._children)

    def start_all(self) -> None:
        """A driver makes contexts one at a time, so the sandbox and the first few compilers get a head start."""
        with self._lock:
            self._grow_to(min(_FIRST_PROCESSES, self.size))
            self._grow_to(self.size, _HEAD_START_SECONDS)

    def submit(self, kernel: Kernel) -> Future[Binary]:
        """The future raises BuildError if the kernel is at fault, and ChildLost if no compiler starts."""
        future: Future[Binary] = Future()
        with self._lock:
            self._unfinished += 1
            self._grow_to(min(self._unfinished, self.size))
        future.add_done_callback(self._count_finished)
        self._requests.put((kernel, future))
        return future

    def close(self) -> None:
        """Ends the processes. Later work starts new ones."""
        self._closing.set()
        for _ in self._threads:
            self._requests.put(None)
        # Again and again, as a thread may be starting its process just now.
        while alive := [thread for thread in self._threads if thread.is_alive()]:
            for child in self._children:
                child.kill()
            alive[0].join(0.05)
        self._threads = []
        self._closing.clear()

    def _count_finished(self, _future: Future[Binary]) -> None:
        with self._lock:
            self._unfinished -= 1

    def _grow_to(self, count: int, delay_seconds: float = 0) -> None:
        for child in self._children[len(self._threads) : count]:
            self._threads.append(threading.Thread(target=self._serve, args=[child, delay_seconds], daemon=True))
            self._threads[-1].start()

    def _serve(self, child: Child[Compiler], delay_seconds: float) -> None:
        # Work goes to the processes that are ready. A failure to start comes up again with the first request.
        if not self._closing.wait(delay_seconds):
            with contextlib.suppress(ChildLost, OSError):
                child.wait_until_ready()
        while request := self._requests.get():
            kernel, future = request
            if self._closing.is_set():
                future.cancel()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(_compile(child, kernel))
                except Exception as error:
                    future.set_exception(error)
        child.stop()


def _compile(child: Child[Compiler], kernel: Kernel) -> Binary:
    child.wait_until_ready()
    try:
        result = child.call(DEADLINE_SECONDS, Compiler.compile, kernel)
    except ChildLost as loss:
        raise (CompileTimeout if loss.timed_out else BuildError)(f"compiling: {loss}") from None
    if isinstance(result, BuildError):
        raise result
    return result
