"""Kernels that users wrote, in OpenCL C or CUDA C++."""
