"""A call's arguments and its `answer`, as the data of a job."""

import hashlib
import math
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelfarm.kernel_tuning.arrays import ELEMENT_TYPES, elements_of, on_host
from kernelfarm.kernel_tuning.errors import warn
from kernelfarm_kinds.user_kernels.definition import Array, Check, Fill, KernelArgument, LocalMemory, Scalar
from kernelfarm_kinds.user_kernels.formulas import evaluate
from kernelfarm_kinds.user_kernels.signature import Declared
from kernelfarm_shared.errors import InputError


class Arguments:
    """Holds the job's arguments, and the data files that they and the checks need, by their SHA-256."""

    def __init__(self, given: Any, declarations: set[tuple[Declared, ...]]) -> None:
        if not isinstance(given, list | tuple):
            raise InputError("arguments must be a list of NumPy arrays and scalars")
        self.given = list(given)
        self.files: dict[str, bytes] = {}
        # By their positions among the arguments.
        self.arrays = {at: array for at, each in enumerate(given) if (array := on_host(each)) is not None}
        fitting = sorted((each for each in declarations if len(each) == len(given)), key=str)
        if declarations and not fitting:
            warn(f"arguments has {len(given)} items, but the kernel declares {min(map(len, declarations))}")
        self.names = _names(fitting, len(given))
        self.stored = tuple(self._argument(at, [each[at] for each in fitting]) for at in range(len(given)))

    def symbols(self, cmem_args: Any) -> tuple[Array, ...]:
        if not isinstance(cmem_args or {}, Mapping):
            raise InputError("cmem_args must be a dict that gives each symbol an array")
        symbols = []
        for name, given in (cmem_args or {}).items():
            if (array := on_host(np.asarray(given) if isinstance(given, np.generic) else given)) is None:
                raise InputError(f"cmem_args: {name} must be a NumPy array or scalar, not a {type(given).__name__}")
            symbols.append(self._array(f"cmem_args[{name!r}]", name, array, "read"))
        return tuple(symbols)

    def checks(self, answer: Sequence[Any], atol: float) -> tuple[Check, ...]:
        checks = []
        for at, expected in enumerate(answer):
            if expected is not None and at in self.arrays:
                fill = self._fill(_expected_elements(f"answer[{at}]", expected, self.arrays[at]))
                checks.append(Check(argument=self.names[at], expected=fill, atol=atol))
            elif expected is not None and not _is_same_scalar(expected, self.given[at]):
                raise InputError(f"answer[{at}] must be None, as arguments[{at}] is no array and cannot change")
        fills = {each.name: each.fill for each in self.stored if isinstance(each, Array)}
        if checks and all(each.expected == fills[each.argument] for each in checks):
            warn("answer equals the arguments before the launch, so a kernel that does nothing would pass")
        return tuple(checks)

    def _argument(self, at: int, declared: list[Declared]) -> KernelArgument:
        place, name, given = f"arguments[{at}]", self.names[at], self.given[at]
        if type(given).__name__ == "LocalMemory":
            # This is PyOpenCL's. Importing it would load the drivers into the user's process.
            return LocalMemory(name=name, bytes=given.size)
        argument: Scalar | Array
        if at in self.arrays:
            is_read_only = declared and all(each.is_read_only for each in declared)
            argument = self._array(place, name, self.arrays[at], "read" if is_read_only else "unknown")
        else:
            argument = _scalar(place, name, given)
        is_record = at in self.arrays and self.arrays[at].dtype.fields
        if declared and not is_record and all(each.differs_from(argument.type) for each in declared):
            warn(f"{place} is {argument.type}, but the kernel declares {name} as {declared[0].type}")
        return argument

    def _array(self, place: str, name: str, array: NDArray[Any], access: str) -> Array:
        if array.dtype.hasobject or array.dtype.kind in "SU":
            raise InputError(f"{place} holds {array.dtype}, which a kernel cannot take")
        elements = elements_of(array)
        fields = {"type": elements.dtype.name, "count": len(elements), "fill": self._fill(elements), "access": access}
        return Array.model_validate({"name": name, **fields})

    def _fill(self, elements: NDArray[Any]) -> Fill:
        content = elements.view(np.uint8)
        if not len(elements):
            return Fill()
        step = elements.dtype.itemsize
        # The first few elements tell most arrays from a constant one.
        is_constant = all(np.array_equal(part[step:], part[:-step]) for part in (content[: 64 * step], content))
        if is_constant and (formula := _exact_formula(elements[0])):
            return Fill(formula=formula)
        digest = hashlib.sha256(content.data).hexdigest()
        if digest not in self.files:
            self.files[digest] = content.tobytes()
        return Fill(method="file", digests=(digest,))


def _names(declarations: list[tuple[Declared, ...]], count: int) -> list[str]:
    """Messages then speak of an argument as the source does."""
    names = [each.name for each in declarations[0]] if declarations else []
    are_usable = len(set(names)) == count and all(re.fullmatch(r"\w{1,100}", each, re.ASCII) for each in names)
    return names if are_usable else [f"argument_{at}" for at in range(count)]


def _scalar(place: str, name: str, given: Any) -> Scalar:
    if not isinstance(given, np.generic):
        if isinstance(given, int | float | complex):
            example = {bool: "bool_", int: "int32", complex: "complex64"}.get(type(given), "float32")
            raise InputError(
                f"{place} is a Python number, which has no size. Give it one, as in numpy.{example}({given})"
            )
        raise InputError(f"{place}: a {type(given).__name__} is not supported. Give a NumPy array or scalar")
    if given.dtype.name not in ELEMENT_TYPES:
        raise InputError(f"{place}: a scalar of type {given.dtype} is not supported. Pass it in an array")
    if (formula := _exact_formula(given)) is None:
        raise InputError(f"{place}: a NaN with a payload is not supported. Pass its bits as an integer")
    return Scalar.model_validate({"name": name, "type": given.dtype.name, "value": formula})


def _exact_formula(value: Any) -> str | None:
    """Returns a formula that gives these very bits, if there is one. As a JSON number, -0.0 would lose its sign."""
    if value.dtype.kind in "biu":
        return str(int(value))
    if value.dtype.kind == "c":
        formula = f"complex({_spelt(float(value.real))}, {_spelt(float(value.imag))})"
    else:
        formula = _spelt(float(value))
    return formula if np.array(evaluate(formula, {})).astype(value.dtype).tobytes() == value.tobytes() else None


def _spelt(number: float) -> str:
    return "-nan" if math.isnan(number) and math.copysign(1, number) < 0 else repr(number)


def _is_same_scalar(expected: Any, given: Any) -> bool:
    """What `run_kernel` returns can serve as an answer as it is."""
    return expected is given or (np.isscalar(expected) and np.isscalar(given) and bool(expected == given))


def _expected_elements(place: str, given: Any, argument: NDArray[Any]) -> NDArray[Any]:
    """Returns an answer in the argument's type and layout."""
    expected = on_host(given)
    expected = np.asarray(given) if expected is None else expected
    if expected.size != argument.size:
        raise InputError(f"{place} has {expected.size:,} elements, and its argument has {argument.size:,}")
    if argument.dtype.name not in ELEMENT_TYPES and elements_of(argument).dtype == np.uint8:
        raise InputError(f"{place}: elements of type {argument.dtype} cannot be compared. Give a verify function")
    if expected.dtype != argument.dtype:
        expected = _converted(place, expected, argument.dtype)
    return elements_of(expected.reshape(argument.shape), like=argument)


def _converted(place: str, expected: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Floats are rounded to the argument's type. Nothing else of the answer may be lost."""
    if dtype.name in ELEMENT_TYPES and expected.dtype.name in ELEMENT_TYPES:
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            converted = expected.astype(dtype)
            kept = converted == expected if dtype.kind in "biu" else np.isfinite(converted) == np.isfinite(expected)
        if kept.all() and (dtype.kind == "c" or not np.iscomplex(expected).any()):
            return converted
    raise InputError(f"{place} holds values of {expected.dtype} that its argument's {dtype} cannot hold")
