"""A launch plan with its arguments in place."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyopencl as cl

from kernelfarm_runtime.cuda.tensor_maps import tensor_map_buffer
from kernelfarm_shared.kernel import LaunchPlan, evaluate


@dataclass(frozen=True)
class _ReadyLaunch:
    function: cl.Kernel
    grid: tuple[int]
    group: tuple[int]


class BoundKernel:
    """Owns the plan's scratch memory and tensor maps, and keeps the caller's buffers alive."""

    def __init__(
        self,
        queue: cl.CommandQueue,
        program: cl.Program,
        plan: LaunchPlan,
        variables: Mapping[str, int],
        scalars: Mapping[str, complex],
        buffers: Mapping[str, cl.Buffer],
    ) -> None:
        self._queue = queue
        variables = plan.all_variables(variables, queue.device.max_compute_units)
        self._buffers = dict(buffers)
        for scratch in plan.scratch:
            size = max(evaluate(scratch.bytes, variables), 4)
            self._buffers[scratch.name] = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, size)
            if scratch.zeroed:
                cl.enqueue_fill_buffer(queue, self._buffers[scratch.name], np.zeros(1, np.uint32), 0, size)
        for tensor_map in plan.tensor_maps:
            matrix = self._buffers[tensor_map.buffer]
            self._buffers[tensor_map.name] = tensor_map_buffer(queue, tensor_map, variables, matrix)

        numbers = {**variables, **scalars}
        self._launches: list[_ReadyLaunch] = []
        for launch in plan.launches:
            function = cl.Kernel(program, launch.function)
            for position, argument in enumerate(launch.arguments):
                if argument.type == "buffer":
                    function.set_arg(position, self._buffers[argument.name])
                else:
                    function.set_arg(position, np.dtype(argument.type).type(numbers[argument.name]))
            if grid := evaluate(launch.groups, variables) * launch.threads:
                self._launches.append(_ReadyLaunch(function, (grid,), (launch.threads,)))

    def enqueue(self) -> list[cl.Event]:
        """One product. Its time runs from the start of the first event to the end of the last."""
        return [
            cl.enqueue_nd_range_kernel(self._queue, each.function, each.grid, each.group) for each in self._launches
        ]
