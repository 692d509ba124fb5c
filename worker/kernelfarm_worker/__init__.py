"""Compiles, validates and times kernels on the devices of one host."""
