"""Reaches any device through OpenCL."""
