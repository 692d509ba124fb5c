"""Runs a generated kernel in this process, and compares all that it wrote with NumPy."""

import ml_dtypes
import numpy as np
import pyopencl as cl

from kernelfarm_shared.gemm.generator import generate
from kernelfarm_shared.gemm.promises import broken_promise
from kernelfarm_shared.gemm.size import Size
from kernelfarm_worker.launching import BoundKernel, build, load

UNTOUCHED = 0x5A
SPARE_ELEMENTS = 64


def matrix_view(flat, layout):
    strides = [step * flat.itemsize for step in (layout.batch_stride, 1, layout.leading)]
    return np.ndarray((layout.batch, layout.rows, layout.columns), flat.dtype, flat, strides=strides)


def stored(values, layout, dtype, spare):
    """Between the columns lies NaN, which spoils the result of a kernel that uses it."""
    flat = np.full(max(layout.elements, 1) + spare, np.nan, np.float32).astype(dtype)
    matrix_view(flat, layout)[...] = values.astype(dtype)
    return flat


class Product:
    def __init__(self, queue, problem_type, solution, architecture, spare=SPARE_ELEMENTS):
        self.queue, self.problem_type, self.solution, self.spare = queue, problem_type, solution, spare
        self.dtypes = [np.dtype(each.dtype_name(architecture.float8_encoding)) for each in problem_type.scalars]
        self.kernel = generate(problem_type, solution, architecture)
        self.binary = build(queue.context, queue.device, self.kernel)
        self.program = load(queue.context, queue.device, self.binary.code)

    def run(self, size, a, b, c, alpha, beta):
        """Takes the matrices as they are stored, and returns D with the memory around it."""
        layouts = size.a, size.b, size.c
        dtypes = *self.dtypes[:2], self.dtypes[2]
        hosts = [stored(*each, self.spare) for each in zip((a, b, c), layouts, dtypes, strict=True)]
        d = np.full((size.d.elements + self.spare) * dtypes[2].itemsize, UNTOUCHED, np.uint8)
        flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
        buffers = {
            name: cl.Buffer(self.queue.context, flags, hostbuf=host.view(np.uint8))
            for name, host in zip("abcd", (*hosts, d), strict=True)
        }
        scalars = {"alpha": alpha, "beta": beta}
        bound = BoundKernel(self.queue, self.program, self.kernel.plan, size.variables, scalars, buffers)
        bound.enqueue()
        cl.enqueue_copy(self.queue, d, buffers["d"])
        return d.view(dtypes[2])

    def check(self, numbers, alpha=2.0, beta=-1.0):
        """Exact, as the inputs are small integers. Returns False if the size breaks a promise."""
        size = Size.of(self.problem_type, numbers)
        if broken_promise(self.problem_type, self.solution, size):
            return False
        random = np.random.default_rng(numbers)
        a, b, c = (random.integers(-2, 3, each[2:3] + each[:2]).astype(float) for each in (size.a, size.b, size.c))
        left = a.swapaxes(1, 2) if self.problem_type.transpose_a else a
        right = b.swapaxes(1, 2) if self.problem_type.transpose_b else b
        largest = float(ml_dtypes.finfo(self.dtypes[2]).max)
        expected = np.clip(alpha * left @ right + beta * c, -largest, largest).astype(self.dtypes[2])

        flat = self.run(size, a, b, c if beta else c * np.nan, alpha, beta)
        described = f"{self.problem_type.name} {numbers} beta={beta} {self.solution.to_json()}"
        result = matrix_view(flat, size.d)
        np.testing.assert_array_equal(result.astype(float), expected.astype(float), err_msg=described)
        result[...] = np.full(flat.itemsize, UNTOUCHED, np.uint8).view(flat.dtype)[0]
        assert (flat.view(np.uint8) == UNTOUCHED).all(), f"wrote outside D: {described}"
        return True
