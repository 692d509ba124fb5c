"""Reads a library logic file, Tensile's or ours. What it does not need, it keeps as it is."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

import yaml
from pydantic import Field, NonNegativeInt, ValidationError
from pydantic.alias_generators import to_pascal
from yaml.constructor import SafeConstructor

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.gemm.solution import Solution
from kernelfarm_kinds.tensile.defaults import TENSILE_DEFAULTS
from kernelfarm_kinds.tensile.document import read_document, utf8_text
from kernelfarm_kinds.tensile.findings import Findings
from kernelfarm_kinds.tensile.item import Item
from kernelfarm_kinds.tensile.limits import MAX_NODES
from kernelfarm_kinds.tensile.problem_types import read_problem_type
from kernelfarm_kinds.tensile.tensilelite import MATCHING_KINDS, lite_refusal
from kernelfarm_shared.canonical import Json, Value
from kernelfarm_shared.conditions import Conditions
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.spaces import SizeKey

OURS = "KernelFarm"
# The positions of the file's items.
SCHEDULE, ARCHITECTURE, DEVICES, PROBLEM_TYPE, SOLUTIONS = 1, 2, 3, 4, 5
TABLE, RANGES, METRIC, ALT_HALF, DISTANCE = 7, 8, 10, 11, 12
# Sizes, times and our own speeds beyond these are damage, and would overflow the arithmetic on them.
_LARGEST, _LEAST_SPEED = 1 << 63, 1e-30
_NO_PART_OF_A_KERNEL = re.compile(rf"SolutionIndex|SolutionName.*|KernelName.*|ProblemType|{OURS}")


class Provenance(Value, alias_generator=to_pascal):
    """What a solution's KernelFarm key says."""

    stand_in: bool
    job: int
    source: str = Field(pattern=r"^kernels/\w+\.cl$")
    kernel_hash: str
    parameters: Json
    environment: Environment
    # On sizes that other kernels won.
    other_times_ns: tuple[tuple[tuple[NonNegativeInt, ...], Annotated[int, Field(gt=0, le=_LARGEST)]], ...] = ()
    # The conditions of its rows, each with the numbers of the rows that have them.
    conditions: tuple[tuple[Conditions, frozenset[tuple[NonNegativeInt, ...]]], ...] = ()
    # Files of 0.1.0 only list the rows that were timed with a cold cache.
    cold_sizes: frozenset[tuple[NonNegativeInt, ...]] = frozenset()

    def conditions_of(self, numbers: tuple[int, ...]) -> Conditions:
        stated = next((each for each, rows in self.conditions if numbers in rows), None)
        return stated or Conditions.unrecorded(self.environment.name, cold=numbers in self.cold_sizes)


@dataclass(frozen=True, eq=False)
class LogicSolution:
    keys: Json
    ours: Provenance | None

    @cached_property
    def identity(self) -> str:
        """Returns a key that ignores a solution's name, and whether it spells its defaults out."""
        own = {name: _plain(value) for name, value in self.keys.items() if not _NO_PART_OF_A_KERNEL.fullmatch(name)}
        stated = sorted((name, value) for name, value in own.items() if TENSILE_DEFAULTS.get(name, ...) != value)
        return repr((stated, self.ours and (self.ours.kernel_hash, self.ours.environment.id)))


class LogicRow(NamedTuple):
    # As the file has them: the size, and the GFLOP/s.
    numbers: list[int]
    speed: float
    size: SizeKey
    solution: LogicSolution
    # None for a row that Tensile timed.
    conditions: Conditions | None = None

    @property
    def cold(self) -> bool:
        return self.conditions is not None and self.conditions.cache == "cold"


@dataclass(frozen=True)
class Logic:
    file: str
    items: list[Any]
    problem_type: ProblemType
    solutions: list[LogicSolution]
    rows: list[LogicRow]
    # The bytes that were read, and whether they still hold just these solutions and rows.
    content: bytes = field(repr=False)
    is_as_read: bool = True

    def holding(self, solutions: list[LogicSolution], rows: list[LogicRow]) -> Self:
        is_same = self.is_as_read and (solutions, rows) == (self.solutions, self.rows)
        return replace(self, solutions=solutions, rows=rows, is_as_read=is_same)

    def item(self, position: int) -> Any:
        return self.items[position] if position < len(self.items) else None


def read_logic(file: str, content: bytes) -> Logic:
    # Without aliases, no text has more nodes than characters.
    root = read_document(file, utf8_text(file, content), "logic file", MAX_NODES + len(content))
    items = root.items() if root.is_list else []
    if root.is_mapping and {"ProblemType", "Solutions"} <= root.entries().keys():
        raise root.error(
            "this logic is in the mapping form, which is not read. hipBLASLt's TensileLite writes it, "
            "and so does Tensile for its experimental decision trees"
        )
    if len(items) <= RANGES:
        raise root.error("this is not library logic, which is a list of 9 items or more")
    for matching in items[ALT_HALF : ALT_HALF + 1]:
        if matching.value in MATCHING_KINDS:
            raise InputError(lite_refusal(matching, f"{matching.value} as item {ALT_HALF}"))
    try:
        plain = SafeConstructor().construct_document(root.node)
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
        # PyYAML raises the last two for a scalar that does not fit its tag, such as `!!bool x`.
        raise root.error(f"not valid YAML: {' '.join(str(error).split())[:200]}") from None
    if not (isinstance(plain[PROBLEM_TYPE], dict) and isinstance(plain[SOLUTIONS], list | None)):
        raise root.error("this is not library logic, whose items 4 and 5 are a problem type and a list of solutions")
    findings = Findings(file)
    problem_type = read_problem_type(items[PROBLEM_TYPE].called("the problem type"), findings)
    findings.raise_mistakes()
    if findings.refusals:
        raise InputError(*findings.refusals)
    assert problem_type
    listed = zip(items[SOLUTIONS].called("the solutions").items(), plain[SOLUTIONS] or (), strict=True)
    solutions = [_solution(item, keys) for item, keys in listed]
    rows = [_row(item, problem_type, solutions) for item in items[TABLE].called("the table").items()]
    return Logic(file, plain, problem_type, solutions, rows, content)


def size_of(problem_type: ProblemType, numbers: tuple[int, ...]) -> SizeKey:
    """Makes a size of a row's numbers. A leading dimension that is too small is raised to the least valid one."""
    full = numbers if problem_type.batched else (*numbers[:2], 1, *numbers[2:])
    least = (each.leading for each in Size.of(problem_type, full[:4])[4:])
    return Size.of(problem_type, (*full[:4], *map(max, full[4:], least))).key


def _solution(item: Item, keys: Any) -> LogicSolution:
    if not (isinstance(keys, dict) and all(isinstance(name, str) for name in keys)):
        raise item.called("a solution").must_be("a mapping of parameters")
    try:
        ours = Provenance.model_validate(keys[OURS]) if OURS in keys else None
        if ours:
            Solution.from_json(ours.parameters)
    except (ValueError, TypeError, OverflowError) as error:
        cause = error.errors()[0]["loc"][:1] if isinstance(error, ValidationError) else ("Parameters",)
        raise item.error(f"this solution's {' '.join(map(str, (OURS, *cause)))} is damaged. Export it again") from None
    return LogicSolution(keys, ours)


def _row(item: Item, problem_type: ProblemType, solutions: list[LogicSolution]) -> LogicRow:
    lengths = (4, 8) if problem_type.batched else (3, 7)
    match item.value:
        case (tuple(numbers), (int(position), int() | float() | str() as speed)):
            if not 0 <= position < len(solutions):
                raise item.error(f"this row names solution {position}, and the file has {len(solutions)}")
            if len(numbers) in lengths and all(type(each) is int and 0 <= each <= _LARGEST for each in numbers):
                solution = solutions[position]
                conditions = solution.ours.conditions_of(numbers) if solution.ours else None
                return LogicRow(
                    list(numbers), _speed(item, speed, solution), size_of(problem_type, numbers), solution, conditions
                )
    size = "M, N, batch, K" if problem_type.batched else "M, N, K"
    raise item.called("a row").must_be(f"[[{size}], [solution, speed]]")


def _speed(item: Item, given: float | str, solution: LogicSolution) -> float:
    """Reads a row's speed, even one such as 1e3, which YAML 1.1 takes for text.

    Tensile writes `.inf` where its timer gave no time. A row of ours always has one.
    """
    with suppress(ValueError, OverflowError):
        speed = float(given)
        if (speed == 0 or _LEAST_SPEED <= speed <= _LARGEST) if solution.ours else speed > -math.inf:
            return speed if isinstance(given, str) else given
    raise item.error("the speed of this row must be a number")


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _plain(value[key]) for key in sorted(value, key=str)}
    return (
        [_plain(each) for each in value]
        if isinstance(value, list)
        else int(value)
        if isinstance(value, bool)
        else value
    )
