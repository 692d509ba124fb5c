"""A generated kernel: its source, and the plan that launches it. The plan is data and names no OpenCL call."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

from typing_extensions import TypeAliasType

from kernelfarm_shared.canonical import Value, digest

# Raise it whenever the same solution gives another kernel. A worker with another version is refused.
GENERATOR_VERSION = 1

# A number, a variable's name, or an operator's name followed by its operands.
Expression = TypeAliasType("Expression", "int | str | tuple[Expression, ...]")

_OPERATORS: dict[Expression, Callable[[Sequence[int]], int]] = {
    "add": sum,
    "mul": math.prod,
    "min": min,
    "max": max,
    "ceil_div": lambda operands: -(-operands[0] // operands[1]),
}


def evaluate(expression: Expression, variables: Mapping[str, int]) -> int:
    if isinstance(expression, int):
        return expression
    if isinstance(expression, str):
        return variables[expression]
    operator, *operands = expression
    return _OPERATORS[operator]([evaluate(each, variables) for each in operands])


class Argument(Value):
    """A buffer, tensor map, size variable or scalar of the caller, by its name."""

    name: str
    type: Literal["buffer", "int32", "int64", "float32", "float64", "complex64", "complex128"]


class Launch(Value):
    """One launch of a one-dimensional grid. With no groups it is left out."""

    function: str
    groups: Expression
    threads: int
    arguments: tuple[Argument, ...]


class Scratch(Value):
    """Working memory, for one product at a time."""

    name: str
    bytes: Expression
    # It must hold zeros before the first product. Each product leaves it so.
    zeroed: bool = False


class TensorMap(Value):
    """Describes a buffer to NVIDIA's tensor memory accelerator, with 128-byte swizzle and zeros past the edges."""

    name: str
    buffer: str
    element_bytes: int
    extents: tuple[Expression, ...]
    # In elements: where it begins in the buffer, and the step of every dimension but the first.
    offset: Expression = 0
    strides: tuple[Expression, ...]
    box: tuple[int, ...]


class LaunchPlan(Value):
    version: Literal[1] = 1
    # Further variables, each of which may use those before it.
    variables: tuple[tuple[str, Expression], ...] = ()
    launches: tuple[Launch, ...]
    scratch: tuple[Scratch, ...] = ()
    tensor_maps: tuple[TensorMap, ...] = ()

    def all_variables(self, given: Mapping[str, int], compute_units: int) -> dict[str, int]:
        variables = {"compute_units": compute_units, **given}
        for name, expression in self.variables:
            variables[name] = evaluate(expression, variables)
        return variables


class Retarget(Value):
    """NVIDIA's OpenCL compiler cannot aim at `target`, so it is set in the PTX afterwards.

    Instructions that need it stand behind `marker`, a comment sign that is removed at the same time.
    """

    target: str
    marker: str


class ClblastCall(Value):
    """Stands for a kernel that CLBlast makes itself."""

    # The hash of the library.
    library: str
    family: str
    precision: int
    parameters: dict[str, int]


class Kernel(Value):
    source: str
    plan: LaunchPlan
    retarget: Retarget | None = None
    call: ClblastCall | None = None

    @property
    def hash(self) -> str:
        return digest(self.model_dump(mode="json", exclude_defaults=True))
