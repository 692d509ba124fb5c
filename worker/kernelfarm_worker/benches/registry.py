"""The bench of each kind."""

from collections.abc import Callable

from kernelfarm_kinds.clblast.subject import KIND as CLBLAST
from kernelfarm_kinds.gemm.problem_type import KIND as GEMM
from kernelfarm_kinds.user_kernels.definition import KIND_OF
from kernelfarm_runtime.backends import Backends
from kernelfarm_worker.benches.bench import Benches
from kernelfarm_worker.benches.clblast.bench import ClblastBenches
from kernelfarm_worker.benches.gemm.bench import GemmBenches
from kernelfarm_worker.benches.user_kernel.bench import cuda_benches, opencl_benches

BenchesMaker = Callable[[Backends], Benches]

# The sandbox's process imports each maker by its module and name, so it cannot be a lambda or a local class.
BENCHES: dict[str, BenchesMaker] = {
    GEMM: GemmBenches,
    CLBLAST: ClblastBenches,
    KIND_OF["opencl"]: opencl_benches,
    KIND_OF["cuda"]: cuda_benches,
}
