# What `make demo` tunes: a textbook matrix product, and how much of the result each thread should compute.
#
#   kernelfarm tune examples/kernels/matmul.yaml --out out
#
# On a GPU, try larger sizes too: --sizes 2048x2048x2048

kernel: matmul
source: matmul.cl

parameters:
  rows: [1, 2, 4, 8]
  columns: [1, 4, 16]
restrictions:
  - m % rows == 0 and n % columns == 0

# The textbook kernel, with one element for each thread. It races the best, and the table gives the gain over it.
start: {rows: 1, columns: 1}

sizes:
  - {m: 320, n: 320, k: 320}
  - {m: 48, n: 1200, k: 400}

arguments:
  c: {type: float32, shape: [m, n], access: write}
  a: {type: float32, shape: [m, k], access: read, fill: uniform}
  b: {type: float32, shape: [k, n], access: read, fill: uniform}
  m: int32
  n: int32
  k: int32

launch:
  block: [8, 8]
  problem_size: [n, m]
  divisors: [8 * columns, 8 * rows]
operations: 2 * m * n * k

reference:
  kernel: matmul_plain
  launch: {block: [8, 8], problem_size: [n, m]}
  rtol: 1e-4
