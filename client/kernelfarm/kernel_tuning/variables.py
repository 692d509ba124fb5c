"""Turns what a user gave as a number, a string or a function into a formula of a job."""

import numbers
from collections.abc import Callable
from typing import Any

from kernelfarm.kernel_tuning.parameters import Configuration, Parameters, solution_of, stored_value
from kernelfarm_kinds.user_kernels.computed import SOURCE, pack_variables
from kernelfarm_kinds.user_kernels.formulas import Formula, FormulaError, evaluate
from kernelfarm_shared.errors import InputError


class ComputedVariables:
    """Calls the user's functions here, on every allowed configuration. Formulas then read their results by name."""

    def __init__(self, parameters: Parameters) -> None:
        self._parameters = parameters
        self._columns: dict[str, list[Any]] = {}

    def whole_number(self, argument: str, given: Any) -> Formula:
        """As in Kernel Tuner, a string's fraction is cut off."""
        if isinstance(given, numbers.Real) and given % 1 == 0:
            return int(given)  # type: ignore[call-overload,no-any-return]
        if callable(given):
            return self.variable(lambda configuration: _number(argument, given(configuration)))
        if not isinstance(given, str):
            raise InputError(f"{argument}: {given!r:.60} is not a whole number, a string or a function")
        if self._parameters.are_stored_unchanged(self._parameters.names_read(argument, given)):
            return f"int({given.strip()})"
        return self.variable(lambda configuration: _evaluated(argument, f"int({given})", configuration))

    def variable(self, function: Callable[[Configuration], Any]) -> str:
        """Returns the name of a new variable that holds the function's result."""
        return self.add([stored_value(function(each)) for each in self._parameters.allowed()])

    def add(self, values: list[Any], name: str | None = None) -> str:
        """There is one value for each allowed configuration."""
        name = name or f"computed_{len(self._columns)}"
        self._columns[name] = values
        return name

    def packed(self) -> str | None:
        if not self._columns:
            return None
        if taken := {SOURCE, *self._columns}.intersection(self._parameters.names):
            raise InputError(
                f"tune_params: the name {min(taken)} is reserved where functions are given. Choose another"
            )
        rows = (dict(zip(self._columns, row, strict=True)) for row in zip(*self._columns.values(), strict=True))
        return pack_variables(zip(map(solution_of, self._parameters.allowed()), rows, strict=True))


def _number(argument: str, result: Any) -> Any:
    if not isinstance(result, numbers.Real):
        raise InputError(f"{argument}: its function returned {result!r:.60}, and a number is needed")
    return result


def _evaluated(argument: str, formula: str, configuration: Configuration) -> Any:
    try:
        return evaluate(formula, configuration)
    except FormulaError as error:
        raise InputError(f"{argument}: {error}") from None
