"""The tunable parameters and their restrictions, as a job holds them and as the user's functions see them."""

import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from kernelfarm_kinds.user_kernels.computed import pack_flags
from kernelfarm_kinds.user_kernels.definition import MAX_CONFIGURATIONS, ParameterValue
from kernelfarm_kinds.user_kernels.formulas import FormulaError, evaluate, names_in
from kernelfarm_shared.canonical import Json, canonical_json
from kernelfarm_shared.errors import InputError

# The user's own value of each parameter.
Configuration = dict[str, Any]
Restriction = Callable[[Configuration], Any]

# A result holds these beside the parameters.
RESULT_NAMES = "time", "times", "timestamp", "outcome", "detail", "environment"
_RESERVED_NAMES = *RESULT_NAMES, "grid_size_x", "grid_size_y", "grid_size_z"
# Kernel Tuner sets the card's clocks and power limit from these.
_CARD_SETTINGS = "nvml_pwr_limit", "nvml_gr_clock", "nvml_mem_clock", "tegra_gr_clock"


class Parameters:
    """The space of one call. A value that JSON lacks, such as a tuple, is stored as its text."""

    def __init__(self, tune_params: Mapping[str, Iterable[Any]], restrictions: Any = None) -> None:
        if not isinstance(tune_params, Mapping):
            raise InputError("tune_params must be a dict that gives each parameter a list of values")
        self._values = {name: _values_by_json(name, values) for name, values in tune_params.items()}
        self.names = list(self._values)
        self.count = math.prod(map(len, self._values.values()))
        if self.count > MAX_CONFIGURATIONS:
            raise InputError(f"tune_params: {self.count:,} configurations are over the limit of {MAX_CONFIGURATIONS:,}")
        self.formulas: list[str] = []
        self._formula_tests: list[Restriction] = []
        self._functions: list[Restriction] = []
        for each in _listed(restrictions):
            self._restrict(each)

    @property
    def values(self) -> dict[str, list[Any]]:
        return {name: list(values.values()) for name, values in self._values.items()}

    @property
    def stored(self) -> tuple[tuple[str, tuple[ParameterValue, ...]], ...]:
        return tuple((name, tuple(map(stored_value, values))) for name, values in self.values.items())

    @property
    def packed_flags(self) -> str | None:
        """Returns which configurations are allowed, if that takes the user's functions to know."""
        return pack_flags(map(bool, self._flags)) if self._functions else None

    @property
    def allowed_count(self) -> int:
        return sum(self._flags)

    def allowed(self) -> Iterator[Configuration]:
        return itertools.compress(self._every(), self._flags)

    def configuration(self, solution: Json) -> Configuration:
        """Returns the user's own values for a stored solution."""
        return {name: values[canonical_json(solution[name])] for name, values in self._values.items()}

    def position(self, solution: Json) -> list[int]:
        """Returns what sorts solutions into the order of the space."""
        return [places[canonical_json(solution[name])] for name, places in self._places.items()]

    def names_read(self, argument: str, formula: str) -> frozenset[str]:
        """Returns the parameters that a string reads. Raises InputError if it is no formula over them."""
        try:
            names = names_in(formula)
        except FormulaError as error:
            raise InputError(f"{argument}: {error}. For more than a formula can do, give a function") from None
        if unknown := names.difference(self.names):
            known = ", ".join(self.names) or "none"
            raise InputError(f"{argument}: {formula!r:.200} reads {min(unknown)!r}, but the parameters are {known}")
        return names

    def are_stored_unchanged(self, names: Iterable[str]) -> bool:
        """Says whether a formula over these parameters means the same to the farm as to the user."""
        values = (each for name in names for each in self._values[name].values())
        return all(isinstance(each, str) or not isinstance(stored_value(each), str) for each in values)

    def _restrict(self, restriction: Any) -> None:
        if isinstance(restriction, str):
            names = self.names_read("restrictions", restriction)
            test = _formula_test(restriction, sorted(names))
            if self.are_stored_unchanged(names):
                self.formulas.append(restriction)
                self._formula_tests.append(test)
            else:
                self._functions.append(lambda configuration: evaluate(restriction, configuration))
        elif callable(restriction) and not _is_constraint(restriction):
            self._functions.append(self._taking_a_dict(restriction))
        else:
            raise InputError(
                f"restrictions: a {type(restriction).__name__} is not supported. Give a string or function"
            )

    def _taking_a_dict(self, function: Callable[..., Any]) -> Restriction:
        """A function takes the dict, or else parameters: by their names, or all of them in order."""
        own = inspect.signature(function).parameters
        needed = [name for name, each in own.items() if each.default is each.empty]
        if needed and all(name in self._values for name in needed):
            return lambda configuration: function(**{name: configuration[name] for name in needed})
        if any(each.kind is each.VAR_KEYWORD for each in own.values()):
            return lambda configuration: function(**configuration)
        if len(needed) > 1 or any(each.kind is each.VAR_POSITIONAL for each in own.values()):
            return lambda configuration: function(*configuration.values())
        return lambda configuration: function(dict(configuration))

    @cached_property
    def _flags(self) -> bytes:
        # A function is not shown what a string has excluded.
        tests = [*self._formula_tests, *self._functions]
        return bytes(all(test(each) for test in tests) for each in self._every())

    @cached_property
    def _places(self) -> dict[str, dict[str, int]]:
        return {name: {key: at for at, key in enumerate(values)} for name, values in self._values.items()}

    def _every(self) -> Iterator[Configuration]:
        return (dict(zip(self.names, each, strict=True)) for each in itertools.product(*self.values.values()))


def stored_value(value: Any) -> ParameterValue:
    if isinstance(value, np.bool_ | bool):
        return bool(value)
    if isinstance(value, np.integer | int):
        return int(value)
    if isinstance(value, np.floating | float) and np.isfinite(value):
        # Through its text, a float32 of 0.1 stays 0.1.
        return float(str(value))
    return str(value)


def solution_of(configuration: Configuration) -> Json:
    return {name: stored_value(value) for name, value in configuration.items()}


def _values_by_json(name: str, values: Iterable[Any]) -> dict[str, Any]:
    if not (isinstance(name, str) and name.isidentifier() and name.isascii()):
        raise InputError(f"tune_params: {name!r} cannot be the name of a macro")
    if name in _RESERVED_NAMES:
        raise InputError(f"tune_params: the name {name} is reserved. Choose another")
    if name in _CARD_SETTINGS:
        raise InputError(f"tune_params: {name} is not supported, as kernelfarm never changes a card's settings")
    if isinstance(values, str) or not np.iterable(values):
        raise InputError(f"tune_params: {name} needs a list of values, such as [{values!r:.40}]")
    distinct = {canonical_json(stored_value(each)): each for each in values}
    if not distinct:
        raise InputError(f"tune_params: {name} has no values")
    return distinct


def _listed(restrictions: Any) -> Iterable[Any]:
    if restrictions is None:
        return []
    return restrictions if np.iterable(restrictions) and not isinstance(restrictions, str) else [restrictions]


def _is_constraint(restriction: object) -> bool:
    """python-constraint's objects can be called, but with the state of its solver."""
    return any(each.__name__ == "Constraint" for each in type(restriction).__mro__)


def _formula_test(formula: str, names: list[str]) -> Restriction:
    """Judges as the farm does. A formula reads few parameters, so its verdicts repeat all over the space."""

    @lru_cache(maxsize=1 << 16, typed=True)
    def holds(*values: Any) -> bool:
        try:
            return bool(evaluate(formula, dict(zip(names, map(stored_value, values), strict=True))))
        except FormulaError:
            return False

    return lambda configuration: holds(*(configuration[name] for name in names))
