"""Scratch memory that every product leaves as zeros, for products on a caller's streams and in a caller's graphs."""

import ctypes
from functools import cache
from typing import Any

from kernelfarm_runtime.cuda import driver as cuda
from kernelfarm_runtime.cuda.backend import CudaBackend
from kernelfarm_runtime.cuda.handles import Memory

# From cuda.h.
_NO_DESTRUCTOR_SYNC = _MOVE_REFERENCE = 1
_SEMAPHORE_BYTES = 64


@cache
def _libc() -> ctypes.CDLL:
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    return libc


class _GraphLife:
    """Tells when a graph and all of its executable copies are gone.

    The driver says so on a thread of its own, perhaps while Python exits. So it posts a semaphore, and runs no Python.
    """

    def __init__(self, graph: Any) -> None:
        libc = _libc()
        self._semaphore = ctypes.c_void_p(libc.malloc(_SEMAPHORE_BYTES))
        libc.sem_init(self._semaphore, 0, 0)
        post = cuda.bindings().CUhostFn(ctypes.cast(libc.sem_post, ctypes.c_void_p).value)
        watcher = cuda.call("cuUserObjectCreate", self._semaphore.value, post, 1, _NO_DESTRUCTOR_SYNC)
        cuda.call("cuGraphRetainUserObject", graph, watcher, 1, _MOVE_REFERENCE)

    def has_ended(self) -> bool:
        """Once it has said True, it must not be asked again."""
        if ended := _libc().sem_trywait(self._semaphore) == 0:
            _libc().free(self._semaphore)
        return bool(ended)


class ZeroedScratch:
    """Streams and graphs may run at once, so each has its own memory. A graph's is freed after the graph."""

    def __init__(self, backend: CudaBackend) -> None:
        self._backend = backend
        # By stream, capture and name. Memory that was outgrown stays, because queued work may still use it.
        self._memory: dict[tuple[int, int | None, str], list[Memory]] = {}
        self._graphs: dict[int, _GraphLife] = {}

    def address(self, name: str, size: int, stream: int) -> int:
        capture, graph = self._capture_on(stream)
        held = self._memory.get((stream, capture, name), [])
        if not held or held[-1].size < size:
            self._free_what_graphs_left()
            if capture is not None and capture not in self._graphs:
                with cuda.context_on(self._backend.card):
                    self._graphs[capture] = _GraphLife(graph)
            memory = self._backend.allocate(max(size, 2 * held[-1].size) if held else size)
            self._backend.fill(memory, bytes(4))
            self._backend.finish()
            held = self._memory[stream, capture, name] = [*held, memory]
        return held[-1]

    def _capture_on(self, stream: int) -> tuple[int | None, Any]:
        """Returns the number and the graph of the capture that a stream is in."""
        # The default stream cannot be captured.
        if stream:
            status, capture, graph, *_ = cuda.call("cuStreamGetCaptureInfo", stream)
            if status:
                return int(capture), graph
        return None, None

    def _free_what_graphs_left(self) -> None:
        ended = {capture for capture, life in self._graphs.items() if life.has_ended()}
        self._graphs = {capture: life for capture, life in self._graphs.items() if capture not in ended}
        self._memory = {key: held for key, held in self._memory.items() if key[1] not in ended}
