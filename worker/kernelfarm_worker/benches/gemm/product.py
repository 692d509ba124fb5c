"""One size of one problem type, in the terms of NumPy."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

from kernelfarm_kinds.gemm.datatypes import Scalar
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_shared.architectures import Float8Encoding


@dataclass(frozen=True)
class Product:
    problem_type: ProblemType
    size: Size
    encoding: Float8Encoding

    def dtype(self, scalar: Scalar) -> np.dtype[Any]:
        return np.dtype(scalar.dtype_name(self.encoding))

    def limits(self, scalar: Scalar) -> Any:
        """Of a floating type, or of each part of a complex one."""
        return ml_dtypes.finfo(part_of(self.dtype(scalar)))  # type: ignore[no-untyped-call]

    @property
    def bias(self) -> NDArray[np.float64]:
        """The same small whole numbers in every case, and zeros for a type without one."""
        values = [-2.0, -1, 1, 2] if self.problem_type.bias else [0.0]
        return np.random.default_rng(self.size.m).choice(np.array(values), self.size.m)

    @property
    def scales(self) -> tuple[float, float]:
        """Powers of two, so that alpha can make up for them exactly."""
        return (4, 0.5) if self.problem_type.scaled else (1, 1)


def part_of(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def stored(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Integers have no NaN, so their poison is the largest value."""
    if dtype.kind == "i":
        limits = np.iinfo(dtype)
        values = np.nan_to_num(values, nan=limits.max).clip(limits.min, limits.max)
    with np.errstate(over="ignore", invalid="ignore"):
        return values.astype(dtype)
