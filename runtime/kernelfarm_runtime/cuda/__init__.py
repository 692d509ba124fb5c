"""Reaches NVIDIA's cards through the CUDA driver."""
