"""Runs the kernels of a release, with no server."""
