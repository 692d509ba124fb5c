"""Run by Oclgrind: checks one sample, with no spare memory around its matrices."""

import sys
from unittest import mock

import pyopencl as cl

from kernelfarm_kinds.gemm.generator import generate
from kernelfarm_kinds.gemm.solution import Solution
from kernelfarm_shared.architectures import ARCHITECTURES, GENERIC
from tests.integration.kernels import products
from tests.integration.kernels.samples import awkward_sizes, sample

name, seed, *removed = sys.argv[1:]
limits = {"native_half": False, "local_memory_bytes": 32 << 10}
architecture = (ARCHITECTURES["gfx900"] if name == "gpu" else GENERIC).model_copy(update=limits)
problem_type, solution = sample("direct" if name == "direct" else "vector", int(seed), architecture)
# Oclgrind knows of no fence between groups.
algorithm = solution.split_algorithm.replace("SingleKernel", "")
solution = Solution.from_json(solution.to_json() | {"StreamK": 0, "GlobalSplitUAlgorithm": algorithm})
kernel = generate(problem_type, solution, architecture)
for text in removed:
    kernel = kernel.model_copy(update={"source": kernel.source.replace(text, "")})
with mock.patch.object(products, "generate", return_value=kernel):
    queue = cl.CommandQueue(cl.Context(cl.get_platforms()[0].get_devices()))
    product = products.Product(queue, problem_type, solution, architecture, spare=0)
assert "Oclgrind" in queue.device.name
(m, n), k = solution.macro_tile, solution.depth_u
assert sum(product.check(size) for size in [(2 * m, n, 1, 3 * k), *awkward_sizes(problem_type, solution)[5:]])
