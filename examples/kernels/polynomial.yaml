# kernelfarm tune examples/kernels/polynomial.yaml --out results
kernel: polynomial<float, per_thread>
source: polynomial.cu
options: [-std=c++17]

parameters:
  threads: "[2**i for i in range(5, 11)]"
  per_thread: [1, 2, 4, 8, 16]
restrictions:
  - threads * per_thread <= 4096

sizes:
  - {n: 100_000}
  - {n: 2**24}

arguments:
  y: {type: float32, count: n, access: write}
  x: {type: float32, count: n, access: read, fill: uniform, range: [-1, 1]}
  n: int32
symbols:
  coefficients: {type: float32, count: 8, fill: 1 / (i + 1)}

launch:
  block: threads
  problem_size: n
  divisors: threads * per_thread
operations: 16 * n

reference:
  kernel: polynomial_plain
  launch: {block: 256, problem_size: n}
  atol: 1e-5
