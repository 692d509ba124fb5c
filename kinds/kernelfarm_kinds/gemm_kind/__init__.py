"""GEMM as a kind of job. It ties the generator to configs, workloads and exports."""
