"""One size of one problem type, in the terms of NumPy."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kernelfarm_kinds.gemm.datatypes import Scalar
from kernelfarm_kinds.gemm.epilogue_data import EpilogueData, epilogue_data
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.numpy_types import dtype_named, float_limits
from kernelfarm_shared.architectures import Float8Encoding


@dataclass(frozen=True)
class Product:
    problem_type: ProblemType
    size: Size
    encoding: Float8Encoding

    def dtype(self, scalar: Scalar) -> np.dtype[Any]:
        return dtype_named(scalar.dtype_name(self.encoding))

    def limits(self, scalar: Scalar) -> Any:
        """Of a floating type, or of each part of a complex one."""
        return float_limits(part_of(self.dtype(scalar)))

    @cached_property
    def epilogue(self) -> EpilogueData:
        """The operands that are not matrices. They have the same values in every case."""
        return epilogue_data(self.problem_type, self.size)


def part_of(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def stored(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Integers have no NaN, so their poison is the largest value."""
    if dtype.kind == "i":
        limits = np.iinfo(dtype)
        values = np.nan_to_num(values, nan=limits.max).clip(limits.min, limits.max)
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(dtype)
