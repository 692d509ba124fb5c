"""Executes stored launch plans on one in-order queue, with as little work for each call as it can."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl

from kernelfarm_runtime.binary_cache import BinaryCache
from kernelfarm_runtime.cuda import driver as cuda
from kernelfarm_runtime.cuda.tensor_maps import encoded
from kernelfarm_runtime.errors import DeviceError
from kernelfarm_runtime.opencl import BuildError, build, load
from kernelfarm_runtime.opencl.addresses import device_address
from kernelfarm_shared.kernel import Kernel, LaunchPlan, TensorMap, evaluate

_MOST_MAPS = 1024


class Workshop:
    """What the launchers of a queue share: programs, and scratch memory, which one product uses at a time."""

    def __init__(self, queue: cl.CommandQueue, data_folder: Path, environment_id: str) -> None:
        self.queue = queue
        self.scratch: dict[str, cl.Buffer] = {}
        self._binaries = BinaryCache(data_folder, environment_id)
        self._programs: dict[str, cl.Program] = {}

    def binary(self, kernel: Kernel) -> bytes:
        if (binary := self._binaries.get(kernel.hash)) is None:
            with self._building(kernel):
                self._binaries.put(kernel.hash, binary := build(self.queue.context, self.queue.device, kernel))
        return binary.code

    def program(self, kernel: Kernel) -> cl.Program:
        if (key := kernel.hash) not in self._programs:
            with self._building(kernel):
                self._programs[key] = load(self.queue.context, self.queue.device, self.binary(kernel))
        return self._programs[key]

    @contextmanager
    def _building(self, kernel: Kernel) -> Iterator[None]:
        try:
            yield
        except BuildError as error:
            raise DeviceError(f"{self.queue.device.name} cannot build the kernel {kernel.hash}: {error}") from None

    def reserve(self, name: str, size: int, *, zeroed: bool) -> None:
        if name not in self.scratch or self.scratch[name].size < size:
            self.scratch[name] = buffer = cl.Buffer(self.queue.context, cl.mem_flags.READ_WRITE, size)
            if zeroed:
                cl.enqueue_fill_buffer(self.queue, buffer, np.zeros(1, np.uint32), 0, size)


class Launcher:
    """One kernel on one size. It keeps none of the caller's buffers."""

    def __init__(self, workshop: Workshop, kernel: Kernel, given: Mapping[str, int]) -> None:
        plan: LaunchPlan = kernel.plan
        self._queue, self._scratch, self._tensor_maps = workshop.queue, workshop.scratch, plan.tensor_maps
        self._variables = variables = plan.all_variables(given, workshop.queue.device.max_compute_units)
        self._maps: dict[tuple[str, int], cl.Buffer] = {}
        self._factors: tuple[complex, complex] | None = None
        self._factor_places: list[tuple[cl.Kernel, int, bool, Any]] = []
        self._launches: list[tuple[cl.Kernel, list[tuple[int, str]], tuple[int], tuple[int]]] = []
        for scratch in plan.scratch:
            workshop.reserve(scratch.name, max(evaluate(scratch.bytes, variables), 4), zeroed=scratch.zeroed)
        program = workshop.program(kernel)
        for launch in plan.launches:
            if not (grid := evaluate(launch.groups, variables) * launch.threads):
                continue
            function, buffers = cl.Kernel(program, launch.function), []
            for position, argument in enumerate(launch.arguments):
                if argument.type == "buffer":
                    buffers.append((position, argument.name))
                elif argument.name in ("alpha", "beta"):
                    number = np.dtype(argument.type).type
                    self._factor_places.append((function, position, argument.name == "beta", number))
                else:
                    function.set_arg(position, np.dtype(argument.type).type(variables[argument.name]))
            self._launches.append((function, buffers, (grid,), (launch.threads,)))

    def enqueue(self, buffers: dict[str, Any], alpha: complex, beta: complex, after: Sequence[cl.Event]) -> cl.Event:
        """Returns the event of the last launch."""
        if (factors := (alpha, beta)) != self._factors:
            self._factors = None
            for function, position, which, number in self._factor_places:
                function.set_arg(position, number(factors[which]))
            self._factors = factors
        buffers.update(self._scratch)
        for tensor_map in self._tensor_maps:
            buffers[tensor_map.name] = self._map(tensor_map, buffers[tensor_map.buffer])
        for function, places, grid, group in self._launches:
            for position, name in places:
                function.set_arg(position, buffers[name])
            event = cl.enqueue_nd_range_kernel(self._queue, function, grid, group, None, after)
            after = ()
        return event

    def _map(self, tensor_map: TensorMap, matrix: Any) -> cl.Buffer:
        # Asking for an address waits for the device. Kept on the buffer, the answer lives exactly as long as it holds.
        if (address := getattr(matrix, "_kernelfarm_address", None)) is None:
            address = matrix._kernelfarm_address = device_address(self._queue, matrix)
        if (found := self._maps.get((tensor_map.name, address))) is None:
            with cuda.context_on(self._queue.device):
                content = encoded(tensor_map, self._variables, address)
            if len(self._maps) >= _MOST_MAPS:
                del self._maps[next(iter(self._maps))]
            flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
            found = self._maps[tensor_map.name, address] = cl.Buffer(self._queue.context, flags, hostbuf=content)
        return found
