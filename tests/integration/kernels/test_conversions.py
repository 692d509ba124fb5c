"""The kernels' own conversions of narrow floats, against ml_dtypes on every bit pattern."""

import ml_dtypes
import numpy as np
import pytest

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.resolve import resolve
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_shared.architectures import GENERIC
from tests.integration.kernels.products import Product

PLAIN = {"WorkGroup": (8, 1, 1), "ThreadTile": (2, 1), "DepthU": 1, "PrefetchGlobalRead": 0}


@pytest.mark.parametrize(
    ("letters", "encoding"),
    [("HHS", "ocp"), ("BBS", "ocp"), ("F8F8S", "ocp"), ("B8B8S", "ocp"), ("F8F8S", "fnuz"), ("B8B8S", "fnuz")],
)
def test_every_value_is_read_and_its_multiples_round_to_nearest_even(cpu_queue, letters, encoding):
    architecture = GENERIC.model_copy(update={"float8_encoding": encoding})
    problem_type = ProblemType.from_letters(letters, "NN")
    product = Product(cpu_queue, problem_type, resolve(problem_type, PLAIN, architecture), architecture, spare=0)
    dtype = product.dtypes[0]
    size = Size.of(problem_type, (256**dtype.itemsize, 1, 1, 1))
    with np.errstate(invalid="ignore", over="ignore"):
        every = np.arange(size.m, dtype=f"u{dtype.itemsize}").view(dtype).astype(np.float32).reshape(1, -1, 1)
        for alpha in (1.0, 1.5, 0.3125, -77.7):
            exact = np.float32(alpha) * every.ravel()
            if dtype.itemsize == 1:
                largest = float(ml_dtypes.finfo(dtype).max)
                exact = np.clip(exact, -largest, largest)
            result = product.run(size, every, np.ones((1, 1, 1)), every, alpha, 0.0)
            np.testing.assert_array_equal(result.astype(np.float32), exact.astype(dtype).astype(np.float32))
