"""Tunes the template arguments of a CUDA kernel that evaluates a polynomial. It needs an NVIDIA card."""

import numpy as np

from kernelfarm import tune_kernel

source = """
__constant__ float coefficients[8];

template <typename T, int THREADS, int PER_THREAD>
__global__ void polynomial(T *y, const T *x, int n) {
    #pragma unroll loop_unroll_factor
    for (int k = 0; k < PER_THREAD; k++) {
        int i = (blockIdx.x * PER_THREAD + k) * THREADS + threadIdx.x;
        if (i >= n) return;
        T sum = 0;
        for (int power = 0; power < 8; power++) sum = sum * x[i] + coefficients[power];
        y[i] = sum;
    }
}
"""

n = 10_000_000
random = np.random.default_rng(0)
x = random.random(n, dtype=np.float32)
coefficients = random.random(8, dtype=np.float32)

results, env = tune_kernel(
    "polynomial<float, block_size_x, per_thread>",
    source,
    n,
    [np.zeros_like(x), x, np.int32(n)],
    {"block_size_x": [128, 256, 512, 1024], "per_thread": [1, 2, 4, 8], "loop_unroll_factor": [0, 1, 4]},
    grid_div_x=["block_size_x", "per_thread"],
    restrictions=["loop_unroll_factor <= per_thread"],
    cmem_args={"coefficients": coefficients},
    answer=[np.polyval(coefficients, x), None, None],
    atol=1e-5,
    lang="nvcuda",
)
