"""Evaluates users' formulas, such as `ceil(n / block_size_x)`, within limits of time and size. None of it is Python."""

import ast
import math
import operator
import warnings
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from simpleeval import DEFAULT_OPERATORS, EvalWithCompoundTypes, InvalidExpression

# A number, or an expression in Python's syntax.
Formula = int | float | str

MAX_FORMULA_CHARACTERS = 2000
# A step is one node of the expression, or one element that it makes or reads.
_MOST_STEPS = 200_000
_MOST_BITS = 256
_CONSTANTS = {"inf": math.inf, "nan": math.nan, "pi": math.pi}
_SEQUENCES = str, list, tuple, range
_ALLOWED = (
    *(ast.Constant, ast.Name, ast.UnaryOp, ast.BinOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Call, ast.Subscript),
    *(ast.List, ast.Tuple, ast.ListComp, ast.GeneratorExp, ast.comprehension),
    *(ast.operator, ast.unaryop, ast.boolop, ast.cmpop, ast.expr_context),
)


class FormulaError(ValueError):
    """Its text quotes the formula, and says what is wrong with it."""

    def __init__(self, formula: str, cause: str) -> None:
        super().__init__(f"{formula!r:.200}: {cause}")


def _power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and abs(base) > 1 and exponent > _MOST_BITS:
        raise OverflowError("the power is too large")
    return base**exponent


def _shift_left(number: Any, bits: Any) -> Any:
    return number * _power(2, bits)


def _multiply(left: Any, right: Any) -> Any:
    for sequence, count in ((left, right), (right, left)):
        if isinstance(sequence, _SEQUENCES) and len(sequence) * count > _MOST_STEPS:
            raise OverflowError("the list is too long")
    return left * right


def _remainder(left: Any, right: Any) -> Any:
    if isinstance(left, str):
        raise TypeError("% needs numbers")
    return left % right


_OPERATORS = DEFAULT_OPERATORS | {
    ast.Pow: _power,
    ast.LShift: _shift_left,
    ast.RShift: operator.rshift,
    ast.Mult: _multiply,
    ast.Mod: _remainder,
    ast.Add: operator.add,
}
FUNCTIONS: Mapping[str, Callable[..., Any]] = {
    **{each.__name__: each for each in (abs, all, any, complex, float, int, len, list, max, min, range)},
    **{each.__name__: each for each in (math.ceil, math.floor, math.gcd, math.log2, math.sqrt, math.sin, math.cos)},
    "pow": _power,
    # Their further arguments would allow work without bound.
    "round": lambda number: round(number),
    "sum": lambda numbers: sum(numbers),
}


class _Evaluator(EvalWithCompoundTypes):  # type: ignore[misc]
    """Adds to simpleeval a bound on the whole of the work, where it bounds only each operation."""

    steps = 0

    def _eval(self, node: ast.AST) -> Any:
        value = super()._eval(node)
        self.steps += 1
        if isinstance(value, _SEQUENCES):
            self.steps += len(value)
            if not isinstance(value, str | range) and any(isinstance(each, list | tuple | range) for each in value):
                raise TypeError("a list cannot hold lists")
        if self.steps > _MOST_STEPS:
            raise OverflowError(f"it takes more than {_MOST_STEPS:,} steps")
        if isinstance(value, int) and value.bit_length() > _MOST_BITS:
            raise OverflowError("a number is too large")
        return value


@lru_cache(maxsize=1024)
def _parsed(formula: str) -> ast.expr:
    if len(formula) > MAX_FORMULA_CHARACTERS:
        raise FormulaError(formula, f"a formula may have {MAX_FORMULA_CHARACTERS:,} characters")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(formula.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise FormulaError(formula, f"this is not an expression ({getattr(error, 'msg', 'it is too deep')})") from None
    for node in ast.walk(tree):
        if not isinstance(node, _ALLOWED):
            raise FormulaError(formula, f"a formula cannot hold {ast.unparse(node)!r:.60}")
        if isinstance(node, ast.Call) and not (isinstance(node.func, ast.Name) and node.func.id in FUNCTIONS):
            unknown = ast.unparse(node.func)
            raise FormulaError(formula, f"unknown function {unknown!r:.60}. There are {', '.join(sorted(FUNCTIONS))}")
    return tree


@lru_cache(maxsize=1024)
def names_in(formula: Formula) -> frozenset[str]:
    """Returns the variables that a formula reads. Raises FormulaError if it is none."""
    if not isinstance(formula, str):
        return frozenset()
    nodes = list(ast.walk(_parsed(formula)))
    called = {id(each.func) for each in nodes if isinstance(each, ast.Call)}
    names = [each for each in nodes if isinstance(each, ast.Name) and id(each) not in called]
    bound = {each.id for each in names if isinstance(each.ctx, ast.Store)}
    return frozenset({each.id for each in names} - bound - _CONSTANTS.keys())


def evaluate(
    formula: Formula, variables: Mapping[str, Any], functions: Mapping[str, Callable[..., Any]] = FUNCTIONS
) -> Any:
    """Raises FormulaError."""
    if not isinstance(formula, str):
        return formula
    if unknown := names_in(formula) - variables.keys():
        raise FormulaError(formula, f"unknown name {min(unknown)!r}. It may use {', '.join(variables) or 'no name'}")
    evaluator = _Evaluator(_OPERATORS, dict(functions), {**_CONSTANTS, **variables})
    try:
        return evaluator.eval(formula, _parsed(formula))
    except (InvalidExpression, ArithmeticError, TypeError, ValueError, LookupError, RecursionError) as error:
        raise FormulaError(formula, str(error)) from None


def whole_number(formula: Formula, variables: Mapping[str, Any], least: int = 0) -> int:
    """Evaluates a count. A quotient such as `n / 4` may be one. Raises FormulaError."""
    value = evaluate(formula, variables)
    if not isinstance(value, int | float) or not least <= value < 1 << 53 or value != int(value):
        raise FormulaError(str(formula), f"this gives {value!r:.40}, where a whole number from {least} up is needed")
    return int(value)
