"""The bench for kernels that users wrote."""
