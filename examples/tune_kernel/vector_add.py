"""Tunes a vector addition in OpenCL, and checks every configuration against NumPy."""

import numpy as np

from kernelfarm import tune_kernel

source = """
__kernel void vector_add(__global float *sum, __global const float *a, __global const float *b, int n) {
    int first = get_group_id(0) * block_size_x * per_thread + get_local_id(0);
    for (int k = 0; k < per_thread; k++) {
        int i = first + k * block_size_x;
        if (i < n) sum[i] = a[i] + b[i];
    }
}
"""

n = 1_000_003
random = np.random.default_rng(0)
a, b = random.standard_normal((2, n), dtype=np.float32)

results, env = tune_kernel(
    "vector_add",
    source,
    n,
    [np.zeros_like(a), a, b, np.int32(n)],
    # No device takes the largest block, so it is left out.
    {"block_size_x": [64, 256, 1024, 16384], "per_thread": [1, 4]},
    grid_div_x=["block_size_x", "per_thread"],
    answer=[a + b, None, None, None],
    metrics={"GB/s": lambda result: 12 * n / result["time"] / 1e6},
)
