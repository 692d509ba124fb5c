"""Grouped products, whose kernels find each expert's columns themselves."""

import random

import numpy as np
import pytest

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.resolve import resolve
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_shared.architectures import ARCHITECTURES, GENERIC
from tests.integration.kernels import samples
from tests.integration.kernels.emulation.nvidia import EmulatedNvidia
from tests.integration.kernels.products import Product, matrix_view, stored

SM_90 = ARCHITECTURES["sm_90"]
M, K = 72, 136
# Each has the count of columns, and then of each expert's. Columns that no expert has stay as they were.
SPREADS = [
    (5, [0, 0, 1, 0, 3, 0] + [0] * 300 + [1, 0]),
    (13, [10, 0, 2] + [0] * 20),
    (170, [0, 65, 1, 0, 16, 8, 70, 0]),
    (9, [9]),
    (4, [0, 0]),
]


def multiplied(product, columns, ends):
    """Returns D, the weights of each expert, and the tokens. C is 1."""
    problem_type, runner, random = product.problem_type, product.runner, np.random.default_rng(0)
    size = Size.of(problem_type, (M, columns, len(ends), K))
    weights, tokens = random.integers(-1, 2, (len(ends), M, K), np.int8), random.integers(-1, 2, (K, columns))
    values = weights.mT if problem_type.transpose_a else weights, tokens, np.ones(1), np.full(1, 99)
    dtypes = *product.dtypes[:3], product.dtypes[2]
    layouts = size.a, size.b, size.c, size.d
    hosts = {name: stored(*rest, product.spare) for name, *rest in zip("abcd", values, layouts, dtypes, strict=True)}
    buffers = {name: runner.upload(each) for name, each in (hosts | {"ends": np.array(ends, np.int32)}).items()}
    runner.multiply(size.variables, {"alpha": 1, "beta": 2}, buffers)
    runner.download(buffers["d"], hosts["d"].view(np.uint8))
    assert np.isnan(hosts["d"][size.d.elements :].astype(float)).all(), "it wrote past D"
    return matrix_view(hosts["d"], size.d)[0].astype(float), weights, tokens


def check_spreads(product):
    for columns, counts in SPREADS:
        result, weights, tokens = multiplied(product, columns, np.cumsum(counts))
        expected = np.full((M, columns), 99)
        for column, expert in enumerate(np.repeat(np.arange(len(counts)), counts)):
            expected[:, column] = weights[expert] @ tokens[:, column] + 2
        np.testing.assert_array_equal(result, expected, err_msg=f"{counts} {product.solution.to_json()}")
    # NaN lies beyond the operands, so a stray read would show too.
    for ends in ([-5, 2**31 - 1, 3], [30, 2, 41], [-(2**31), 0, -1]):
        assert np.isfinite(multiplied(product, 40, ends)[0]).all()


def product_of(machine, architecture, transposes, parameters):
    problem_type = ProblemType.from_letters("BBS+grouped", transposes)
    return Product(machine, problem_type, resolve(problem_type, parameters, architecture), architecture)


def test_any_spread_matches_numpy_on_the_cpu(cpu_queue):
    parameters = {"WorkGroup": (8, 4, 1), "ThreadTile": (1, 2), "PrefetchGlobalRead": 0, "DepthU": 4}
    check_spreads(product_of(cpu_queue, GENERIC, "TN", parameters))


@pytest.mark.parametrize(
    ("transposes", "parameters"),
    [
        ("TN", {"MatrixInstruction": (48, 64, 16, 1, 1, 1, 1, 1, 1), "WarpgroupColumns": 8, "GlobalSplitU": 2}),
        ("NN", {"MatrixInstruction": (64, 64, 16, 1, 1, 1, 1, 1, 1), "PersistentKernel": 1}),
        ("TN", {"MatrixInstruction": (16, 16, 16, 1, 1, 1, 1, 2, 1), "GlobalReadVectorWidth": 8}),
    ],
    ids=["wgmma", "persistent wgmma", "mma"],
)
def test_any_spread_matches_numpy_on_emulated_tensor_cores(transposes, parameters):
    check_spreads(product_of(EmulatedNvidia, SM_90, transposes, parameters))


def random_product(machine, kind, seed):
    problem_type = ProblemType.from_letters("BBS+grouped", "TN" if seed % 2 else "NN")
    choices = samples.COMMON | samples.CHOICES[kind] | {"LoopTail": [True], "AssertFree0ElementMultiple": [1]}
    solution = samples.solution_on(
        kind if "mma" in kind else "vector", choices, problem_type, SM_90, random.Random(seed)
    )
    return Product(machine, problem_type, solution, SM_90)


@pytest.mark.gpu
@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", ["vector", "direct", "mma", "wgmma"])
def test_any_spread_matches_numpy_on_a_card(hopper_queue, kind, seed):
    check_spreads(random_product(hopper_queue, kind, seed))
