"""Joins the parts of a call into a job."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from kernelfarm.kernel_tuning import geometry
from kernelfarm.kernel_tuning.arguments import Arguments
from kernelfarm.kernel_tuning.parameters import Parameters
from kernelfarm.kernel_tuning.sources import Source
from kernelfarm.kernel_tuning.variables import ComputedVariables
from kernelfarm_kinds.user_kernels.computed import SOURCE
from kernelfarm_kinds.user_kernels.definition import KernelCode, KernelData, KernelJob
from kernelfarm_kinds.user_kernels.signature import declarations_of
from kernelfarm_shared.errors import InputError

# Why each of Kernel Tuner's other arguments is refused.
_UNSUPPORTED = {
    "texmem_args": "Pass the array as an argument",
    "compiler": "CUDA is compiled with NVRTC, and OpenCL by its driver",
    "log": "verbose=True prints every failure, and the job's page has the rest",
    "simulation_mode": "Every configuration runs on a device, unless an earlier job measured it",
    "observers": "Only time is measured. metrics can compute further figures from it",
}


def refuse_unsupported(**given: Any) -> None:
    if refused := [f"{name} is not supported. {_UNSUPPORTED[name]}" for name, value in given.items() if value]:
        raise InputError(*refused)


class KernelCall:
    """What `tune_kernel` and `run_kernel` have in common: a kernel, its launch and its arguments."""

    def __init__(
        self,
        kernel_name: str,
        kernel_source: Any,
        problem_size: Any,
        arguments: Any,
        parameters: Parameters,
        *,
        divisors: Sequence[Any] = (None, None, None),
        lang: Any = None,
        smem_args: Any = None,
        cmem_args: Any = None,
        compiler_options: Any = None,
        defines: Any = None,
        block_size_names: Any = None,
    ) -> None:
        if not (isinstance(kernel_name, str) and kernel_name.strip()):
            raise InputError("kernel_name must be the name of the kernel's function")
        self._parameters = parameters
        source = Source(kernel_source, compiler_options, parameters)
        if not source.texts:
            raise InputError(f"restrictions: none of the {parameters.count:,} configurations is allowed")
        self.language = source.language(lang)
        if self.language == "opencl" and (smem_args or cmem_args):
            name = "smem_args" if smem_args else "cmem_args"
            raise InputError(f"{name} is only for CUDA. In OpenCL, pass a __local or __constant pointer as an argument")
        self.arguments = Arguments(arguments, declarations_of(kernel_name, source.every_text))
        computed = ComputedVariables(parameters)
        if source.is_generated:
            computed.add(source.texts, SOURCE)
        launch = geometry.geometry_of(problem_size, divisors, block_size_names, parameters, computed)
        # A job is filed under a size, even if every dimension of its problem depends on the parameters.
        self._size = launch.size or {"elements": max((each.size for each in self.arguments.arrays.values()), default=0)}
        if defines is None:
            # A kernel that does not use its grid's size is the same on every size, and is compiled once for all.
            macros = launch.macros(parameters, with_grid=source.mentions("grid_size_"))
        else:
            macros = geometry.own_macros(defines, parameters, computed)
        with naming_mistakes():
            self._symbols = self.arguments.symbols(cmem_args)
            self._code = KernelCode(
                function=kernel_name,
                source="" if source.is_generated else source.texts[0],
                headers=source.headers,
                options=source.options,
                defines_parameters=defines is None,
                defines=macros,
                block=tuple(launch.block.values()),
                grid=launch.grid,
                shared_bytes=geometry.shared_bytes(smem_args, computed),
                computed=computed.packed(),
            )

    def job(self, race_launches: int = 1, **validation: Any) -> KernelJob:
        """`validation` holds the fields of `KernelData` that say how results are checked."""
        with naming_mistakes():
            return KernelJob(
                language=self.language,
                code=self._code,
                parameters=self._parameters.stored,
                restrictions=tuple(self._parameters.formulas),
                allowed=self._parameters.packed_flags,
                size_names=tuple(self._size),
                sizes=(tuple(self._size.values()),),
                data=KernelData(arguments=self.arguments.stored, symbols=self._symbols, **validation),
                race_launches=race_launches,
            )


@contextmanager
def naming_mistakes() -> Iterator[None]:
    """Puts what is past the limits of a job into the terms of the call."""
    arguments = {
        "function": "kernel_name",
        "source": "kernel_source",
        "headers": "kernel_source",
        "options": "compiler_options",
        "parameters": "tune_params",
        "name": "cmem_args",
        "race_launches": "iterations",
        "budget_seconds": "time_limit",
    }
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        field = str(first["loc"][0]) if first["loc"] else "parameters"
        raise InputError(f"{arguments.get(field, field)}: {first['input']!r:.60} is refused. {first['msg']}") from None
