"""Generates and compiles kernels ahead of the device."""
