"""Executes stored launch plans on CUDA streams, and checks a kernel there."""

from collections.abc import Mapping
from contextlib import ExitStack
from ctypes import addressof, byref, c_uint64, c_void_p, memmove
from typing import Any

import numpy as np

from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.releases.known_answers import known_answer, size_to_check
from kernelfarm_kinds.releases.selection import Choice
from kernelfarm_runtime.cuda import driver as cuda
from kernelfarm_runtime.cuda.card import Card, aligned
from kernelfarm_runtime.cuda.tensor_maps import encoded
from kernelfarm_runtime.errors import DeviceError
from kernelfarm_shared.kernel import LaunchPlan, TensorMap, evaluate


class CudaLauncher:
    """One kernel on one size, for one thread at a time."""

    def __init__(self, card: Card, module: c_void_p, plan: LaunchPlan, variables: Mapping[str, int]) -> None:
        self._card, self._variables, self._tensor_maps = card, variables, plan.tensor_maps
        self._maps: dict[tuple[str, int], int] = {}
        self._factors: tuple[complex, complex] | None = None
        self._push, self._pop = cuda.function("cuCtxPushCurrent_v2"), cuda.function("cuCtxPopCurrent_v2")
        self._start, self._popped = cuda.function("cuLaunchKernel"), byref(c_void_p())
        # The caller lends this much for each product.
        self.scratch_bytes = 0
        self._lent: list[tuple[str, int]] = []
        self._zeroed: list[tuple[str, int]] = []
        for scratch in plan.scratch:
            size = max(evaluate(scratch.bytes, variables), 4)
            if scratch.zeroed:
                self._zeroed.append((scratch.name, size))
            else:
                self._lent.append((scratch.name, self.scratch_bytes))
                self.scratch_bytes += aligned(size)

        # The driver copies arguments from these cells, which hold any type up to a complex double.
        self._types = {each.name: each.type for launch in plan.launches for each in launch.arguments}
        self._cells = {name: (c_uint64 * 2)() for name in self._types}
        self._buffers = [(name, self._cells[name]) for name, kind in self._types.items() if kind == "buffer"]
        for name in self._cells.keys() & variables.keys():
            self._set(name, variables[name])
        self._launches: list[tuple[tuple[Any, ...], Any]] = []
        with card.aside():
            for launch in plan.launches:
                if groups := evaluate(launch.groups, variables):
                    function = cuda.new_handle("cuModuleGetFunction", module, launch.function.encode())
                    cells = [addressof(self._cells[each.name]) for each in launch.arguments]
                    shape = function, groups, 1, 1, launch.threads, 1, 1, 0
                    self._launches.append((shape, (c_void_p * len(cells))(*cells)))

    def launch(self, stream: int, addresses: dict[str, int], scratch: int, alpha: complex, beta: complex) -> None:
        """It adds only kernels to the stream, and never waits for it."""
        if (alpha, beta) != self._factors:
            self._factors = None
            self._set("alpha", alpha)
            self._set("beta", beta)
            self._factors = alpha, beta
        # The thread may have another card's context, or none.
        self._push(self._card.context)
        try:
            for name, offset in self._lent:
                addresses[name] = scratch + offset
            for name, size in self._zeroed:
                addresses[name] = self._card.zeros(name, size, stream)
            for each in self._tensor_maps:
                matrix = addresses[each.buffer]
                addresses[each.name] = self._maps.get((each.name, matrix)) or self._new_map(each, matrix)
            for name, cell in self._buffers:
                cell[0] = addresses[name]
            for shape, arguments in self._launches:
                if status := self._start(*shape, c_void_p(stream), arguments, None):
                    raise DeviceError(f"cuLaunchKernel failed with CUDA error {status}")
        finally:
            self._pop(self._popped)

    def _set(self, name: str, number: complex) -> None:
        content = np.array(number, self._types[name]).tobytes()
        memmove(self._cells[name], content, len(content))

    def _new_map(self, tensor_map: TensorMap, matrix: int) -> int:
        with self._card.aside():
            address = self._card.keep(encoded(tensor_map, self._variables, matrix))
        self._maps[tensor_map.name, matrix] = address
        return address


def check(card: Card, module: c_void_p, choice: Choice, called: Size, compute_units: int) -> None:
    """The farm validated the kernel under OpenCL. Here it has other PTX, and another launcher."""
    problem_type, solution, plan = choice.table.problem_type, choice.stored.parameters, choice.stored.kernel.plan
    size = size_to_check(problem_type, solution, called)
    launcher = CudaLauncher(card, module, plan, plan.all_variables(size.variables, compute_units))
    alpha = solution.alpha_value or 1
    # With a beta of 0, results may take another way out.
    for beta in {solution.beta_value} - {0} or {0, int(problem_type.use_beta)}:
        _, buffers = known_answer(problem_type, choice.table.environment.architecture, size, alpha, beta)
        expected = buffers["d"]
        result = buffers["d"] = buffers["c"].copy() if size.c == size.d else np.zeros_like(expected)
        with card.aside(), ExitStack() as held:
            addresses = {name: held.enter_context(card.borrowed(each.nbytes)) for name, each in buffers.items()}
            for name, content in buffers.items():
                card.write(addresses[name], content)
            if solution.c_equals_d:
                addresses["c"] = addresses["d"]
            scratch = held.enter_context(card.borrowed(launcher.scratch_bytes))
            launcher.launch(card.own_stream.value or 0, addresses, scratch, alpha, beta)
            card.read(addresses["d"], result)
        if not np.array_equal(result, expected):
            raise DeviceError("it gave a wrong answer")
