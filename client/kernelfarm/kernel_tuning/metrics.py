"""The figures that a user derives from each time, and the objective that chooses among them."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from kernelfarm.kernel_tuning.parameters import RESULT_NAMES, Configuration, Parameters
from kernelfarm_kinds.user_kernels.formulas import FormulaError, evaluate, names_in
from kernelfarm_shared.errors import InputError

Result = dict[str, Any]

TIMINGS = "compile_time", "verification_time", "benchmark_time", "strategy_time", "framework_time"
# The objectives whose direction Kernel Tuner knows.
_HIGHER_IS_BETTER = {
    **dict.fromkeys(("time", "energy", "cost", "loss"), False),
    **dict.fromkeys(("fitness", "GFLOP/s", "TFLOP/s", "GB/s", "TB/s"), True),
    **dict.fromkeys(("GFLOPS/W", "TFLOPS/W", "GFLOP/J", "TFLOP/J"), True),
}


class Metrics:
    """Raises InputError at once for whatever would fail only after the job."""

    def __init__(self, metrics: Any, parameters: Parameters) -> None:
        if not isinstance(metrics or {}, Mapping):
            raise InputError("metrics must be a dict that gives each name a function or a string")
        self._metrics = dict(metrics or {})
        self.names = list(self._metrics)
        known = {*parameters.names, "time", "times", *TIMINGS}
        for name, metric in self._metrics.items():
            if name in known or name in RESULT_NAMES:
                raise InputError(f"metrics: a result has {name} already. Choose another name")
            if not callable(metric):
                _check_formula(name, metric, known)
            known.add(name)

    def add_to(self, result: Result) -> None:
        for name, metric in self._metrics.items():
            result[name] = metric(result) if callable(metric) else evaluate(metric, result)


class Objective:
    def __init__(self, name: Any, higher_is_better: Any, objectives: Any, metrics: Metrics) -> None:
        if objectives:
            if not isinstance(objectives, Mapping) or len(objectives) > 1:
                raise InputError("objectives is not supported with more than one. Combine them into a metric")
            ((name, higher_is_better),) = objectives.items()
        self.name = name or "time"
        if self.name not in ("time", *metrics.names):
            raise InputError(
                f"objective={name!r} is not supported. It must be 'time' or the name of one of the metrics"
            )
        if higher_is_better is None and self.name not in _HIGHER_IS_BETTER:
            raise InputError(f"objective_higher_is_better must say which way {self.name!r} is better")
        self._sign = -1 if (_HIGHER_IS_BETTER[self.name] if higher_is_better is None else higher_is_better) else 1

    def ranks_as_time_does(self, valid: Sequence[Result]) -> bool:
        by_time = sorted(valid, key=lambda each: (each["time"], self._cost(each)))
        return all(self._cost(faster) <= self._cost(slower) for faster, slower in itertools.pairwise(by_time))

    def best_of(self, valid: Sequence[Result]) -> Result:
        return min(valid, key=lambda each: (self._cost(each), each["time"]))

    def _cost(self, result: Result) -> float:
        cost = self._sign * float(result[self.name])
        return math.inf if math.isnan(cost) else cost


def configuration_in(params: Any) -> Configuration:
    """Returns the parameters in a dict of them, or in a result, where they come before the time."""
    if not isinstance(params, Mapping):
        raise InputError("params must be a dict that gives each parameter one value")
    names = (
        itertools.takewhile(lambda name: name not in ("time", "__error__"), params) if "timestamp" in params else params
    )
    return {name: params[name] for name in names}


def _check_formula(name: str, formula: Any, known: set[str]) -> None:
    if not isinstance(formula, str):
        raise InputError(f"metrics: {name} must be a function or a string")
    try:
        if unknown := names_in(formula) - known:
            raise FormulaError(formula, f"a result has no {min(unknown)!r}")
    except FormulaError as error:
        raise InputError(f"metrics: {name}: {error}. For more than a formula can do, give a function") from None
