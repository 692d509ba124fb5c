"""The configurations of a user's kernel, and the rules that reject some of them before anything is compiled."""

import math
from collections.abc import Sequence
from typing import Any

from kernelfarm_kinds.user_kernels.computed import flags_in, variables_of
from kernelfarm_kinds.user_kernels.definition import (
    KIND_OF,
    Array,
    Fill,
    KernelData,
    KernelJob,
    KernelProblem,
    Scalar,
)
from kernelfarm_kinds.user_kernels.formulas import FormulaError, evaluate, names_in
from kernelfarm_kinds.user_kernels.launching import block_of, size_variables, variables_for
from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.canonical import Json, canonical_json
from kernelfarm_shared.spaces import STARTING, Axis, Contest, Point, Problem, Rejection, SizeKey, Timing

# A larger space is searched under a budget, unless the job asks for all of it.
MOST_EXHAUSTIVE_CONFIGURATIONS = 10_000

RESTRICTION_FUNCTIONS = "restrictions given as functions"
THREAD_LIMIT = "thread limit"
BLOCK = "block"


class KernelSpace:
    """Implements `Space`."""

    def __init__(
        self, job: KernelJob, problem: KernelProblem, data: KernelData, sizes: list[SizeKey], architecture: Architecture
    ) -> None:
        self.sizes, self.data = sizes, data.model_dump(mode="json")
        self.problem = Problem(
            kind=KIND_OF[job.language], name=job.code.function, definition=problem.model_dump(mode="json")
        )
        self.timing = Timing(repeats=job.race_launches)
        self.axes = [Axis(name, values) for name, values in job.parameters]
        self.exhaustive = job.configurations <= MOST_EXHAUSTIVE_CONFIGURATIONS
        self._job, self._problem, self._most_threads = job, problem, architecture.max_threads
        self._size = size_variables(problem, sizes[0])
        # A restriction reads few parameters, so its verdicts repeat all over the space.
        self._restrictions: list[tuple[str, list[int], dict[Point, Rejection | None]]] = [
            (each, [at for at, axis in enumerate(self.axes) if axis.name in names_in(each)], {})
            for each in job.restrictions
        ]
        self.start = self._start_solution()
        self.contest = Contest(self.start, baseline_name=STARTING) if isinstance(self.start, dict) else Contest()

    def solution(self, point: Point) -> Json | Rejection:
        parameters = {axis.name: axis.values[index] for axis, index in zip(self.axes, point, strict=True)}
        for restriction, positions, verdicts in self._restrictions:
            if (key := tuple(point[at] for at in positions)) not in verdicts:
                verdicts[key] = _failed(restriction, self._size | parameters)
            if rejection := verdicts[key]:
                return rejection
        if not self._is_allowed(point) or variables_of(self._job.code.computed, parameters) is None:
            return Rejection(RESTRICTION_FUNCTIONS, "a function returned False")
        try:
            threads = math.prod(block_of(self._job.code, variables_for(self._problem, parameters)))
        except FormulaError as error:
            return Rejection(BLOCK, str(error))
        if threads > self._most_threads:
            return Rejection(THREAD_LIMIT, f"a block has {threads} threads, and the device allows {self._most_threads}")
        return parameters

    def first_points(self, size: SizeKey, compute_units: int) -> Sequence[Point]:
        return []

    def _start_solution(self) -> Json | Rejection | None:
        if not (start := self._job.start):
            return None
        # They are compared as JSON, because 1 and 1.0 are different macros.
        listed = ((list(map(canonical_json, axis.values)), canonical_json(start[axis.name])) for axis in self.axes)
        return self.solution(tuple(values.index(value) for values, value in listed))

    def _is_allowed(self, point: Point) -> bool:
        if self._job.allowed is None:
            return True
        place = 0
        for axis, index in zip(self.axes, point, strict=True):
            place = place * len(axis.values) + index
        return bool(flags_in(self._job.allowed)[place])


def _failed(restriction: str, variables: dict[str, Any]) -> Rejection | None:
    try:
        return None if evaluate(restriction, variables) else Rejection(restriction, "it is false")
    except FormulaError as error:
        # Another restriction often excludes the values that make this one divide by zero.
        return Rejection(restriction, str(error))


def spaces_of(job: KernelJob, sizes: Sequence[SizeKey], architecture: Architecture) -> list[KernelSpace]:
    """Returns one space for all of the sizes, unless their kernels, restrictions or data files differ."""
    code, size_names = job.code, set(job.size_names)
    problem = KernelProblem(
        language=job.language,
        code=code,
        size_names=job.size_names,
        signature=tuple((each.name, _plan_type(each)) for each in job.data.arguments),
        symbols=tuple(each.name for each in job.data.symbols),
        operations=job.operations,
    )
    own_kernels = any(names_in(each) & size_names for each in (*code.block, *code.defines.values()))
    own_restrictions = any(names_in(each) & size_names for each in job.restrictions)
    if not (own_kernels or own_restrictions or any(len(each.digests) > 1 for each in job.data.fills)):
        return [KernelSpace(job, problem, job.data, list(sizes), architecture)]
    return [
        KernelSpace(
            job,
            problem.model_copy(update={"fixed_size": size}) if own_kernels else problem,
            _data_for(job.data, job.sizes.index(size)),
            [size],
            architecture,
        )
        for size in sizes
    ]


def _plan_type(argument: object) -> str:
    if isinstance(argument, Scalar):
        return argument.type
    return "buffer" if isinstance(argument, Array) else "local"


def _data_for(data: KernelData, position: int) -> KernelData:
    """Keeps only the files of the size at this position."""

    def narrowed(part: Any, field: str) -> Any:
        fill: Fill | None = getattr(part, field, None)
        if fill is None or len(fill.digests) <= 1:
            return part
        return part.model_copy(update={field: fill.model_copy(update={"digests": (fill.digests[position],)})})

    fields = {"arguments": "fill", "symbols": "fill", "checks": "expected"}
    return data.model_copy(
        update={name: tuple(narrowed(each, field) for each in getattr(data, name)) for name, field in fields.items()}
    )
