"""The table of operands: every buffer that the caller of a GEMM kernel gives it.

Signatures, launch plans, the epilogue, test buffers and known answers all derive from it. See docs/extending.md.
"""

from collections.abc import Callable
from enum import StrEnum
from operator import attrgetter
from typing import Any, NamedTuple

from kernelfarm_kinds.gemm import packing
from kernelfarm_kinds.gemm.datatypes import Scalar
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.size import Layout, Size


class Role(StrEnum):
    """The shape of an operand, and what a kernel does with it."""

    # A matrix with a leading dimension, a batch stride and an offset.
    MATRIX = "matrix"
    # One element for each row of D, which the epilogue adds last. It has the type of D.
    ROW_ADDEND = "row_addend"
    # One element, which multiplies alpha.
    TENSOR_SCALE = "tensor_scale"
    # One element for each row of D, or for each column, which multiplies alpha there.
    ROW_SCALE = "row_scale"
    COLUMN_SCALE = "column_scale"
    # Codes or scales that the main loop reads. They have no gaps, and `Operand.shape` says how many there are.
    QUANTISED = "quantised"
    # For each expert of a grouped product, the column at which its run ends and the next one's begins.
    ENDS = "ends"


class Operand(NamedTuple):
    # Launch plans call it so.
    name: str
    role: Role
    # Its elements have the type of "a", "b" or "d", or always the same type.
    element: str | Scalar
    # Whether a problem type has it.
    present: Callable[[ProblemType], bool] = lambda _: True
    written: bool = False
    # The operand that takes its place when a kernel computes the transposed product, from B and A.
    counterpart: str | None = None
    # Validation fills it from these. They keep results exact: small integers for addends, powers of two for scales.
    test_values: tuple[float, ...] = ()
    # The rows and the columns of an operand whose role does not give them.
    shape: Callable[[ProblemType, Size], tuple[int, int]] | None = None

    def scalar(self, problem_type: ProblemType) -> Scalar:
        if isinstance(self.element, Scalar):
            return self.element
        scalars = problem_type.scalars
        return {"a": scalars.a, "b": scalars.b, "d": scalars.dest}[self.element]

    def layout(self, problem_type: ProblemType, size: Size) -> Layout:
        if self.role is Role.MATRIX:
            return {"a": size.a, "b": size.b, "c": size.c, "d": size.d}[self.name]
        lengths = {Role.ROW_ADDEND: size.m, Role.TENSOR_SCALE: 1, Role.ROW_SCALE: size.m, Role.COLUMN_SCALE: size.n}
        rows, columns = self.shape(problem_type, size) if self.shape else (lengths[self.role], 1)
        return Layout(rows, columns, batch=1, leading=rows, batch_stride=0)


def _has_integers(problem_type: ProblemType) -> bool:
    return bool(problem_type.weight_bits)


def _float_scale(name: str, role: Role, option: str, **rest: Any) -> Operand:
    counterpart = {"scale_a": "scale_b", "scale_b": "scale_a"}[name]
    return Operand(name, role, Scalar.FLOAT, attrgetter(option), counterpart=counterpart, **rest)


# Kernels take them in this order. Of those that share a name, a problem type has at most one.
OPERANDS = (
    Operand("a", Role.MATRIX, "a", lambda each: not _has_integers(each), counterpart="b"),
    Operand("a", Role.QUANTISED, Scalar.INT32, _has_integers, counterpart="b", shape=packing.codes_shape),
    Operand("b", Role.MATRIX, "b", counterpart="a"),
    Operand("c", Role.MATRIX, "d"),
    Operand("d", Role.MATRIX, "d", written=True),
    Operand("bias", Role.ROW_ADDEND, "d", lambda each: each.bias, test_values=(-2, -1, 1, 2)),
    _float_scale("scale_a", Role.TENSOR_SCALE, "scaled", test_values=(4,)),
    _float_scale("scale_b", Role.TENSOR_SCALE, "scaled", test_values=(0.5,)),
    _float_scale("scale_a", Role.ROW_SCALE, "row_scales", test_values=(-2, -1, 1, 2)),
    _float_scale("scale_b", Role.COLUMN_SCALE, "row_scales", test_values=(-0.5, -0.25, 0.25, 0.5)),
    _float_scale("scale_a", Role.QUANTISED, "block_scales", shape=packing.block_scales_of_a),
    _float_scale("scale_b", Role.QUANTISED, "block_scales", shape=packing.block_scales_of_b),
    Operand("scale_a", Role.QUANTISED, "b", _has_integers, counterpart="scale_b", shape=packing.scales_shape),
    Operand("ends", Role.ENDS, Scalar.INT32, attrgetter("grouped"), shape=lambda _, size: (size.batch, 1)),
)


def operands_of(problem_type: ProblemType, role: Role | None = None) -> list[Operand]:
    """Returns the operands that a problem type has, or those of them with one role."""
    return [each for each in OPERANDS if each.present(problem_type) and role in (None, each.role)]
