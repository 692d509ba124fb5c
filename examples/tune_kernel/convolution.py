"""Tunes a tiled convolution. A naive kernel, launched once by `run_kernel`, gives the answer."""

from pathlib import Path

import numpy as np

from kernelfarm import run_kernel, tune_kernel

source = Path(__file__).with_name("convolution.cl")
width, height, side = 500, 300, 7
random = np.random.default_rng(0)
image = random.standard_normal((height + side - 1, width + side - 1), dtype=np.float32)
weights = random.standard_normal((side, side), dtype=np.float32)
arguments = [np.zeros((height, width), np.float32), image, weights, np.int32(width), np.int32(height)]

expected, *_ = run_kernel(
    "convolve_naive", source, (width, height), arguments, {"block_size_x": 16, "block_size_y": 16}
)

results, env = tune_kernel(
    "convolve",
    source,
    (width, height),
    arguments,
    {"block_size_x": [16, 64], "block_size_y": [2, 8], "tile_size_y": [1, 2, 4]},
    grid_div_y=["block_size_y", "tile_size_y"],
    restrictions=["block_size_x * block_size_y >= 64", "block_size_y * tile_size_y <= 16"],
    answer=[expected, None, None, None, None],
    atol=1e-4,
    metrics={"GFLOP/s": lambda result: 2 * side**2 * width * height / result["time"] / 1e6},
    objective="GFLOP/s",
)
