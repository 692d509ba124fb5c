"""Checks that the parts of a job for a user's kernel fit together, and makes its submission."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from functools import lru_cache

from kernelfarm_kinds.user_kernels.computed import flags_in, names_of
from kernelfarm_kinds.user_kernels.definition import (
    KIND_OF,
    Array,
    Fill,
    KernelCode,
    KernelJob,
    LocalMemory,
    Scalar,
)
from kernelfarm_kinds.user_kernels.formulas import Formula, FormulaError, names_in, whole_number
from kernelfarm_shared.canonical import canonical_json
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.spaces import Submission

# Where in a `KernelJob` something lies, as in ("data", "arguments", 2, "count").
Place = tuple[str | int, ...]


class Misfit(InputError):
    """A part of a job that does not fit the rest. A reader of files turns its place into a line."""

    def __init__(self, place: Place, message: str) -> None:
        super().__init__(message)
        self.place = place


def checked_submission(name: str, job: KernelJob) -> Submission:
    """Raises Misfit."""
    _check_names(job)
    _check_sizes(job)
    _check_start(job)
    parameters = [each for each, _ in job.parameters]
    for position, restriction in enumerate(job.restrictions):
        _check_formula(("restrictions", position), restriction, [*job.size_names, *parameters])
    if job.allowed is not None and len(flags_in(job.allowed)) != job.configurations:
        raise Misfit(("allowed",), "there must be one flag for each configuration")
    variables = [*job.size_names, *parameters, *names_of(job.code.computed)]
    _check_code(("code",), job, job.code, variables)
    if job.data.reference:
        _check_code(("data", "reference"), job, job.data.reference, job.size_names)
    _check_data(job, variables)
    if job.operations is not None:
        _check_count(("operations",), job, job.operations)
    definition = job.model_dump(mode="json")
    return Submission(kind=KIND_OF[job.language], name=name, definition=definition, data=tuple(job.data.digests))


def submitted_job(submission: Submission) -> KernelJob:
    return _job_in(canonical_json(submission.definition))


@lru_cache(maxsize=8)
def _job_in(definition: str) -> KernelJob:
    return KernelJob.model_validate_json(definition)


def _check_names(job: KernelJob) -> None:
    _check_distinct(("parameters",), [*job.size_names, *(name for name, _ in job.parameters)], "a size or a parameter")
    _check_distinct(("data", "arguments"), [each.name for each in job.data.arguments], "an argument")
    _check_distinct(("data", "symbols"), [each.name for each in job.data.symbols], "a symbol")
    for position, (name, values) in enumerate(job.parameters):
        _check_distinct(("parameters", position), map(canonical_json, values), f"a value of {name}")


def _check_distinct(place: Place, names: Iterable[str], what: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise Misfit(place, f"{name} is given twice as {what}")


def _check_sizes(job: KernelJob) -> None:
    for position, size in enumerate(job.sizes):
        if len(size) != len(job.size_names) or not all(0 <= each < 1 << 53 for each in size):
            raise Misfit(("sizes", position), f"a size needs a whole number for each of {', '.join(job.size_names)}")
    _check_distinct(("sizes",), ["x".join(map(str, size)) for size in job.sizes], "a size")


def _check_start(job: KernelJob) -> None:
    if job.start is None:
        return
    choices = dict(job.parameters)
    for name, value in job.start.items():
        if name not in choices:
            raise Misfit(("start", name), _unknown("parameter", name, list(choices)))
        if canonical_json(value) not in map(canonical_json, choices[name]):
            raise Misfit(("start", name), f"{value!r:.60} is not a value of {name}. Add it under parameters")
    if missing := [name for name in choices if name not in job.start]:
        raise Misfit(("start",), f"start needs a value for every parameter. Add {', '.join(missing)}")


def _check_code(place: Place, job: KernelJob, code: KernelCode, variables: Iterable[str]) -> None:
    for field in ("block", "grid"):
        for position, formula in enumerate(getattr(code, field)):
            _check_formula((*place, field, position), formula, variables)
    for name, formula in code.defines.items():
        _check_formula((*place, "defines", name), formula, variables)
    _check_formula((*place, "shared_bytes"), code.shared_bytes, variables)
    if code.shared_bytes and job.language != "cuda":
        raise Misfit((*place, "shared_bytes"), "only CUDA has dynamic shared memory. In OpenCL, pass local memory")


def _check_data(job: KernelJob, variables: list[str]) -> None:
    data = job.data
    for position, argument in enumerate(data.arguments):
        place = "data", "arguments", position
        # The reference kernel takes the same arguments, and has no parameters.
        known = job.size_names if data.reference else variables
        if isinstance(argument, Scalar):
            _check_formula((*place, "value"), argument.value, known)
        elif isinstance(argument, LocalMemory):
            if job.language != "opencl":
                raise Misfit(place, "only OpenCL takes local memory as an argument. In CUDA, give shared bytes")
            _check_formula((*place, "bytes"), argument.bytes, known)
        else:
            _check_array(place, job, argument)
    for position, symbol in enumerate(data.symbols):
        if job.language != "cuda":
            raise Misfit(("data", "symbols", position), "only CUDA has symbols. In OpenCL, pass a constant pointer")
        _check_array(("data", "symbols", position), job, symbol)
    arrays = [each.name for each in data.arrays]
    for position, check in enumerate(data.checks):
        if check.argument not in arrays:
            raise Misfit(("data", "checks", position), _unknown("array", check.argument, arrays))
        if check.expected:
            _check_fill(("data", "checks", position, "expected"), job, check.expected)
        elif not data.reference:
            raise Misfit(("data", "checks", position), f"{check.argument} needs expected values or a reference kernel")
    if unknown := set(data.verified).difference(arrays):
        raise Misfit(("data", "verified"), _unknown("array", min(unknown), arrays))
    if data.reference and all(each.expected for each in data.checks):
        raise Misfit(("data", "reference"), "no array is compared with the reference kernel's. Say which it writes")


def _check_array(place: Place, job: KernelJob, array: Array) -> None:
    _check_count((*place, "count"), job, array.count)
    _check_fill((*place, "fill"), job, array.fill)


def _check_fill(place: Place, job: KernelJob, fill: Fill) -> None:
    _check_formula(place, fill.formula, ["i", *job.size_names])
    if len(fill.digests) not in ((1, len(job.sizes)) if fill.method == "file" else (0,)):
        raise Misfit(place, f"give one file for all sizes, or one for each of the {len(job.sizes)}")
    if fill.method == "uniform" and fill.low >= fill.high:
        raise Misfit(place, f"random values need a range whose start, {fill.low:g}, is below its end, {fill.high:g}")


def _check_count(place: Place, job: KernelJob, formula: Formula) -> None:
    _check_formula(place, formula, job.size_names)
    with _at(place):
        for size in job.sizes:
            whole_number(formula, dict(zip(job.size_names, size, strict=True)))


def _check_formula(place: Place, formula: Formula, variables: Iterable[str]) -> None:
    if unknown := names_in(formula).difference(variables):
        raise Misfit(place, f"{formula!r:.200}: {_unknown('name', min(unknown), list(variables))}")


def _unknown(what: str, name: str, known: list[str]) -> str:
    if close := get_close_matches(name, known, n=1):
        return f"unknown {what} {name!r}. Did you mean {close[0]!r}?"
    return f"unknown {what} {name!r}. Here there are {', '.join(known) or 'none'}"


@contextmanager
def _at(place: Place) -> Iterator[None]:
    try:
        yield
    except FormulaError as error:
        raise Misfit(place, str(error)) from None
