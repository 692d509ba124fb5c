"""Compares a library's products with NumPy's."""

import numpy as np


def check_product(library, dtype, transposes, size, *, reason, bias=False, rtol=0):
    """Multiplies small integers, whose sums are exact. `size` is BLAS's M, N, batch and K, and D is column-major."""
    m, n, batch, k = size
    random = np.random.default_rng(0)

    def matrix(rows, columns, transpose="N"):
        shape = (batch, columns, rows) if transpose == "N" else (batch, rows, columns)
        values = random.integers(-2, 3, shape, np.int8).astype(dtype)
        return values.swapaxes(1, 2) if transpose == "N" else values

    a, b, c, d = matrix(m, k, transposes[0]), matrix(k, n, transposes[1]), matrix(m, n), matrix(m, n)
    expected = 2 * (a.astype(np.float32) @ b.astype(np.float32)) - c.astype(np.float32)
    options = {"out": d}
    if bias:
        options["bias"] = np.arange(m, dtype=dtype).reshape(m, 1)
        expected += options["bias"]

    chosen = library.choice(a, b, **options).reason
    assert chosen == reason, f"the kernel is {chosen}, not {reason}"
    library.gemm(a, b, c, alpha=2, beta=-1, **options)
    np.testing.assert_allclose(d.astype(np.float64), expected, rtol=rtol, atol=0)
