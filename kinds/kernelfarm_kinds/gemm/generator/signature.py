"""The parameters that all functions of a kernel take. The source declares them, and the launch plan passes them."""

from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from kernelfarm_kinds.gemm.datatypes import Scalar
from kernelfarm_kinds.gemm.generator.c_types import ARITHMETIC, STORAGE
from kernelfarm_kinds.gemm.operands import Operand, Role, operands_of
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.tiling import Tiling

_DIMENSIONS = {"m": "M", "n": "N", "batch": "batches", "k": "K"}


class Parameter(NamedTuple):
    # The name and the type of the launch plan's argument.
    name: str
    type: str
    # In OpenCL C.
    declaration: str


class Line(NamedTuple):
    """Parameters that the source declares on one line."""

    parameters: list[Parameter]
    comment: str = ""


def signature(tiling: Tiling) -> list[Line]:
    return [*_operands(tiling.problem_type), *_own_buffers(tiling), *_numbers(tiling)]


def pointee(operand: Operand) -> str:
    """Returns the C type that a pointer to the operand points to. problem.cl.j2 defines a_t, b_t and d_t."""
    element = STORAGE[operand.element] if isinstance(operand.element, Scalar) else f"{operand.element}_t"
    return element if operand.written else f"const {element}"


def _operands(problem_type: ProblemType) -> Iterator[Line]:
    for role, operands in groupby(operands_of(problem_type), lambda each: each.role):
        if role is not Role.MATRIX:
            yield Line([_buffer(each.name, f"{pointee(each)} *restrict {each.name}") for each in operands])
        elif problem_type.strided_batched:
            yield Line([_buffer(each.name, f"{pointee(each)} *restrict {each.name.upper()}") for each in operands])
        else:
            lists = [_buffer(each.name, f"const ulong *{each.name.upper()}") for each in operands]
            yield Line(lists, comment="lists of addresses")


def _own_buffers(tiling: Tiling) -> Iterator[Line]:
    """Declares the scratch memory and the tensor maps, which the launch plan defines."""
    for each in tiling.repacked:
        yield Line([_buffer(f"packed_{each.name}", f"{each.name}_t *restrict packed_{each.name}")])
    if tiling.merges:
        yield Line([_buffer("parts", "uchar *parts"), _buffer("arrivals", "uint *arrivals")])
    elif tiling.adds_parts_later:
        yield Line([_buffer("parts", f"{ARITHMETIC[tiling.problem_type.scalars.compute]} *restrict parts")])
    if tiling.mapped:
        yield Line([_buffer(f"map_{name}", f"const uchar *map_{name}") for name in tiling.mapped])


def _numbers(tiling: Tiling) -> Iterator[Line]:
    compute = tiling.problem_type.scalars.compute
    factor_type = "float32" if compute is Scalar.HALF else compute.dtype_name("ocp")
    factors = [Parameter(name, factor_type, f"{ARITHMETIC[compute]} {name}") for name in ("alpha", "beta")]
    dimensions = [Parameter(name, "int32", f"int {in_source}") for name, in_source in _DIMENSIONS.items()]
    matrices = [each.name for each in operands_of(tiling.problem_type, Role.MATRIX)]
    yield Line([*factors, *dimensions, *(_uint(f"ld{name}") for name in matrices)])
    yield Line([_ulong(f"stride_{name}") for name in matrices])
    yield Line([_ulong(f"offset_{name}") for name in matrices])
    for each in tiling.repacked:
        yield Line([_uint(f"packed_ld{each.name}"), _ulong(f"packed_stride_{each.name}")])


def _buffer(name: str, declaration: str) -> Parameter:
    return Parameter(name, "buffer", f"global {declaration}")


def _uint(name: str) -> Parameter:
    return Parameter(name, "int32", f"uint {name}")


def _ulong(name: str) -> Parameter:
    return Parameter(name, "int64", f"ulong {name}")
