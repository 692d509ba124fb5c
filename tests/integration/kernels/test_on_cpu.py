import pytest

from kernelfarm_shared.architectures import ARCHITECTURES, GENERIC
from tests.integration.kernels.products import Product
from tests.integration.kernels.samples import VECTOR_TYPES, check_awkward_sizes, sample

# A GPU's kernels differ in their loops and conversions. AMD's need no assembly, so a CPU can run them.
GPU_WITHOUT_HALF = ARCHITECTURES["gfx942"].model_copy(update={"native_half": False})


@pytest.mark.parametrize("seed", range(2 * len(VECTOR_TYPES)))
def test_random_solutions_match_numpy_on_awkward_sizes(cpu_queue, seed):
    check_awkward_sizes(Product(cpu_queue, *sample("vector", seed, GENERIC), GENERIC))


@pytest.mark.parametrize("seed", [0, 1, 5, 11])
def test_so_do_the_kernels_for_a_gpu(cpu_queue, seed):
    check_awkward_sizes(Product(cpu_queue, *sample("vector", seed, GPU_WITHOUT_HALF), GPU_WITHOUT_HALF))
