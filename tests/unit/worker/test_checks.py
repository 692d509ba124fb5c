"""The inputs, references and tolerances, against products that NumPy computes in each type's own precision."""

import numpy as np
import pytest

from kernelfarm_kinds.gemm.datatypes import Scalar
from kernelfarm_kinds.gemm.problem_type import TRIPLES, ProblemType
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.gemm.timed_data import Fill, TimedData
from kernelfarm_shared.architectures import KernelPath
from kernelfarm_worker.benches.bench import WrongResult
from kernelfarm_worker.benches.gemm.bench import smaller_size
from kernelfarm_worker.benches.gemm.cases import exact_case, extreme_cases, real_case
from kernelfarm_worker.benches.gemm.patterns import rounded
from kernelfarm_worker.benches.gemm.product import Product
from kernelfarm_worker.benches.gemm.reference import compare, reference_for
from kernelfarm_worker.benches.gemm.timed_case import timed_case

TYPES = [*TRIPLES, "X", "BBS+bias"]
# Compared in full; projected; projected with long lines; and degenerate.
SIZES = [(13, 7, 2, 301), (300, 260, 1, 40), (3, 530, 1, 1030), (300, 300, 1, 1), (1, 1, 1, 2), (5, 4, 1, 0)]


def product_of(letters, size, encoding="ocp", transposes="NN"):
    problem_type = ProblemType.from_letters(letters, transposes)
    return Product(problem_type, Size.of(problem_type, size), encoding)


def computed(product, case, accumulator=None, skip=None):
    """One term after another, as a plain kernel adds them."""
    scalars = product.problem_type.scalars
    accumulator = accumulator or product.dtype(scalars.compute)
    a, b = rounded(case.a.lines(), product.dtype(scalars.a)), rounded(case.b.lines(), product.dtype(scalars.b))
    if scalars.a is Scalar.INT8X4:
        a, b = (each.astype(np.int32)[..., None].view(np.int8).astype(float) for each in (a, b))
    else:
        a, b = a[..., None], b[..., None]
    a = a.conj() if product.problem_type.conjugate_a else a
    sums = np.zeros((product.size.batch, product.size.n, product.size.m))
    for k in range(product.size.k):
        if k != skip:
            sums = rounded(sums + (b[:, k, :, None] * a[:, k, None, :]).sum(axis=-1), accumulator)
    alpha = rounded(np.array(case.alpha), product.dtype(scalars.compute))
    return rounded(alpha * sums + case.beta * case.c.lines() + product.epilogue.addend, product.dtype(scalars.dest))


def check(product, case, result, path=KernelPath.VECTOR):
    reference = reference_for(case, product, seed=1)
    seen = result if reference.weights is None else reference.weights @ result
    compare(seen, reference, product, path, case.name)


@pytest.mark.parametrize("letters", TYPES)
@pytest.mark.parametrize("encoding", ["ocp", "fnuz"])
def test_a_correct_product_passes_and_a_lost_last_term_never_does(letters, encoding):
    for size in SIZES:
        product = product_of(letters, size, encoding)
        exact = exact_case(product, 1)
        for case in exact, real_case(product, 1):
            check(product, case, computed(product, case))
        if product.size.k:
            with pytest.raises(WrongResult):
                check(product, exact, computed(product, exact, skip=product.size.k - 1))


@pytest.mark.parametrize("letters", TYPES)
def test_extreme_cases_keep_the_exact_answer(letters):
    product = product_of(letters, (5, 6, 1, 200))
    exact = exact_case(product, 1)
    for case in extreme_cases(product, exact):
        np.testing.assert_array_equal(computed(product, case), computed(product, exact))


@pytest.mark.parametrize("size", SIZES[:3])
@pytest.mark.parametrize(("asked", "done"), [(("C", "CN"), ("C", "TN")), (("BBS+bias", "NN"), ("BBS", "NN"))])
def test_a_forgotten_conjugate_or_bias_shows(asked, done, size):
    right, wrong = (product_of(letters, size, transposes=transposes) for letters, transposes in (asked, done))
    for case in exact_case(right, 1), real_case(right, 1):
        check(right, case, computed(right, case))
        with pytest.raises(WrongResult):
            check(right, case, computed(wrong, case))


def test_every_term_matters_even_to_one_eight_bit_output():
    product = product_of("B8B8S", (1, 1, 1, 61))
    case = exact_case(product, 1)
    for k in range(61):
        with pytest.raises(WrongResult):
            check(product, case, computed(product, case, skip=k))


def test_half_stays_exact_over_a_million_terms():
    case = exact_case(product_of("H", (2, 2, 1, 1_000_001)), 1)
    terms = case.a.lines()[0] * case.b.lines()[0]
    assert np.abs(terms.cumsum(axis=0)).max() <= 2048
    assert terms[-1].all()


def test_one_wrong_element_shows_in_a_projection():
    product = product_of("BBS", (300, 260, 2, 40))
    case = exact_case(product, 1)
    result = computed(product, case)
    result[1, 259, 299] += 1
    with pytest.raises(WrongResult, match=r"1 of 600 projected rows .* row 299 of batch 1"):
        check(product, case, result)


@pytest.mark.parametrize("size", SIZES[:2])
@pytest.mark.parametrize(("letters", "narrower"), [("HSS", np.float16), ("S", np.float16), ("D", np.float32)])
def test_a_narrower_accumulator_fails_the_real_check(letters, narrower, size):
    product = product_of(letters, size)
    case = real_case(product, 1)
    with pytest.raises(WrongResult, match="real check"):
        check(product, case, computed(product, case, accumulator=narrower))


def test_half_on_a_matrix_path_is_held_to_float_accumulation():
    product = product_of("H", (30, 30, 1, 2000))
    case = real_case(product, 1)
    check(product, case, computed(product, case, accumulator=np.float32), KernelPath.MMA)
    with pytest.raises(WrongResult):
        check(product, case, computed(product, case), KernelPath.MMA)


@pytest.mark.parametrize(("letters", "bits", "step"), [("HSS", 24, 16), ("F8SS", 14, 32)])
def test_matrix_units_that_cut_their_sums_off_pass(letters, bits, step):
    product = product_of(letters, (30, 30, 1, 8192))
    case = real_case(product, 1)
    a, b = case.a.lines()[0], case.b.lines()[0]
    sums = np.zeros((30, 30))
    for k in range(0, 8192, step):
        fraction, exponent = np.frexp(sums + b[k : k + step].T @ a[k : k + step])
        sums = np.ldexp(np.trunc(np.ldexp(fraction, bits)), exponent - bits)
    check(product, case, rounded(case.alpha * sums + case.beta * case.c.lines(), np.float32), KernelPath.WGMMA)


@pytest.mark.parametrize("transposes", ["NN", "TN"])
@pytest.mark.parametrize(
    ("fill", "expected"),
    [
        (Fill.ROW, lambda row, column, rows: row),
        (Fill.COLUMN, lambda row, column, rows: column),
        (Fill.IDENTITY, lambda row, column, rows: row == column),
        (Fill.SERIAL, lambda row, column, rows: row + column * rows),
        (Fill.INFINITY, lambda row, column, rows: row + np.inf),
    ],
)
def test_timed_data_is_what_the_config_asks_for(fill, expected, transposes):
    product = product_of("S", (3, 2, 1, 5), transposes=transposes)
    lines = timed_case(product, TimedData(a=fill)).a.lines()[0]
    stored = lines if transposes == "TN" else lines.T
    np.testing.assert_array_equal(stored, expected(*np.indices(stored.shape), product.size.a.rows))


def test_the_smaller_size_keeps_edges_and_gaps():
    product = product_of("S", (5503, 1, 1, 4097, 5510, 5503, 5503, 4100))
    assert smaller_size(product.problem_type, product.size).key == (639, 1, 1, 513, 646, 639, 639, 516)
    assert smaller_size(product.problem_type, product_of("S", (64, 64, 1, 64)).size) is None
