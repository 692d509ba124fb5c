"""Runs a generated kernel in this process, and compares all that it wrote with NumPy."""

from functools import cache

import ml_dtypes
import numpy as np

from kernelfarm_kinds.gemm.datatypes import Scalar
from kernelfarm_kinds.gemm.generator import generate
from kernelfarm_kinds.gemm.promises import broken_promise
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_runtime.backend import upload
from kernelfarm_runtime.backends import Backends
from kernelfarm_runtime.opencl.devices import listing_of
from kernelfarm_runtime.scratch import SharedScratch

UNTOUCHED = 0x5A
SPARE_ELEMENTS = 64


def float_scales(problem_type, size):
    """Returns those of A and of B, and their product at each place of D."""
    a, b = np.array([4]), np.array([0.125])
    if problem_type.row_scales:
        a, b = np.arange(size.m) % 5 + 1, 0.5 ** (np.arange(size.n) % 3)
    return {"scale_a": a, "scale_b": b}, np.outer(a, b)


def matrix_view(flat, layout):
    strides = [step * flat.itemsize for step in (layout.batch_stride, 1, layout.leading)]
    shape = layout.batch, layout.rows, layout.columns
    return np.ndarray(shape, flat.dtype, flat, layout.offset * flat.itemsize, strides)


def stored(values, layout, dtype, spare):
    """Between the columns lies NaN, or 99, which spoils the result of a kernel that uses it."""
    poison = 99 if dtype.kind == "i" else np.nan
    flat = np.full(layout.offset + max(layout.elements, 1) + spare, poison, np.float32).astype(dtype)
    matrix_view(flat, layout)[...] = (np.nan_to_num(values, nan=99) if dtype.kind == "i" else values).astype(dtype)
    return flat


class OnDevice:
    def __init__(self, backend, kernel):
        self.backend, self.plan = backend, kernel.plan
        self.program = backend.load(kernel, backend.compile(kernel).code)

    def upload(self, host):
        return upload(self.backend, host)

    def address(self, buffer):
        return self.backend.address(buffer)

    def multiply(self, variables, scalars, buffers):
        variables = self.plan.all_variables(variables, self.backend.listing.compute_units)
        launcher, scratch = self.backend.bind(self.program, self.plan, variables), SharedScratch(self.backend)
        scratch.reserve(self.plan, variables)
        # The second finds the scratch memory as the first has left it.
        for _ in range(1 + any(each.zeroed for each in self.plan.scratch)):
            launcher.launch(buffers | scratch.buffers, scalars)
        self.backend.finish()

    def download(self, buffer, host):
        self.backend.read(buffer, host)


@cache
def backends_on(queue):
    return Backends(listing_of(queue.device), queue)


class Product:
    """`machine` is the OpenCL queue of a device, or makes something like OnDevice from a kernel."""

    def __init__(self, machine, problem_type, solution, architecture, spare=SPARE_ELEMENTS):
        self.problem_type, self.solution, self.spare = problem_type, solution, spare
        self.dtypes = [np.dtype(each.dtype_name(architecture.float8_encoding)) for each in problem_type.scalars]
        self.kernel = generate(problem_type, solution, architecture)
        self.runner = (
            machine(self.kernel) if callable(machine) else OnDevice(backends_on(machine).preferred, self.kernel)
        )

    def run(self, size, a, b, c, alpha, beta, bias=None):
        """Takes the matrices as they are stored, and returns D with the memory around it."""
        layouts, runner = (size.a, size.b, size.c, size.d), self.runner
        hosts = [stored(*each, self.spare) for each in zip((a, b, c), layouts, self.dtypes, strict=False)]
        d = np.full((size.d.offset + size.d.elements + self.spare) * self.dtypes[2].itemsize, UNTOUCHED, np.uint8)
        hosts.append(d.view(self.dtypes[2]))
        matrices = {name: runner.upload(host) for name, host in zip("abcd", hosts, strict=True)}
        buffers = dict(matrices)
        if not self.problem_type.strided_batched:
            for name, layout, host in zip("abcd", layouts, hosts, strict=True):
                steps = np.arange(size.batch, dtype=np.uint64)[::-1] * layout.batch_stride * host.itemsize
                buffers[name] = runner.upload(runner.address(matrices[name]) + steps)
        if self.problem_type.bias:
            buffers["bias"] = runner.upload(bias.astype(self.dtypes[2]))
        if self.problem_type.scaled or self.problem_type.row_scales:
            scales, _ = float_scales(self.problem_type, size)
            buffers |= {name: runner.upload(each.astype(np.float32)) for name, each in scales.items()}
        runner.multiply(size.variables, {"alpha": alpha, "beta": beta}, buffers)
        runner.download(matrices["d"], d)
        return hosts[3]

    def check(self, numbers, alpha=2, beta=-1, offsets=(0, 0, 0, 0)):
        """Exact, as the inputs are small integers. Returns False if the size breaks a promise."""
        problem_type, scalar = self.problem_type, self.problem_type.scalars.a
        size = Size.of(problem_type, numbers).at_offsets(*offsets)
        if broken_promise(problem_type, self.solution, size):
            return False
        random = np.random.default_rng(numbers)

        def small(layout, parts):
            return random.integers(-2, 3, (layout.batch, layout.rows, layout.columns, parts))

        if scalar.is_complex:
            a, b, c = (small(each, 2) @ [1, 1j] for each in (size.a, size.b, size.c))
            alpha, beta = alpha * (1 + 1j), beta * (2 - 1j)
            pairs = [(a.conj() if problem_type.conjugate_a else a, b.conj() if problem_type.conjugate_b else b)]
        elif scalar is Scalar.INT8X4:
            a, b, c = small(size.a, 4), small(size.b, 4), small(size.c, 1)[..., 0]
            pairs = [(a[..., byte], b[..., byte]) for byte in range(4)]
            a, b = (each.astype(np.int8).view(np.int32)[..., 0] for each in (a, b))
        else:
            a, b, c = (small(each, 1)[..., 0].astype(float) for each in (size.a, size.b, size.c))
            pairs = [(a, b)]
        product = sum(
            (left.mT if problem_type.transpose_a else left) @ (right.mT if problem_type.transpose_b else right)
            for left, right in pairs
        )
        bias = random.integers(-3, 4, size.m) * problem_type.bias
        scale = float_scales(problem_type, size)[1] if problem_type.scaled or problem_type.row_scales else 1
        expected = alpha * scale * product + beta * c * problem_type.use_beta + bias[:, None]
        if self.dtypes[2].itemsize <= 2:
            largest = float(ml_dtypes.finfo(self.dtypes[2]).max)
            expected = np.clip(expected, -largest, largest)

        flat = self.run(size, a, b, c if beta else c * np.nan, alpha, beta, bias)
        described = f"{problem_type.name} {numbers} {offsets} beta={beta} {self.solution.to_json()}"
        result, wide = matrix_view(flat, size.d), complex if scalar.is_complex else float
        np.testing.assert_array_equal(result.astype(wide), expected.astype(flat.dtype).astype(wide), err_msg=described)
        result[...] = np.full(flat.itemsize, UNTOUCHED, np.uint8).view(flat.dtype)[0]
        assert (flat.view(np.uint8) == UNTOUCHED).all(), f"wrote outside D: {described}"
        return True
