"""Gives CUDA's objects back to the driver when Python is done with them."""

import weakref
from contextlib import suppress
from typing import Any

from kernelfarm_runtime.cuda import driver as cuda


class Memory(int):
    """The address of some device memory. It keeps its `owner` alive."""

    size: int
    owner: object

    def __new__(cls, address: int, size: int, owner: object) -> "Memory":
        memory = super().__new__(cls, address)
        memory.size, memory.owner = size, owner
        return memory


class Owned:
    """A handle, and the driver's function that frees it."""

    def __init__(self, card: str | int, handle: Any, free: str, *more_arguments: Any) -> None:
        self.handle = handle
        # At exit the driver frees everything itself, and may be gone already.
        weakref.finalize(self, _free, card, free, handle, *more_arguments).atexit = False


def _free(card: str | int, name: str, *arguments: Any) -> None:
    # After a kernel's fault every call fails, and the caller has already been told.
    with suppress(cuda.CudaError), cuda.context_on(card):
        cuda.call(name, *arguments)
