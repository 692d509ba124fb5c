"""Evaluates a formula on every configuration at once, with the result that `evaluate` gives for each.

An array has one axis for each parameter with several values, of length 1 where the formula does not read it.
NaN stands for a failure, such as a division by zero.
"""

import ast
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelfarm_kinds.user_kernels.formulas import Formula, FormulaError, evaluate, names_in

Numbers = NDArray[np.float64]

# Below this, a float64 holds every whole number, and so computes what Python does.
_EXACT = float(1 << 53)
# Work is counted in single evaluations. One takes as long as this many elements of an operation on arrays.
_ELEMENTS_IN_AN_EVALUATION = 2000
# Each operand that waits for a deeper one may be as large as the space.
_MOST_DEPTH = 12
_OPERATORS: dict[type, Callable[..., Any]] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.true_divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.remainder,
}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_OF_ONE: dict[str, Callable[..., Any]] = {"abs": np.abs, "ceil": np.ceil, "floor": np.floor, "int": np.trunc}
_OF_SEVERAL: dict[str, Callable[..., Any]] = {"min": np.minimum, "max": np.maximum}
# A part with this few combinations is quicker to evaluate one by one.
_FEW = 16


class TooMuchWork(Exception):
    """The formulas would take longer than the caller allows."""


class _NoNumbers(Exception):
    """A part gives text, a list, or a number that a float64 would round."""


class WholeSpace:
    def __init__(self, parameters: Sequence[tuple[str, Sequence[Any]]], most_work: float) -> None:
        self._varied = {name: values for name, values in parameters if len(values) > 1}
        self._fixed = {name: values[0] for name, values in parameters if len(values) == 1}
        self._work_left = most_work
        self.shape = tuple(map(len, self._varied.values()))

    def configuration(self, flat_index: int) -> dict[str, Any]:
        indexes = np.unravel_index(flat_index, self.shape)
        return self._fixed | {
            name: values[int(at)] for (name, values), at in zip(self._varied.items(), indexes, strict=True)
        }

    def truth(self, formula: Formula, size: Mapping[str, int]) -> NDArray[np.bool_]:
        """Says where a formula is true. Where it fails, it is not."""
        numbers = self._of(formula, size, lambda value: float(bool(value)))
        return np.asarray((numbers != 0) & ~np.isnan(numbers))

    def counts(self, formula: Formula, size: Mapping[str, int]) -> Numbers:
        """Returns a formula's values, with NaN for any that is no whole number from 1 up."""
        numbers = self._of(formula, size, lambda value: float(value) if _is_exact(value) else math.nan)
        return np.where((numbers >= 1) & (numbers == np.floor(numbers)), numbers, np.nan)

    def spend(self, elements: int) -> None:
        """Counts one operation on arrays. Raises TooMuchWork."""
        self.spend_evaluations(1 + elements / _ELEMENTS_IN_AN_EVALUATION)

    def spend_evaluations(self, count: float) -> None:
        self._work_left -= count
        if self._work_left < 0:
            raise TooMuchWork

    def _of(self, formula: Formula, size: Mapping[str, int], convert: Callable[[Any], float]) -> Numbers:
        text = str(formula).strip()
        try:
            with np.errstate(all="ignore"):
                return self._numbers(ast.parse(text, mode="eval").body, size, 0)
        except (_NoNumbers, RecursionError):
            return self._one_by_one(text, size, convert)

    def _numbers(self, node: ast.expr, size: Mapping[str, int], depth: int) -> Numbers:
        text = ast.unparse(node)
        if depth < _MOST_DEPTH and math.prod(self._shape_of(text)) > _FEW:
            try:
                return self._by_arrays(node, size, depth)
            except _NoNumbers:
                pass
        return self._one_by_one(text, size, _exactly)

    def _by_arrays(self, node: ast.expr, size: Mapping[str, int], depth: int) -> Numbers:
        def first(operand: ast.expr) -> Numbers:
            return self._numbers(operand, size, depth)

        def later(operand: ast.expr) -> Numbers:
            return self._numbers(operand, size, depth + 1)

        match node:
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                one, other = first(left), later(right)
                if isinstance(op, ast.Div | ast.FloorDiv | ast.Mod):
                    other = np.where(other == 0, np.nan, other)
                result = self._applied(_OPERATORS[type(op)], one, other)
                if (np.abs(result) >= _EXACT).any():
                    raise _NoNumbers
                return result
            case ast.BoolOp(op, (head, *rest)):
                join = _and if isinstance(op, ast.And) else _or
                return reduce(lambda so_far, each: self._applied(join, so_far, later(each)), rest, first(head))
            case ast.Compare(left, ops, rights) if all(type(op) in _COMPARISONS for op in ops):
                result, one = np.ones(()), first(left)
                for comparison, operand in zip(ops, rights, strict=True):
                    other = later(operand)
                    holds = self._applied(_COMPARISONS[type(comparison)], one, other)
                    result, one = _and(result, np.where(np.isnan(one) | np.isnan(other), np.nan, holds)), other
                return result
            case ast.Compare(left, [ast.In() | ast.NotIn() as op], [ast.List(items) | ast.Tuple(items)]):
                one = first(left)
                found = one * 0
                for other in map(later, items):
                    found = self._applied(np.maximum, found, np.where(np.isnan(other), np.nan, one == other))
                return found if isinstance(op, ast.In) else 1 - found
            case ast.UnaryOp(ast.Not(), operand):
                return self._applied(lambda each: np.where(np.isnan(each), np.nan, each == 0), first(operand))
            case ast.UnaryOp(ast.USub(), operand):
                return self._applied(np.negative, first(operand))
            case ast.IfExp(test, body, orelse):
                return self._applied(_chosen, first(test), later(body), later(orelse))
            case ast.Call(ast.Name(name), [operand], []) if name in _OF_ONE:
                return self._applied(_OF_ONE[name], first(operand))
            case ast.Call(ast.Name(name), [head, *rest], []) if name in _OF_SEVERAL and rest:
                return reduce(
                    lambda so_far, each: self._applied(_OF_SEVERAL[name], so_far, later(each)), rest, first(head)
                )
        raise _NoNumbers

    def _applied(self, function: Callable[..., Any], *operands: Numbers) -> Numbers:
        self.spend(math.prod(np.broadcast_shapes(*(each.shape for each in operands))))
        return np.asarray(function(*operands), dtype=np.float64)

    def _one_by_one(self, formula: str, size: Mapping[str, int], convert: Callable[[Any], float]) -> Numbers:
        shape = self._shape_of(formula)
        read = {name: values for name, values in self._varied.items() if name in names_in(formula)}
        # A long formula takes as long as several.
        self.spend_evaluations(math.prod(shape) * (1 + len(formula) / 50))

        def value(combination: Sequence[Any]) -> float:
            try:
                return convert(evaluate(formula, {**size, **self._fixed, **dict(zip(read, combination, strict=True))}))
            except FormulaError:
                return math.nan

        return np.fromiter(map(value, itertools.product(*read.values())), np.float64).reshape(shape)

    def _shape_of(self, formula: str) -> tuple[int, ...]:
        return tuple(len(values) if name in names_in(formula) else 1 for name, values in self._varied.items())


def _is_exact(value: Any) -> bool:
    return isinstance(value, int | float) and abs(value) < _EXACT


def _exactly(value: Any) -> float:
    if not _is_exact(value):
        raise _NoNumbers
    return float(value)


def _and(left: Numbers, right: Numbers) -> Numbers:
    return np.where((left == 0) | np.isnan(left), left, right)


def _or(left: Numbers, right: Numbers) -> Numbers:
    return np.where(left == 0, right, left)


def _chosen(test: Numbers, body: Numbers, otherwise: Numbers) -> Numbers:
    return np.where(np.isnan(test), np.nan, np.where(test == 0, otherwise, body))
