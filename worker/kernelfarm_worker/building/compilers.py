"""A pool of compiling processes. Threads would not do: drivers compile one program at a time in each process."""

import contextlib
import os
import queue
import threading
from concurrent.futures import Future
from functools import partial

from kernelfarm_runtime.backend import Binary
from kernelfarm_runtime.backends import Backends
from kernelfarm_runtime.cuda import nvrtc
from kernelfarm_runtime.errors import BuildError
from kernelfarm_runtime.listing import Listing
from kernelfarm_shared.architectures import KernelPath
from kernelfarm_shared.kernel import Kernel
from kernelfarm_shared.spaces import SizeKey
from kernelfarm_worker.benches.clblast.bench import compile_ahead
from kernelfarm_worker.benches.clblast.library import clblast_on
from kernelfarm_worker.confinement.policy import Confinement
from kernelfarm_worker.processes import COMPILER_VARIABLES, Child, ChildLost, Declined, usable_cores, yield_to_timing

DEADLINE_SECONDS = 120.0
# One core feeds the device. The worker itself needs little, and compilers give way to it.
_RESERVED_CORES = 1
# Each process holds up to two contexts, and each takes about half a gigabyte of a GPU's memory.
_DEVICE_BYTES_PER_PROCESS = 4 << 30
_MOST_PROCESSES = 32
# One for the proof of each path.
_FIRST_PROCESSES = len(KernelPath)
_HEAD_START_SECONDS = 0.4

_Request = tuple[Kernel, SizeKey, Future[Binary]]


class CompileTimeout(BuildError):
    pass


class Compiler:
    def __init__(self, listing: Listing, *, for_users: bool) -> None:
        yield_to_timing()
        self._backends = Backends(listing)
        # The contexts are made now, while no kernel waits for them. A user's kernel needs one of them at most.
        if not for_users:
            self._backends.opencl.finish()
            self._backends.preferred.finish()

    def compile(self, kernel: Kernel, size: SizeKey) -> Binary:
        """Raises Declined with the compiler's log."""
        if kernel.call:
            compile_ahead(clblast_on(self._backends), kernel.call, size)
            return Binary(b"", "")
        # PoCL compiles again for each group size. Told the sizes, it does so here and not at the first launch.
        sizes = dict.fromkeys((*launch.block, 1, 1)[:3] for launch in kernel.plan.launches)
        os.environ["POCL_BINARY_SPECIALIZE_WG"] = ",".join(f"{x}-{y}-{z}-goffs0-smallgrid" for x, y, z in sizes)
        capability = self._backends.listing.compute_capability
        try:
            if kernel.build and kernel.build.language == "cuda" and capability:
                # The back end would do the same, but only after it has made a context.
                return nvrtc.compile_for(kernel, kernel.build, capability)
            return self._backends.for_kernel(kernel).compile(kernel)
        except BuildError as error:
            raise Declined(str(error)) from None


def pool_size(listing: Listing) -> int:
    if listing.type == "cpu":
        return min(usable_cores(), _MOST_PROCESSES)
    by_memory = max(2, listing.memory_bytes // _DEVICE_BYTES_PER_PROCESS)
    return max(1, min(usable_cores() - _RESERVED_CORES, by_memory, _MOST_PROCESSES))


class CompilePool:
    """Compiles in the order of submission. A process starts when it is first needed, and then stays."""

    def __init__(
        self, listing: Listing, size: int, *, for_users: bool = False, confinement: Confinement | None = None
    ) -> None:
        self._new_child = partial(
            Child, partial(Compiler, listing, for_users=for_users), COMPILER_VARIABLES, confinement
        )
        self.listing = listing
        self.size = size
        self._for_users = for_users
        self._is_confined = confinement is not None
        self._lock = threading.Lock()
        self._unfinished = 0
        self._renew()

    @property
    def processes(self) -> int:
        """Counts those that the device sees. One for users' kernels opens it only for a kernel in OpenCL C."""
        running = sum(child.running for child in self._children)
        return min(running, self._opencl_kernels) if self._for_users else running

    def start_all(self) -> None:
        """A driver makes contexts one at a time, so the sandbox and the first few compilers get a head start."""
        with self._lock:
            self._grow_to(min(_FIRST_PROCESSES, self.size))
            self._grow_to(self.size, _HEAD_START_SECONDS)

    def submit(self, kernel: Kernel, size: SizeKey = ()) -> Future[Binary]:
        """The future raises BuildError if the kernel is at fault, and ChildLost if no compiler starts.

        Only a kernel that CLBlast makes needs the size, which decides the routine that it is built in.
        """
        future: Future[Binary] = Future()
        future.add_done_callback(self._count_finished)
        with self._lock:
            self._unfinished += 1
            self._opencl_kernels += not (kernel.build and kernel.build.language == "cuda")
            self._grow_to(min(self._unfinished, self.size))
            self._requests.put((kernel, size, future))
        return future

    def close(self) -> None:
        """Ends the processes, and waits only for confined ones to be gone. Later work starts new ones."""
        with self._lock:
            self._closing.set()
            threads = self._threads
            for child in self._children[: len(threads)]:
                child.kill()
                self._requests.put(None)
            self._renew()
        # Nothing of one user's job may be left when the next begins.
        for thread in threads if self._is_confined else ():
            thread.join()

    def _renew(self) -> None:
        self._requests: queue.SimpleQueue[_Request | None] = queue.SimpleQueue()
        self._children: list[Child[Compiler]] = [self._new_child() for _ in range(self.size)]
        self._closing = threading.Event()
        self._opencl_kernels = 0
        self._threads: list[threading.Thread] = []

    def _count_finished(self, _future: Future[Binary]) -> None:
        with self._lock:
            self._unfinished -= 1

    def _grow_to(self, count: int, delay_seconds: float = 0) -> None:
        for child in self._children[len(self._threads) : count]:
            arguments = child, self._requests, self._closing, delay_seconds
            self._threads.append(threading.Thread(target=_serve, args=arguments, name="compiler", daemon=True))
            self._threads[-1].start()


def _serve(
    child: Child[Compiler],
    requests: "queue.SimpleQueue[_Request | None]",
    closing: threading.Event,
    delay_seconds: float,
) -> None:
    # Work goes to the processes that are ready. A failure to start comes up again with the first request.
    if not closing.wait(delay_seconds):
        with contextlib.suppress(ChildLost, OSError):
            child.wait_until_ready()
    while request := requests.get():
        kernel, size, future = request
        if closing.is_set():
            future.cancel()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(_compile(child, kernel, size))
            except Exception as error:
                future.set_exception(error)
    child.stop()


def _compile(child: Child[Compiler], kernel: Kernel, size: SizeKey) -> Binary:
    child.wait_until_ready()
    try:
        return child.call(DEADLINE_SECONDS, Compiler.compile, kernel, size)
    except ChildLost as loss:
        raise (CompileTimeout if loss.timed_out else BuildError)(f"compiling: {loss}") from None
    except Declined as refusal:
        raise BuildError(str(refusal)) from None
