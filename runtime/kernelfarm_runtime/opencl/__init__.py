"""Builds a stored kernel and executes its launch plan through OpenCL."""

from kernelfarm_runtime.opencl.bound_kernel import BoundKernel
from kernelfarm_runtime.opencl.programs import Binary, BuildError, build, load

__all__ = ["Binary", "BoundKernel", "BuildError", "build", "load"]
