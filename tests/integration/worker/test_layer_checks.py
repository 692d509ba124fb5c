"""The worker's checks pass right kernels for quantised weights and for experts, and fail each kind of wrong one."""

import pytest

from kernelfarm_kinds.gemm.generator import generate
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.resolve import resolve
from kernelfarm_runtime.backends import Backends
from kernelfarm_runtime.opencl.devices import listings
from kernelfarm_shared.architectures import GENERIC
from kernelfarm_worker.benches.bench import Candidate, Setup, WrongResult
from kernelfarm_worker.benches.gemm.bench import GemmBenches

# D is compared whole; and it is projected, with more rows and tokens than there are distinct ones.
WHOLE, PROJECTED = (150, 3, 1, 424), (520, 130, 1, 300)
PLAIN = {"WorkGroup": (8, 2, 1), "ThreadTile": (2, 2), "PrefetchGlobalRead": 0, "BypassLds": True}


@pytest.fixture(scope="module")
def benches():
    return GemmBenches(Backends(next(each for each in listings() if each.type == "cpu")))


def prepared(benches, letters, right="", wrong=""):
    """Returns a kernel, and a bench of each size for it."""
    problem_type = ProblemType.from_letters(letters, "TN")
    solution = resolve(problem_type, PLAIN, GENERIC)
    kernel = generate(problem_type, solution, GENERIC)
    assert right in kernel.source
    kernel = kernel.model_copy(update={"source": kernel.source.replace(right, wrong)})
    candidate = Candidate(solution.to_json(), kernel, kernel.hash, benches.backend.compile(kernel).code)
    setups = (Setup(problem_type.to_problem(), size, {}, GENERIC, None) for size in (WHOLE, PROJECTED))
    return candidate, [benches.bench(each) for each in setups]


@pytest.mark.parametrize(
    "letters", ["BBS+int4g128+offsets+bias", "HHS+int8g32+zeros", "HHS+int4row", "F8HS+blockscales", "F8BS+rowscales"]
)
def test_a_right_kernel_passes_as_a_finalist(benches, letters):
    candidate, sizes = prepared(benches, letters)
    for bench in sizes:
        bench.validate(candidate, lambda: None)
        bench.validate_finalist(candidate, lambda: None)


@pytest.mark.parametrize(
    ("letters", "right", "wrong"),
    [
        pytest.param("BBS+int4g128", "k % 2 * 16", "~k % 2 * 16", id="swapped nibbles"),
        pytest.param("BBS+int4g64", "SCALES_AT(m, k), m", "SCALES_AT(m, m == 77 ? k ^ 64 : k), m", id="a row's scales"),
        pytest.param("HHS+int4g32+zeros", "(scale[1])", "(scale[row % 2 ? -1 : 1])", id="a neighbour's zero point"),
        pytest.param("BBS+int8row", "16 run = (", "16 run = max(codes[0], -127.0f) - codes[0] + (", id="the code -128"),
        pytest.param("BBS+int8g128", "= i < left ?", "= i < left - 1 ?", id="the last term"),
        pytest.param("F8BS+blockscales", "[m / 128 *", "[m / 129 *", id="a block's scale"),
        pytest.param("F8BS+rowscales", "out.scale_b += n", "out.scale_b += n / 4 * 4", id="a token's scale"),
    ],
)
def test_a_wrong_kernel_fails_the_exact_check(benches, letters, right, wrong):
    candidate, sizes = prepared(benches, letters, right, wrong)
    for bench in sizes:
        with pytest.raises(WrongResult, match="exact check"):
            bench.validate(candidate, lambda: None)


def test_a_grouped_product_is_checked_on_uneven_spreads(benches):
    problem_type = ProblemType.from_letters("S+grouped", "TN")
    solution = resolve(problem_type, PLAIN | {"ThreadTile": (1, 1)}, GENERIC)
    kernel = generate(problem_type, solution, GENERIC)
    # It takes an expert without columns for the one before it.
    wrong = kernel.source.replace(
        "tile.batch = expert;", "tile.batch = expert - (expert > 1 && ends[expert - 2] == begin);"
    )
    right, wrong = (
        Candidate(solution.to_json(), each, each.hash, benches.backend.compile(each).code)
        for each in (kernel, kernel.model_copy(update={"source": wrong}))
    )
    for size in (20, 40, 12, 33), (130, 300, 20, 50):
        bench = benches.bench(Setup(problem_type.to_problem(), size, {}, GENERIC, None))
        bench.validate(right, lambda: None)
        bench.validate_finalist(right, lambda: None)
        with pytest.raises(WrongResult, match="exact check"):
            bench.validate(wrong, lambda: None)
