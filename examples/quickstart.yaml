# A first tuning run: 16 single-precision kernels on three shapes that favour different tiles.
#
#   kernelfarm plan examples/quickstart.yaml
#   kernelfarm tune examples/quickstart.yaml --out out
#
# On a GPU, try larger sizes too: --sizes 4096x4096x4096,8192x128x2048

GlobalParameters:
  NumWarmups: 1
  SyncsPerBenchmark: 3
  SleepPercent: 0
  DataInitTypeAB: 100       # real values; Tensile's default is small integers
  DataInitTypeAlpha: 1
  DataInitTypeBeta: 0

BenchmarkProblems:
  - - # The problem type: D = alpha * A * transpose(B) + beta * C
      OperationType: GEMM
      DataType: s
      TransposeA: False
      TransposeB: True
      UseBeta: True
      Batched: True

    - # A size group: every combination of these values runs on every size
      BenchmarkCommonParameters:
        - EdgeType: [ShiftPtr]
        - VectorWidth: [4]
      ForkParameters:
        - WorkGroup:
            - [8, 8, 1]
            - [16, 16, 1]
        - ThreadTile:
            - [4, 4]
            - [8, 8]
        - DepthU: [8, 16]
        - PrefetchGlobalRead: [0, 1]
      BenchmarkFinalParameters:
        - ProblemSizes:
            # M, N, batch, K
            - Exact: [512, 512, 1, 512]
            - Exact: [2048, 32, 1, 256]
            - Exact: [100, 60, 32, 75]
