"""Gives CUDA's objects back to the driver when Python is done with them."""

import weakref
from collections.abc import Mapping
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


class Module(Owned):
    """Loaded code. `mangled` gives the names that C++ has changed, by their spelling in the source."""

    def __init__(self, card: str | int, handle: Any, mangled: Mapping[str, str]) -> None:
        super().__init__(card, handle, "cuModuleUnload")
        self._card, self._mangled = card, mangled

    def function(self, name: str) -> Any:
        """Needs the card's context."""
        return cuda.call("cuModuleGetFunction", self.handle, self._mangled.get(name, name).encode())

    def symbol(self, name: str) -> Memory:
        """Returns the memory of a `__constant__` or `__device__` variable."""
        with cuda.context_on(self._card):
            address, size = cuda.call("cuModuleGetGlobal", self.handle, self._mangled.get(name, name).encode())
        return Memory(int(address), size, self)


def _free(card: str | int, name: str, *arguments: Any) -> None:
    # After a kernel's fault every call fails, and the caller has already been told.
    with suppress(cuda.CudaError), cuda.context_on(card):
        cuda.call(name, *arguments)
