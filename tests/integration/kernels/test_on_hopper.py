import pytest

from kernelfarm_shared.architectures import ARCHITECTURES
from tests.integration.kernels.products import Product
from tests.integration.kernels.samples import check_awkward_sizes, sample

pytestmark = pytest.mark.gpu
SM_90 = ARCHITECTURES["sm_90"]


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.parametrize("path", ["vector", "mma", "wgmma"])
def test_random_solutions_match_numpy_on_awkward_sizes(hopper_queue, path, seed):
    check_awkward_sizes(Product(hopper_queue, *sample(path, seed, SM_90), SM_90))
