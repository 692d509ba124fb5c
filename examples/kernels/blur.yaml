# kernelfarm tune examples/kernels/blur.yaml --out results
kernel: blur
source: blur.cl
defines: {RADIUS: 2}

parameters:
  block_x: [16, 64]
  block_y: [1, 4]
  rows: [1, 4]
restrictions:
  - block_x * block_y >= 32

sizes:
  - {width: 512, height: 512}
  - {width: 1000, height: 300}

arguments:
  result: {type: float32, shape: [height, width], access: write}
  image: {type: float32, shape: [height + 4, width + 4], access: read, fill: uniform}
  width: int32
  height: int32

launch:
  block: [block_x, block_y]
  problem_size: [width, height]
  divisors: [block_x, block_y * rows]

reference:
  kernel: blur_plain
  launch: {block: [16, 4], problem_size: [width, height]}
  atol: 1e-5
