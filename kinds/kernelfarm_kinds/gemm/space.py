"""The candidates of one size group: every combination of its parameters' values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.resolve import resolve
from kernelfarm_kinds.gemm.solution import Solution
from kernelfarm_kinds.gemm.timed_data import TimedData
from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.spaces import Axis, Contest, Point, Problem, Rejection, SizeKey, Timing


@dataclass(frozen=True)
class GemmSpace:
    """An axis holds the values of the parameter that it is named after.

    It may instead hold mappings of several parameters, as Tensile's `Groups` do. Later axes override earlier ones.
    """

    problem_type: ProblemType
    architecture: Architecture
    sizes: Sequence[SizeKey]
    axes: Sequence[Axis]
    timing: Timing = field(default_factory=Timing)
    timed_data: TimedData = field(default_factory=TimedData)
    exhaustive: bool = True
    contest: Contest = field(default_factory=Contest)

    @cached_property
    def problem(self) -> Problem:
        return self.problem_type.to_problem()

    @property
    def data(self) -> Json:
        return self.timed_data.model_dump(mode="json")

    def parameters(self, point: Point) -> Json:
        parameters: Json = {}
        for axis, index in zip(self.axes, point, strict=True):
            value = axis.values[index]
            parameters.update(value if isinstance(value, dict) else {axis.name: value})
        return parameters

    def resolve(self, point: Point) -> Solution | Rejection:
        return resolve(self.problem_type, self.parameters(point), self.architecture)

    def solution(self, point: Point) -> Json | Rejection:
        resolved = self.resolve(point)
        return resolved if isinstance(resolved, Rejection) else resolved.to_json()

    def first_points(self, size: SizeKey, compute_units: int) -> Sequence[Point]:
        return ()
