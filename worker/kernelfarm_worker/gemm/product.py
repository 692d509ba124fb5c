"""One size of one problem type, in the terms of NumPy."""

from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from kernelfarm_shared.architectures import Float8Encoding
from kernelfarm_shared.gemm.datatypes import Scalar
from kernelfarm_shared.gemm.problem_type import ProblemType
from kernelfarm_shared.gemm.size import Size


@dataclass(frozen=True)
class Product:
    problem_type: ProblemType
    size: Size
    encoding: Float8Encoding

    def dtype(self, scalar: Scalar) -> np.dtype[Any]:
        return np.dtype(scalar.dtype_name(self.encoding))

    def limits(self, scalar: Scalar) -> Any:
        return ml_dtypes.finfo(self.dtype(scalar))  # type: ignore[no-untyped-call]
