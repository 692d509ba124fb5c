"""A user's script, with no main guard. It prints what its calls returned as its last line."""

import json

import numpy as np

from kernelfarm import run_kernel, tune_kernel

source = """
__kernel void scale(__global float *out, __global const float *in, float factor, int n) {
    #if fault == 1
    #error this one does not compile
    #endif
    int i = get_global_id(0);
    if (i < n) out[i] = factor * in[i] + (fault == 2);
}
"""
values = np.arange(100, dtype=np.float32)
arguments = [np.zeros_like(values), values, np.float32(2), np.int32(100)]
answer = run_kernel("scale", source, 100, arguments, {"block_size_x": 16, "fault": 0})

results, env = tune_kernel(
    "scale",
    source,
    100,
    arguments,
    {"block_size_x": [16, 32, 1 << 20], "fault": [0, 1, 2]},
    restrictions=["fault == 0 or block_size_x == 16"],
    answer=answer,
    metrics={"rate": lambda result: 100 / result["time"], "twice": "2 * rate"},
    cache="cache",
)
print(json.dumps({"answer": answer[0].tolist(), "results": results, "env": env}))
