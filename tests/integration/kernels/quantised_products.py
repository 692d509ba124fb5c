"""Runs a kernel for integer weights or block scales, and compares all that it wrote with NumPy."""

import random

import ml_dtypes  # noqa: F401
import numpy as np

from kernelfarm import Library
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.promises import broken_promise
from kernelfarm_kinds.gemm.size import Size
from tests.integration.kernels.products import UNTOUCHED, Product, matrix_view, stored
from tests.integration.kernels.samples import solution_on

# Between them they have each width, group and kind of zero with each type of input.
INTEGER_TYPES = ["BBS+int4g128", "HHS+int4g32+zeros+bias", "BBS+int4g64+offsets", "BBS+int8row+zeros+bias"]
INTEGER_TYPES += [
    "HHS+int8g64+offsets",
    "BBS+int4row+zeros",
    "HHS+int4g128+offsets",
    "BBS+int8g32",
    "HHS+int8g128+zeros",
]
BLOCK_TYPES = ["F8BS+blockscales", "B8F8HS+blockscales+bias", "F8SS+blockscales"]
TYPES = INTEGER_TYPES + BLOCK_TYPES

_COMMON = {
    "WorkGroupMapping": [1, 2],
    "GlobalSplitU": [1, 1, 2, 3],
    "GlobalSplitUAlgorithm": ["MultipleBuffer", "MultipleBufferSingleKernel", "MultipleBufferSingleKernel"],
    "StreamK": [0, 0, 0, 2],
    "PersistentKernel": [0, 0, 1],
    "PrefetchGlobalRead": [1, 2, 3],
}
# Each warp's bands and blocks of tokens, and the warps along M and N.
_WAVES = (2, 1, 1, 1), (3, 1, 1, 1), (1, 1, 3, 1), (2, 2, 2, 1), (1, 3, 1, 2)
_CHOICES = {
    "vector": {"WorkGroup": [(8, 2, 1), (4, 1, 4), (16, 2, 2)], "ThreadTile": [(2, 1), (4, 2), (2, 3)]},
    "mma": {
        "MatrixInstruction": [(16, 8, 16, 1, 1, *shape) for shape in _WAVES],
        "WorkGroup": [(32, 1, 1), (32, 1, 2), (32, 1, 4)],
        "WarpgroupColumns": [0, 1, 4],
        "ScaleSums": [False, True],
    },
    "wgmma": {
        "MatrixInstruction": [
            (64, n, 16, 1, 1, repeats, 1, groups, 1) for n, repeats, groups in ((8, 1, 1), (16, 2, 1), (24, 1, 3))
        ],
        "DepthU": [128, 256],
        "NonTemporalA": [0, 1],
    },
}


def sample(path, seed, architecture):
    problem_type = ProblemType.from_letters(TYPES[seed % len(TYPES)], "TN")
    return problem_type, solution_on(path, _COMMON | _CHOICES[path], problem_type, architecture, random.Random(seed))


def integer_weights(problem_type, outputs, inputs, random):
    """Returns the arguments of `Library.pack`, and the weights that they mean. Each fits a bfloat16 exactly."""
    bits, dtype = problem_type.weight_bits, problem_type.scalars.a.dtype_name("ocp")
    length = problem_type.group or inputs
    shape = outputs, -(-inputs // length)
    codes = random.integers(1 << bits, size=(outputs, inputs), dtype=np.uint8)
    scales = random.choice([0.25, 0.5, -0.5, 1] if bits == 8 else [0.25, 0.75, 1, -1.25, 3], shape)
    zeros = random.integers(1 << bits, size=shape, dtype=np.uint8) if problem_type.zeros else None
    offsets = scales * random.integers(-9, 9, shape) if problem_type.offsets else None

    def spread(numbers, default):
        return default if numbers is None else numbers.astype(float).repeat(length, axis=1)[:, :inputs]

    weights = spread(scales, 1) * (codes - spread(zeros, 2.0 ** (bits - 1))) + spread(offsets, 0)
    arguments = {"codes": codes, "scales": scales.astype(dtype), "bits": bits, "group": problem_type.group}
    return arguments | {"zeros": zeros, "offsets": None if offsets is None else offsets.astype(dtype)}, weights


def block_scaled(values, rows, random):
    """Returns a scale for each `rows` by 128 of the values, and the values times their scales."""
    scales = random.choice([0.25, 0.75, 1, -1.25, 3], (-(-len(values) // rows), -(-values.shape[1] // 128)))
    return scales.astype(np.float32), values * scales.repeat(rows, 0).repeat(128, 1)[: len(values), : values.shape[1]]


class QuantisedProduct(Product):
    def check(self, m, n, k, gap=0, beta=-1):
        """Returns False if the size breaks a promise."""
        problem_type, runner, random = self.problem_type, self.runner, np.random.default_rng([m, n, k])
        lda = k + gap * problem_type.block_scales
        size = Size.of(problem_type, (m, n, 1, k, m + gap, m + gap, lda, k + gap))
        if broken_promise(problem_type, self.solution, size):
            return False
        inputs, c, bias = (random.integers(-2, 3, each).astype(float) for each in ((n, k), (m, n), (m, 1)))
        hosts = {"b": stored(inputs.T, size.b, self.dtypes[1], self.spare), "bias": bias.astype(self.dtypes[2]).ravel()}
        hosts["c"] = stored(c if beta else c * np.nan, size.c, self.dtypes[2], self.spare)
        if problem_type.weight_bits:
            arguments, weights = integer_weights(problem_type, m, k, random)
            packed = Library.pack(**arguments)
            hosts |= {"a": packed.codes, "scale_a": np.append(packed.scales, np.full(16, np.nan, self.dtypes[1]))}
        else:
            weights = random.integers(-2, 3, (m, k)).astype(float)
            hosts["a"] = stored(weights.T, size.a, self.dtypes[0], self.spare)
            hosts["scale_a"], weights = block_scaled(weights, 128, random)
            hosts["scale_b"], inputs = block_scaled(inputs, 1, random)
        hosts["d"] = d = np.full((size.d.elements + self.spare) * self.dtypes[2].itemsize, UNTOUCHED, np.uint8)
        buffers = {name: runner.upload(each.ravel()) for name, each in hosts.items()}
        runner.multiply(size.variables, {"alpha": 0.5, "beta": beta}, buffers)
        runner.download(buffers["d"], d)

        expected = (0.5 * weights @ inputs.T + beta * c + bias * problem_type.bias).astype(self.dtypes[2])
        result, described = matrix_view(d.view(self.dtypes[2]), size.d), f"{size.key} {self.solution.to_json()}"
        np.testing.assert_array_equal(result[0].astype(float), expected.astype(float), err_msg=described)
        result[...] = np.full(result.itemsize, UNTOUCHED, np.uint8).view(result.dtype)[0]
        assert (d == UNTOUCHED).all(), f"wrote outside D: {described}"
        return True

    def check_awkward_sizes(self):
        (m, n), k = self.solution.macro_tile, self.solution.depth_u
        ran = [self.check(2 * m, n, 5 * k, beta=0), self.check(m + 19, n + 1, 2 * k + 176, gap=16)]
        ran += [self.check(1, 1, 16), self.check(131, 2, 133, gap=1)]
        assert all(ran[:3])
