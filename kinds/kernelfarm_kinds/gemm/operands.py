"""The table of operands: every buffer that the caller of a GEMM kernel gives it.

Signatures, launch plans, the epilogue, test buffers and known answers all derive from it. See docs/extending.md.
"""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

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

    def scalar(self, problem_type: ProblemType) -> Scalar:
        if isinstance(self.element, Scalar):
            return self.element
        scalars = problem_type.scalars
        return {"a": scalars.a, "b": scalars.b, "d": scalars.dest}[self.element]

    def layout(self, size: Size) -> Layout:
        if self.role is Role.MATRIX:
            return {"a": size.a, "b": size.b, "c": size.c, "d": size.d}[self.name]
        rows = {Role.ROW_ADDEND: size.m, Role.TENSOR_SCALE: 1}[self.role]
        return Layout(rows, columns=1, batch=1, leading=rows, batch_stride=0)


# Kernels take them in this order.
OPERANDS = (
    Operand("a", Role.MATRIX, "a", counterpart="b"),
    Operand("b", Role.MATRIX, "b", counterpart="a"),
    Operand("c", Role.MATRIX, "d"),
    Operand("d", Role.MATRIX, "d", written=True),
    Operand("bias", Role.ROW_ADDEND, "d", lambda each: each.bias, test_values=(-2, -1, 1, 2)),
    Operand(
        "scale_a", Role.TENSOR_SCALE, Scalar.FLOAT, lambda each: each.scaled, counterpart="scale_b", test_values=(4,)
    ),
    Operand(
        "scale_b", Role.TENSOR_SCALE, Scalar.FLOAT, lambda each: each.scaled, counterpart="scale_a", test_values=(0.5,)
    ),
)


def operands_of(problem_type: ProblemType, role: Role | None = None) -> list[Operand]:
    """Returns the operands that a problem type has, or those of them with one role."""
    return [each for each in OPERANDS if each.present(problem_type) and role in (None, each.role)]
