"""`Library.gemm` with `ends`."""

import numpy as np
import pytest
from pyopencl.array import to_device

from kernelfarm import InputError, Library
from tests.unit.library.winners import release_file, winner

pytestmark = pytest.mark.filterwarnings("ignore::kernelfarm.DeviceWarning")

RANDOM = np.random.default_rng(0)
WEIGHTS = RANDOM.integers(-2, 3, (5, 12, 20)).astype(np.float32)
X, ENDS = RANDOM.integers(-2, 3, (16, 20)).astype(np.float32), np.array([0, 11, 11, 12, 16], np.int32)
EXPECTED = np.einsum("rok,rk->ro", WEIGHTS[np.repeat(np.arange(5), np.diff(ENDS, prepend=0))], X)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELFARM_DATA", str(folder))
        return Library.load(
            release_file(folder, winner((12, 16, 5, 20), letters="S+grouped", trans="TN")), device="cpu"
        )


def test_each_expert_multiplies_its_rows(library):
    assert library.choice(X, WEIGHTS.mT, ends=ENDS).reason == "tuned"
    np.testing.assert_array_equal(library.gemm(X, WEIGHTS.mT, ends=ENDS), EXPECTED, strict=True)
    assert library.choice(X[:12], WEIGHTS.mT, ends=ENDS.clip(max=12)).reason == "estimated"
    np.testing.assert_array_equal(library.gemm(X[:12], WEIGHTS.mT, ends=ENDS.clip(max=12)), EXPECTED[:12])

    x, by_inputs, ends = (to_device(library.queue, each) for each in (X, WEIGHTS.mT.copy(), ENDS))
    assert library.choice(x, by_inputs, ends=ends).reason == "general"
    np.testing.assert_array_equal(library.gemm(x, by_inputs, ends=ends).get(), EXPECTED)


@pytest.mark.parametrize(
    ("b", "ends", "message"),
    [
        (WEIGHTS.mT, ENDS[:4], "array of 5 int32"),
        (WEIGHTS.mT, ENDS.astype(np.int64), "array of 5 int32"),
        (WEIGHTS.mT, np.diff(ENDS, prepend=np.int32(0)), "must never fall"),
        (WEIGHTS[0].T, ENDS, "experts by inputs by outputs"),
        (WEIGHTS, ENDS, "a has 20 columns, and b has 12 rows"),
        (WEIGHTS.mT, None, "no kernel for float32 by float32. It holds S\\+grouped"),
    ],
)
def test_a_call_that_does_not_fit_says_why(library, b, ends, message):
    with pytest.raises(InputError, match=message):
        library.gemm(X, b, ends=ends)
