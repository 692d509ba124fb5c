"""Turns one configuration of a user's kernel into its source, its launch plan and the numbers of a launch."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from kernelfarm_kinds.user_kernels.computed import SOURCE, variables_of
from kernelfarm_kinds.user_kernels.definition import KernelCode, KernelData, KernelProblem, LocalMemory, Scalar
from kernelfarm_kinds.user_kernels.formulas import FormulaError, evaluate, whole_number
from kernelfarm_shared.canonical import Json, digest
from kernelfarm_shared.kernel import Argument, Kernel, Launch, LaunchPlan, UserBuild
from kernelfarm_shared.spaces import SizeKey

# Variables of the launch plan. No argument can have such a name.
_GROUPS = "groups.x", "groups.y", "groups.z"
_SHARED_BYTES = "shared.bytes"
_WORD = re.compile(r"\w+")


def size_variables(problem: KernelProblem, size: SizeKey) -> dict[str, int]:
    return dict(zip(problem.size_names, size, strict=True))


def variables_for(problem: KernelProblem, parameters: Json, size: SizeKey | None = None) -> dict[str, Any]:
    """Returns all that the formulas of a configuration may use."""
    size = size or problem.fixed_size
    computed = variables_of(problem.code.computed, parameters) or {}
    return {**(size_variables(problem, size) if size else {}), **parameters, **computed}


def block_of(code: KernelCode, variables: Mapping[str, Any]) -> list[int]:
    block = [whole_number(each, variables, least=1) for each in code.block]
    return block + [1] * (len(code.grid) - len(block))


def kernel_of(problem: KernelProblem, parameters: Json) -> Kernel:
    """Raises FormulaError."""
    variables = variables_for(problem, parameters)
    code = problem.code
    first, *further = block_of(code, variables)
    launch = Launch(
        function=_WORD.sub(lambda word: _c_text(parameters.get(word[0], word[0])), code.function),
        groups=_GROUPS[0],
        threads=first,
        further=tuple(zip(_GROUPS[1:], further, strict=False)),
        shared_bytes=_SHARED_BYTES,
        arguments=tuple(Argument.model_validate({"name": name, "type": kind}) for name, kind in problem.signature),
    )
    build = UserBuild(
        language=problem.language,
        options=code.options,
        headers=code.headers,
        symbols=problem.symbols,
        launch_parameters="" if code.defines_parameters else digest(parameters),
    )
    return Kernel(source=_source(problem, parameters, variables), plan=LaunchPlan(launches=(launch,)), build=build)


def reference_problem(problem: KernelProblem, reference: KernelCode, size: SizeKey) -> KernelProblem:
    """Returns the problem whose only configuration, with no parameters, is the reference kernel."""
    words = set(_WORD.findall("\n".join([reference.source, *reference.headers.values()])))
    symbols = tuple(each for each in problem.symbols if each in words)
    return problem.model_copy(update={"code": reference, "symbols": symbols, "fixed_size": size})


def launch_numbers(
    code: KernelCode, data: KernelData, variables: Mapping[str, Any]
) -> tuple[dict[str, int], dict[str, complex]]:
    """Returns the plan's variables and its scalars. Raises FormulaError."""
    grid = [whole_number(each, variables, least=1) for each in code.grid]
    numbers = dict(zip(_GROUPS, (*grid, 1, 1), strict=False))
    numbers[_SHARED_BYTES] = whole_number(code.shared_bytes, variables)
    scalars = {}
    for argument in data.arguments:
        if isinstance(argument, LocalMemory):
            numbers[argument.name] = whole_number(argument.bytes, variables, least=1)
        elif isinstance(argument, Scalar):
            scalars[argument.name] = _scalar(argument, variables)
    return numbers, scalars


def _scalar(scalar: Scalar, variables: Mapping[str, Any]) -> complex:
    value = evaluate(scalar.value, variables)
    if integer := re.fullmatch(r"(u?)int(\d+)", scalar.type):
        bits = int(integer[2])
        least = 0 if integer[1] else -(1 << (bits - 1))
        if isinstance(value, int | float) and least <= value < least + (1 << bits) and value == int(value):
            return int(value)
    elif isinstance(value, int | float) or (isinstance(value, complex) and scalar.type.startswith("complex")):
        return value
    raise FormulaError(
        str(scalar.value), f"this gives {value!r:.40}, which the {scalar.type} {scalar.name} cannot hold"
    )


def _source(problem: KernelProblem, parameters: Json, variables: Mapping[str, Any]) -> str:
    code = problem.code
    text = str(variables[SOURCE]) if code.computed and SOURCE in variables else code.source
    macros = dict(sorted(parameters.items())) if code.defines_parameters else {}
    macros |= {name: evaluate(formula, variables) for name, formula in sorted(code.defines.items())}
    lines = []
    for name, value in macros.items():
        if problem.language == "cuda" and "loop_unroll_factor" in name:
            # `#pragma unroll` expands no macro, and takes no 0. That leaves the choice to the compiler.
            lines.append(f"constexpr int {name} = {_c_text(value)};")
            if value == 0:
                text = re.sub(rf"(?m)^[ \t]*#[ \t]*pragma[ \t]+unroll[ \t]+{name}\b.*$", "", text)
        else:
            lines.append(f"#define {name} {_c_text(value)}")
    return _joined(lines, text)


def _joined(lines: Sequence[str], text: str) -> str:
    """The compiler's messages then give the lines of the user's own file."""
    return "\n".join([*lines, "#line 1", text])


def _c_text(value: object) -> str:
    text = str(int(value) if isinstance(value, bool) else value)
    if not text.isprintable() or "\\" in text:
        raise FormulaError(text, "the value of a macro must be one line, with no backslash")
    return text
