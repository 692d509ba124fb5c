"""Runs the kernels of a release through OpenCL, with no server."""
