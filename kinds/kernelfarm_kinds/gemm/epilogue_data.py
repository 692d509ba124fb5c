"""The values that validation gives to the operands of the epilogue, and what they do to the result."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelfarm_kinds.gemm.operands import Role, operands_of
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.size import Size


class EpilogueData(NamedTuple):
    """With these values, D = scale * alpha * op(A) op(B) * row and column scales + beta * C + addend."""

    # The elements of every operand that only the epilogue reads, by its name.
    values: dict[str, NDArray[np.float64]]
    scale: float
    # One number for each row of D.
    addend: NDArray[np.float64]
    row_scales: NDArray[np.float64]
    # One number for each column of D.
    column_scales: NDArray[np.float64]


def epilogue_data(problem_type: ProblemType, size: Size) -> EpilogueData:
    """Returns the same values every time for a problem type and a size."""
    random = np.random.default_rng(size.m)
    values, scale, addend = {}, 1.0, np.zeros(size.m)
    row_scales, column_scales = np.ones(size.m), np.ones(size.n)
    for operand in operands_of(problem_type):
        if not operand.test_values:
            continue
        drawn = random.choice(np.array(operand.test_values, np.float64), operand.layout(problem_type, size).elements)
        values[operand.name] = drawn
        match operand.role:
            case Role.ROW_ADDEND:
                addend += drawn
            case Role.TENSOR_SCALE:
                scale *= drawn.item()
            case Role.ROW_SCALE:
                row_scales *= drawn
            case Role.COLUMN_SCALE:
                column_scales *= drawn
    return EpilogueData(values, scale, addend, row_scales, column_scales)
