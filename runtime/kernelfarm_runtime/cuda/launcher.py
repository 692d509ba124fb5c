"""Executes a launch plan on a CUDA stream, with as little work for each call as it can."""

from collections.abc import Callable, Mapping
from ctypes import addressof, c_uint64, c_void_p, memmove
from functools import lru_cache
from typing import Any

import numpy as np

from kernelfarm_kinds.numpy_types import dtype_named
from kernelfarm_runtime.cuda import driver as cuda
from kernelfarm_runtime.cuda.handles import Module
from kernelfarm_runtime.cuda.tensor_maps import MAP_BYTES, REMEMBERED_MAPS, encoded
from kernelfarm_shared.kernel import LaunchPlan, evaluate


class CudaLauncher:
    """Implements `Launcher`. Its buffers are plain addresses."""

    def __init__(
        self,
        card: str | int,
        default_stream: Callable[[], Any],
        module: Module,
        plan: LaunchPlan,
        variables: Mapping[str, int],
    ) -> None:
        self._context, self._default_stream, self._module = cuda.primary_context(card), default_stream, module
        self._push, self._pop = cuda.function("cuCtxPushCurrent"), cuda.function("cuCtxPopCurrent")
        self._start = cuda.function("cuLaunchKernel")
        self._encoded = lru_cache(REMEMBERED_MAPS)(
            lambda at, address: encoded(plan.tensor_maps[at], variables, address)
        )

        # The driver copies each argument from its cell at the launch.
        self._types = {each.name: each.type for launch in plan.launches for each in launch.arguments}
        self._cells = cells = {name: (c_uint64 * (MAP_BYTES // 8))() for name in self._types}
        self._maps = [(at, each.buffer, cells[each.name]) for at, each in enumerate(plan.tensor_maps)]
        buffers = {name for name, kind in self._types.items() if kind == "buffer"}
        self._buffers = [(name, cells[name]) for name in buffers - {each.name for each in plan.tensor_maps}]
        self._scalar_names = cells.keys() - buffers - variables.keys()
        self._scalars: Mapping[str, complex] | None = None
        for name in cells.keys() & variables.keys():
            self._set(name, variables[name])

        self._argument_lists = [
            (c_void_p * len(launch.arguments))(*(addressof(cells[each.name]) for each in launch.arguments))
            for launch in plan.launches
        ]
        self._launches: list[tuple[Any, tuple[int, ...], int]] = []
        with cuda.context_on(card):
            for launch, arguments in zip(plan.launches, self._argument_lists, strict=True):
                if all(grid := launch.grid(variables)):
                    function = module.function(launch.function)
                    if shared_bytes := evaluate(launch.shared_bytes, variables):
                        _allow_shared_memory(function, shared_bytes)
                    shape = *(*grid, 1, 1)[:3], *(*launch.block, 1, 1)[:3], shared_bytes
                    self._launches.append((function, shape, addressof(arguments)))

    def launch(self, buffers: Mapping[str, int], scalars: Mapping[str, complex], stream: Any = None) -> tuple[()]:
        """It adds only kernels to the stream, and never waits for it. The default is the back end's own."""
        if scalars != self._scalars:
            self._scalars = None
            for name in self._scalar_names:
                self._set(name, scalars[name])
            self._scalars = dict(scalars)
        for name, cell in self._buffers:
            cell[0] = buffers[name]
        if stream is None:
            stream = self._default_stream()
        # The thread may have another card's context, or none.
        self._push(self._context)
        try:
            for position, name, cell in self._maps:
                # A plain int, because the cache must not keep the caller's memory alive.
                memmove(cell, self._encoded(position, int(buffers[name])), MAP_BYTES)
            for function, shape, arguments in self._launches:
                if status := self._start(function, *shape, stream, arguments, 0)[0]:
                    raise cuda.failure("cuLaunchKernel", status)
        finally:
            self._pop()
        return ()

    def _set(self, name: str, number: complex) -> None:
        content = scalar_bytes(number, self._types[name])
        memmove(self._cells[name], content, len(content))


def scalar_bytes(number: complex, type_name: str) -> bytes:
    """The driver copies as many bytes as the kernel declares, so a negative integer needs its sign in all of them."""
    scalar = np.array(number, dtype_named(type_name))
    return (scalar.astype(np.int64) if scalar.dtype.kind == "i" else scalar).tobytes()


def _allow_shared_memory(function: Any, shared_bytes: int) -> None:
    """Without this, a block may have only 48 KiB."""
    most = cuda.bindings().CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
    try:
        cuda.call("cuFuncSetAttribute", function, most, shared_bytes)
    except (cuda.CudaError, OverflowError) as error:
        raise cuda.CudaError(f"the card refuses {shared_bytes:,} bytes of dynamic shared memory ({error})") from None
