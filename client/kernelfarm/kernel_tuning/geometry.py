"""Kernel Tuner's conventions for the block, the grid and the macros that describe them."""

import numbers
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelfarm.kernel_tuning.parameters import Configuration, Parameters
from kernelfarm.kernel_tuning.variables import ComputedVariables
from kernelfarm_kinds.user_kernels.formulas import Formula
from kernelfarm_shared.errors import InputError

_AXES = "xyz"
_DEFAULT_BLOCK = 256, 1, 1


@dataclass(frozen=True)
class Geometry:
    # The dimensions of the problem that are the same for every configuration, by their names in formulas.
    size: dict[str, int]
    # By the name of each axis's macro.
    block: dict[str, Formula]
    grid: tuple[Formula, ...]

    def macros(self, parameters: Parameters, *, with_grid: bool) -> dict[str, Formula]:
        """Returns those that Kernel Tuner defines beside the parameters."""
        macros = {name: threads for name, threads in self.block.items() if name not in parameters.names}
        if with_grid:
            macros |= {f"grid_size_{axis}": blocks for axis, blocks in zip(_AXES, self.grid, strict=True)}
        return macros if "kernel_tuner" in parameters.names else macros | {"kernel_tuner": 1}


def geometry_of(
    problem_size: Any,
    divisors: Sequence[Any],
    block_size_names: Sequence[str] | None,
    parameters: Parameters,
    computed: ComputedVariables,
) -> Geometry:
    size: dict[str, int] = {}
    block: dict[str, Formula] = {}
    grid = []
    extents = _extents(problem_size, parameters, computed)
    for at, (axis, name) in enumerate(zip(_AXES, _block_names(block_size_names, parameters), strict=True)):
        is_tuned = name in parameters.names
        block[name] = computed.whole_number("tune_params", name) if is_tuned else _DEFAULT_BLOCK[at]
        extent = extents[at] if at < len(extents) else 1
        if at < len(extents) and isinstance(extent, int):
            size[f"problem_size_{axis}"], extent = extent, f"problem_size_{axis}"
        given = divisors[at] if divisors[at] is not None else [name] if is_tuned else []
        factors = _factors(f"grid_div_{axis}", given, computed)
        grid.append(f"ceil({extent} / ({' * '.join(map(str, factors))}))" if factors else extent)
    return Geometry(size, block, tuple(grid))


def own_macros(defines: Any, parameters: Parameters, computed: ComputedVariables) -> dict[str, Formula]:
    """Translates `defines`. In a string, the name of a parameter stands for its value."""
    if not isinstance(defines, Mapping):
        raise InputError("defines must be a dict that gives each macro a value or a function")
    macros: dict[str, Formula] = {}
    for name, value in defines.items():
        if callable(value):
            macros[name] = computed.variable(lambda each, function=value: _one_line(function(each)))  # type: ignore[misc]
        elif isinstance(value, str) and value in parameters.names:
            macros[name] = value
        elif isinstance(value, str) and set(re.findall(r"\w+", value)).intersection(parameters.names):
            macros[name] = computed.variable(lambda each, text=value: _substituted(text, each))  # type: ignore[misc]
        else:
            macros[name] = repr(_one_line(value))
    return macros


def shared_bytes(smem_args: Any, computed: ComputedVariables) -> Formula:
    if not smem_args:
        return 0
    if not isinstance(smem_args, Mapping) or set(smem_args) != {"size"}:
        raise InputError("smem_args must be {'size': bytes}, with a number, a string or a function")
    return computed.whole_number("smem_args", smem_args["size"])


def _block_names(given: Sequence[str] | None, parameters: Parameters) -> list[str]:
    by_small_letters = {name.lower(): name for name in parameters.names}
    usual = [by_small_letters.get(f"block_size_{axis}", f"block_size_{axis}") for axis in _AXES]
    if given is None:
        return usual
    if isinstance(given, str) or len(given) > len(_AXES) or not all(isinstance(each, str) for each in given):
        raise InputError("block_size_names must be a list of up to three names")
    names = [*given, *usual[len(given) :]]
    if len(set(names)) < len(names):
        raise InputError("block_size_names: each axis needs a name of its own")
    return names


def _extents(problem_size: Any, parameters: Parameters, computed: ComputedVariables) -> list[Formula]:
    if not callable(problem_size):
        extents = [computed.whole_number("problem_size", each) for each in _dimensions(problem_size)]
        if any(isinstance(each, int) and each < 1 for each in extents):
            raise InputError(f"problem_size: {problem_size} has a dimension below 1")
        return extents
    rows = [_evaluated_size(problem_size(each), each) for each in parameters.allowed()]
    return [computed.add([row[at] for row in rows]) for at in range(len(_AXES))]


def _dimensions(size: Any) -> list[Any]:
    dimensions = list(size) if np.iterable(size) and not isinstance(size, str) else [size]
    if not 1 <= len(dimensions) <= len(_AXES):
        raise InputError(f"problem_size: {size!r:.60} must have one to three dimensions")
    return dimensions


def _evaluated_size(size: Any, configuration: Configuration) -> list[int]:
    dimensions = _dimensions(size)
    if not all(isinstance(each, numbers.Real) and each % 1 == 0 for each in dimensions):
        raise InputError(f"problem_size: its function must return whole numbers, not {size!r:.60} for {configuration}")
    return [*map(int, dimensions), 1, 1]


def _factors(argument: str, divisor: Any, computed: ComputedVariables) -> list[Formula]:
    if np.iterable(divisor) and not isinstance(divisor, str):
        return [factor for each in divisor for factor in _factors(argument, each, computed)]
    factor = computed.whole_number(argument, divisor)
    if isinstance(factor, int) and factor < 1:
        raise InputError(f"{argument}: a divisor must be at least 1, not {factor}")
    return [factor]


def _substituted(text: str, configuration: Configuration) -> str:
    return _one_line(re.sub(r"\w+", lambda word: str(configuration.get(word[0], word[0])), text))


def _one_line(value: Any) -> str:
    return re.sub(r"[\t\r\n]", " ", str(int(value) if isinstance(value, bool | np.bool_) else value))
