"""Says what a job for a user's kernel would run, and counts what each restriction rejects."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from kernelfarm_kinds.user_kernels.computed import flags_in
from kernelfarm_kinds.user_kernels.definition import KernelJob
from kernelfarm_kinds.user_kernels.formulas import FormulaError, names_in, whole_number
from kernelfarm_kinds.user_kernels.space import BLOCK, RESTRICTION_FUNCTIONS, THREAD_LIMIT, spaces_of
from kernelfarm_kinds.user_kernels.submission import submitted_job
from kernelfarm_kinds.user_kernels.whole_space import TooMuchWork, WholeSpace
from kernelfarm_shared.architectures import GENERIC, Architecture
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.errors import InputError, Mistake
from kernelfarm_shared.kind import Outline
from kernelfarm_shared.phrases import counted
from kernelfarm_shared.spaces import Rejection, SizeKey, Submission

# In evaluations of a formula. This many take some seconds.
MOST_WORK_ON_A_SERVER = 300_000

_MOST_NOTES_ON_GRIDS = 10
_NO_REFERENCE = "this job has no reference, so no result will be validated"

Mask = NDArray[np.bool_]


@dataclass
class _Verdicts:
    """A configuration counts for the first rule that it fails."""

    rejected: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def plan_kernel(
    submission: Submission, architecture: Architecture, *, rules: bool = True, most_work: float = math.inf
) -> Json:
    """Returns what `kernelfarm plan --json` writes. Raises InputError rather than do more than `most_work`."""
    name, job = submission.name, submitted_job(submission)
    try:
        groups, notes = _groups_and_notes(job, architecture, rules=rules, most_work=most_work)
    except TooMuchWork:
        remedy = "Plan it without rules, or with 'kernelfarm plan', which has no such limit"
        raise InputError(Mistake(f"its restrictions take too long to count here. {remedy}", name)) from None
    about = {"file": name, "architecture": architecture.name, "language": job.language, "size_names": job.size_names}
    return about | {"notes": notes, "groups": groups}


def outline(submission: Submission, architecture: Architecture, most_work: float) -> Outline:
    """Returns the plan for a page, which leaves the rules out if they take more than `most_work`."""
    job = submitted_job(submission)
    try:
        return Outline(*_groups_and_notes(job, architecture, rules=True, most_work=most_work), rules_applied=True)
    except TooMuchWork:
        return Outline(*_groups_and_notes(job, architecture, rules=False, most_work=0), rules_applied=False)


def _groups_and_notes(
    job: KernelJob, architecture: Architecture, *, rules: bool, most_work: float
) -> tuple[list[Json], list[str]]:
    """Returns a group for the sizes that share their configurations, and the notes. Raises TooMuchWork."""
    notes = [*([] if job.data.is_validated else [_NO_REFERENCE]), *job.notes]
    common = {"problem_type": job.code.function, "permutations": job.configurations}
    if not rules:
        return [common | {"sizes": list(map(list, job.sizes))}], notes
    space, groups = WholeSpace(job.parameters, most_work), []
    for sizes in _alike_sizes(job):
        verdicts = (
            _walked(job, sizes[0], architecture, space)
            if job.code.computed
            else _counted(job, sizes, architecture, space)
        )
        notes += verdicts.notes
        counts = {"kernels": job.configurations - verdicts.rejected.total(), "duplicates": 0}
        rejections = {"rejected": dict(verdicts.rejected), "rejection_examples": verdicts.examples}
        groups.append(common | {"sizes": list(map(list, sizes))} | counts | rejections)
    return groups, notes


def kernel_count(job: KernelJob, most_work: float) -> int:
    """Counts the configurations that pass on any one size, at most. Raises TooMuchWork."""
    groups, _ = _groups_and_notes(job, GENERIC, rules=True, most_work=most_work)
    return max(int(each["kernels"]) for each in groups)


def _alike_sizes(job: KernelJob) -> list[list[SizeKey]]:
    read = frozenset().union(*map(names_in, (*job.restrictions, *job.code.block)))
    groups: dict[SizeKey, list[SizeKey]] = {}
    for size in job.sizes:
        key = tuple(number for name, number in zip(job.size_names, size, strict=True) if name in read)
        groups.setdefault(key, []).append(size)
    return list(groups.values())


def _counted(job: KernelJob, sizes: list[SizeKey], architecture: Architecture, space: WholeSpace) -> _Verdicts:
    verdicts, left = _Verdicts(), np.ones(space.shape, dtype=bool)
    for rule, read, passes in _rules(job, _named(job, sizes[0]), architecture, space):
        space.spend(left.size)
        failing = left & ~passes
        if (count := int(np.count_nonzero(failing))) or rule in job.restrictions:
            verdicts.rejected[rule] += count
            example = [
                f"{name}={value}" for name, value in space.configuration(int(failing.argmax())).items() if name in read
            ]
            text = f"such as {' '.join(example)}" if example else "all that were left"
            verdicts.examples.setdefault(rule, text if count else "it rejects none of those left")
        left &= passes
    without_grid = (_note_on_grid(job, size, left, space) for size in sizes)
    verdicts.notes += itertools.islice(filter(None, without_grid), _MOST_NOTES_ON_GRIDS)
    return verdicts


def _rules(
    job: KernelJob, size: Mapping[str, int], architecture: Architecture, space: WholeSpace
) -> Iterator[tuple[str, frozenset[str], Mask]]:
    """Yields each rule in the order of `KernelSpace.solution`, with the names that it reads and where it passes."""
    for restriction in job.restrictions:
        yield restriction, names_in(restriction), space.truth(restriction, size)
    if job.allowed is not None:
        flags = np.frombuffer(flags_in(job.allowed), dtype=np.uint8).reshape(space.shape)
        yield RESTRICTION_FUNCTIONS, frozenset(dict(job.parameters)), flags != 0
    threads = reduce(np.multiply, (space.counts(each, size) for each in job.code.block))
    read = frozenset().union(*map(names_in, job.code.block))
    yield BLOCK, read, ~np.isnan(threads)
    yield THREAD_LIMIT, read, threads <= architecture.max_threads


def _note_on_grid(job: KernelJob, size: SizeKey, left: Mask, space: WholeSpace) -> str | None:
    variables = _named(job, size)
    lacks_grid = reduce(np.logical_or, (np.isnan(space.counts(each, variables)) for each in job.code.grid))
    if not lacks_grid.any():
        return None
    space.spend(left.size)
    if not (count := int(np.count_nonzero(skipped := left & lacks_grid))):
        return None
    note = f"the size {'x'.join(map(str, size))} skips {counted(count, 'kernel')} whose grid is not whole"
    try:
        for formula in job.code.grid:
            whole_number(formula, variables | space.configuration(int(skipped.argmax())), least=1)
    except FormulaError as error:
        return f"{note}, such as {error}"
    return note


def _walked(job: KernelJob, size: SizeKey, architecture: Architecture, budget: WholeSpace) -> _Verdicts:
    """Asks about one configuration after another, as what the user's functions computed is in a table."""
    budget.spend_evaluations(job.configurations)
    (space,), verdicts = spaces_of(job, [size], architecture), _Verdicts()
    for point in itertools.product(*(range(len(axis.values)) for axis in space.axes)):
        if isinstance(rejection := space.solution(point), Rejection):
            verdicts.rejected[rejection.rule] += 1
            verdicts.examples.setdefault(rejection.rule, rejection.message)
    return verdicts


def _named(job: KernelJob, size: SizeKey) -> dict[str, int]:
    return dict(zip(job.size_names, size, strict=True))
