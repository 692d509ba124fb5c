"""Tunes the first pass of a sum. Each configuration leaves other partial sums, so a function checks them."""

import numpy as np

from kernelfarm import tune_kernel

source = """
__kernel void partial_sums(__global float *sums, __global const float *values, int n) {
    __local float shared[block_size_x];
    int thread = get_local_id(0);
    float sum = 0;
    #pragma unroll loop_unroll_factor
    for (int i = get_global_id(0); i < n; i += grid_size_x * block_size_x) sum += values[i];
    shared[thread] = sum;
    for (int half_left = block_size_x / 2; half_left > 0; half_left /= 2) {
        barrier(CLK_LOCAL_MEM_FENCE);
        if (thread < half_left) shared[thread] += shared[thread + half_left];
    }
    if (thread == 0) sums[get_group_id(0)] = shared[0];
}
"""

n = 500_000
values = np.random.default_rng(0).random(n, dtype=np.float32)
tune_params = {"block_size_x": [32, 128], "blocks": [16, 256], "loop_unroll_factor": [1, 4]}


def verify(answer, outputs, atol):
    return abs(outputs[0].sum(dtype=np.float64) - answer[0]) <= atol


results, env = tune_kernel(
    "partial_sums",
    source,
    "blocks",
    [np.zeros(max(tune_params["blocks"]), np.float32), values, np.int32(n)],
    tune_params,
    grid_div_x=[],
    answer=[values.sum(dtype=np.float64), None, None],
    atol=0.1,
    verify=verify,
)
