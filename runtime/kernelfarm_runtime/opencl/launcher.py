"""Executes a launch plan on an OpenCL queue, with as little work for each call as it can."""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from operator import mul
from typing import Any

import numpy as np
import pyopencl as cl

from kernelfarm_kinds.numpy_types import dtype_named
from kernelfarm_runtime.cuda import driver as cuda
from kernelfarm_runtime.cuda.tensor_maps import REMEMBERED_MAPS, encoded
from kernelfarm_shared.kernel import LaunchPlan


class OpenClLauncher:
    """Implements `Launcher`."""

    def __init__(
        self,
        queue: cl.CommandQueue,
        card: str | int,
        address_of: Callable[[cl.Buffer], int],
        program: cl.Program,
        plan: LaunchPlan,
        variables: Mapping[str, int],
    ) -> None:
        @lru_cache(REMEMBERED_MAPS)
        def map_buffer(position: int, address: int) -> cl.Buffer:
            with cuda.context_on(card):
                content = encoded(plan.tensor_maps[position], variables, address)
            return cl.Buffer(queue.context, cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR, hostbuf=content)

        self._queue, self._address_of = queue, address_of
        self._tensor_maps, self._map_buffer = plan.tensor_maps, map_buffer
        self._scalars: Mapping[str, complex] | None = None
        self._scalar_places: list[tuple[cl.Kernel, int, str, Any]] = []
        self._launches: list[tuple[cl.Kernel, list[tuple[int, str]], tuple[int, ...], tuple[int, ...]]] = []
        for launch in plan.launches:
            grid = tuple(map(mul, launch.grid(variables), launch.block))
            if not all(grid):
                continue
            function, buffer_places = cl.Kernel(program, launch.function), []
            for position, argument in enumerate(launch.arguments):
                if argument.type == "buffer":
                    buffer_places.append((position, argument.name))
                elif argument.type == "local":
                    # PyOpenCL's stubs leave LocalMemory out of the types of an argument.
                    function.set_arg(position, cl.LocalMemory(variables[argument.name]))  # type: ignore[arg-type]
                elif argument.name in variables:
                    function.set_arg(position, np.dtype(argument.type).type(variables[argument.name]))
                else:
                    self._scalar_places.append((function, position, argument.name, dtype_named(argument.type).type))
            self._launches.append((function, buffer_places, grid, launch.block))

    def launch(
        self, buffers: Mapping[str, cl.Buffer], scalars: Mapping[str, complex], after: Sequence[cl.Event] = ()
    ) -> list[cl.Event]:
        """The first launch waits for the events in `after`."""
        if scalars != self._scalars:
            self._scalars = None
            for function, position, name, number in self._scalar_places:
                function.set_arg(position, number(scalars[name]))
            self._scalars = dict(scalars)
        if self._tensor_maps:
            buffers = dict(buffers)
            for position, each in enumerate(self._tensor_maps):
                buffers[each.name] = self._map_buffer(position, self._address_of(buffers[each.buffer]))
        events = []
        for function, buffer_places, grid, group in self._launches:
            for position, name in buffer_places:
                function.set_arg(position, buffers[name])
            events.append(cl.enqueue_nd_range_kernel(self._queue, function, grid, group, None, after))
            after = ()
        return events
