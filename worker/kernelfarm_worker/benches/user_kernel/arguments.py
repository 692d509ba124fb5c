"""The arguments of a user's kernel on one size, and the binding of a kernel to them."""

from collections.abc import Callable, Mapping
from pathlib import Path

from kernelfarm_kinds.user_kernels.definition import KernelData, KernelProblem
from kernelfarm_kinds.user_kernels.launching import launch_numbers, size_variables, variables_for
from kernelfarm_runtime.backend import Backend, Buffer, Commands, Program
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.kernel import Kernel
from kernelfarm_shared.spaces import SizeKey
from kernelfarm_worker.benches.bench import LaunchFailed, Unfit
from kernelfarm_worker.benches.user_kernel.contents import bytes_of, content_of
from kernelfarm_worker.benches.user_kernel.guarded import GUARD_BYTES, GuardedArray
from kernelfarm_worker.benches.user_kernel.inspector import Inspector

# It queues one launch on the buffers that it is given, by their names.
BoundKernel = Callable[[Mapping[str, Buffer]], Commands]

_MEMORY_SHARE = 0.8


class Arguments:
    """Raises Unfit if they do not fit the device."""

    def __init__(
        self,
        backend: Backend,
        inspector: Inspector,
        problem: KernelProblem,
        data: KernelData,
        size: SizeKey,
        files: Mapping[str, Path],
    ) -> None:
        self._backend, self._data, self._size = backend, data, size
        named = size_variables(problem, size)
        self._check_fit(named)
        self.arrays = {
            each.name: GuardedArray(backend, inspector, each, content_of(each, each.fill, named, files))
            for each in data.arrays
        }
        self.buffers = {name: each.buffer for name, each in self.arrays.items()}
        self._symbols = {each.name: content_of(each, each.fill, named, files) for each in data.symbols}

    def reset(self) -> None:
        for each in self.arrays.values():
            each.reset()

    def bind(self, problem: KernelProblem, parameters: Json, kernel: Kernel, program: Program) -> BoundKernel:
        for name in problem.symbols:
            symbol, content = program.symbol(name), self._symbols[name]
            if content.nbytes > symbol.size:
                raise LaunchFailed(f"the symbol {name} has {symbol.size:,} bytes, and its data has {content.nbytes:,}")
            self._backend.write(symbol, content)
        numbers, scalars = launch_numbers(problem.code, self._data, variables_for(problem, parameters, self._size))
        launcher = self._backend.bind(program, kernel.plan, numbers)
        return lambda buffers: launcher.launch(buffers, scalars)

    def _check_fit(self, size: Mapping[str, int]) -> None:
        listing, checked = self._backend.listing, {each.argument for each in self._data.checks}
        needed = sum(bytes_of(each, size) for each in self._data.symbols)
        for array in self._data.arrays:
            if (whole := bytes_of(array, size) + 2 * GUARD_BYTES) > listing.largest_buffer_bytes:
                raise Unfit(
                    f"{array.name} needs {whole:,} bytes, and a buffer may have {listing.largest_buffer_bytes:,}"
                )
            # Beside the array lie its first content, the last right one of an output, and the expected one.
            needed += whole * (2 + (array.access != "read") + (array.name in checked))
        if needed > (room := int(_MEMORY_SHARE * listing.memory_bytes)):
            raise Unfit(f"the arrays and their copies need {needed:,} bytes, and the device has room for {room:,}")
