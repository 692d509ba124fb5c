"""From a call's arrays to the kernel that takes them, and the layout of the result."""

from collections.abc import Collection
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401  (gives NumPy the narrow types)
import numpy as np

from kernelfarm_kinds.releases.catalogue import Arrangement, Catalogue, Request
from kernelfarm_runtime.library.operands import Operands, host_orders
from kernelfarm_shared.errors import InputError

MOST_REMEMBERED = 4096
_SPECIAL_FACTORS = 0, 1, -1


class Arranged(NamedTuple):
    request: Request
    arrangement: Arrangement
    # Of the result. Strides are in bytes.
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]


def factor_key(factor: complex) -> object:
    """All that the choice of a kernel depends on."""
    return factor if factor in _SPECIAL_FACTORS else factor.__class__


def arranged(catalogue: Catalogue, without: Collection[str], operands: Operands, asked: Request) -> Arranged:
    if isinstance(operands.a, np.ndarray):
        requests = list(host_orders(operands, asked._replace(in_place=operands.c is None)))
    else:
        requests = [(0, asked._replace(in_place=operands.c is None or operands.c is operands.out))]
    tried = ((catalogue.arrange(each, without), moved, each) for moved, each in requests)
    found = [(arrangement, moved, each) for arrangement, moved, each in tried if arrangement]
    shape = operands.result_shape
    if not found:
        raise InputError(
            f"no kernel takes these arrays, with a result of {shape}. The rows or the columns of each must be "
            "contiguous, c and out in the same order, and a bias along the contiguous axis of out"
        )
    arrangement, _, request = min(found, key=lambda each: (each[0].rank, each[1], each[0].choice.expected_ns))
    problem_type = arrangement.choice.table.problem_type
    dtype = np.dtype(catalogue.dtypes(problem_type)[2])
    if operands.bias is not None and operands.bias.dtype != dtype:
        raise InputError(f"bias is {operands.bias.dtype}, and must have the type of the result, {dtype}")
    _check_factors(problem_type.scalars.compute.dtype_name("ocp"), request)
    size = arrangement.size
    steps = size.m * size.n, *((size.m, 1) if arrangement.swapped else (1, size.m))
    strides = tuple(dtype.itemsize * each for each in steps[-len(shape) :])
    return Arranged(request, arrangement, shape, strides, dtype)


def _check_factors(compute: str, request: Request) -> None:
    for name, factor in (("alpha", request.alpha), ("beta", request.beta)):
        if factor not in _SPECIAL_FACTORS and not np.can_cast(type(factor), compute, "same_kind"):
            raise InputError(
                f"{name} is {factor!r}, and these kernels compute in {compute}. Give a number of that kind"
            )
