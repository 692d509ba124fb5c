"""Tunes a step of heat diffusion. A function writes the source of each configuration."""

import numpy as np

from kernelfarm import tune_kernel

width, height = 1000, 700


def source(params):
    rows = "".join(f"diffuse_at(next, now, x, y + {row});" for row in range(params["rows"]))
    return f"""
    void diffuse_at(__global float *next, __global const float *now, int x, int y) {{
        if (x < 1 || y < 1 || x >= {width - 1} || y >= {height - 1}) return;
        int i = y * {width} + x;
        next[i] = 0.6f * now[i] + 0.1f * (now[i - 1] + now[i + 1] + now[i - {width}] + now[i + {width}]);
    }}

    __kernel void diffuse(__global float *next, __global const float *now) {{
        int x = get_global_id(0), y = get_global_id(1) * rows;
        {rows}
    }}
    """


now = np.random.default_rng(0).random((height, width), dtype=np.float32)
expected = np.zeros_like(now)
expected[1:-1, 1:-1] = 0.6 * now[1:-1, 1:-1] + 0.1 * (now[1:-1, :-2] + now[1:-1, 2:] + now[:-2, 1:-1] + now[2:, 1:-1])

results, env = tune_kernel(
    "diffuse",
    source,
    (width, height),
    [np.zeros_like(now), now],
    {"block_size_x": [16, 64, 256], "block_size_y": [1, 8], "rows": [1, 3]},
    grid_div_y=["block_size_y", "rows"],
    restrictions=lambda params: 64 <= params["block_size_x"] * params["block_size_y"] <= 512,
    answer=[expected, None],
    lang="OpenCL",
)
