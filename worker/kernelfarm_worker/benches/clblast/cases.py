"""A routine's inputs on the device, and the check of its output against NumPy."""

import math

import numpy as np
import pyopencl as cl

from kernelfarm_kinds.clblast.precisions import Precision
from kernelfarm_worker.benches.bench import WrongResult
from kernelfarm_worker.benches.clblast.routines import Array, Routine

_GUARD_ELEMENTS = 4096
_GUARD_BYTE = 0xA5
# A sum of this many random signs stays far below 2048, where half stops counting exactly.
_MOST_TERMS_IN_HALF = 1 << 13
# Rounding errors are random. This multiple of their scale leaves a correct kernel no real chance to fail.
_MARGIN = 16


class Case:
    """If it is `exact`, its inputs are small integers, and the output must not differ at all."""

    def __init__(
        self, queue: cl.CommandQueue, routine: Routine, precision: Precision, seed: int, *, exact: bool
    ) -> None:
        self._queue, self._shape, self._dtype = queue, routine.shapes["out"], np.dtype(precision.dtype)
        self._name = f"{'exact' if exact else 'real'} check (seed {seed})"
        self._wide = np.complex128 if precision.is_complex else np.float64
        # With beta = -1, the output stays in range however often a routine is timed.
        self.alpha, self.beta = (2 + 1j if precision.is_complex else 2), -1
        random = np.random.default_rng(seed)
        inputs = {name: self._values(random, shape, exact) for name, shape in routine.shapes.items()}
        if exact and precision.letter == "H" and routine.terms > _MOST_TERMS_IN_HALF:
            inputs["a"] *= random.random(inputs["a"].shape) < _MOST_TERMS_IN_HALF / routine.terms
        if routine.name == "trsv":
            inputs["a"] /= 1 if exact else routine.terms
            np.fill_diagonal(inputs["a"], 1 if exact else 2)
        self._weights = random.integers(512, 1024, self._shape[-1]) * random.choice([-1.0, 1.0], self._shape[-1])
        self._projected = routine.projected
        self._expected = self._reference(routine, inputs, 1)
        self._tolerance: Array | float = 0.0
        if not exact:
            limits = np.finfo(self._dtype)
            scale = np.sqrt(self._reference(routine, inputs, 2)) + float(limits.tiny)
            self._tolerance = _MARGIN * math.sqrt(routine.terms + 4) * float(limits.eps) / 2 * scale
        if routine.name == "trsv":
            inputs["out"], self._expected = self._expected.astype(self._dtype), inputs["out"]
        self.buffers = {name: self._upload(each, routine.offset * (name == "a"), name) for name, each in inputs.items()}
        self._first_output = self.buffers["out"]
        self.buffers["out"] = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, self._first_output.size)

    def restore_output(self) -> None:
        cl.enqueue_copy(self._queue, self.buffers["out"], self._first_output)

    def check_output(self) -> None:
        flat = np.empty(math.prod(self._shape) + _GUARD_ELEMENTS, self._dtype)
        cl.enqueue_copy(self._queue, flat, self.buffers["out"])
        if (flat[-_GUARD_ELEMENTS:].view(np.uint8) != _GUARD_BYTE).any():
            raise WrongResult(f"{self._name}: the kernel wrote past the end of its output")
        seen = flat[:-_GUARD_ELEMENTS].reshape(self._shape)
        with np.errstate(invalid="ignore", over="ignore"):
            seen = np.einsum("...j,j", seen, self._weights) if self._projected else seen.astype(self._wide)
            wrong = ~(np.abs(seen - self._expected) <= self._tolerance)
        if wrong.any():
            first = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
            raise WrongResult(
                f"{self._name}: {wrong.sum()} of {wrong.size} {'projected lines' if self._projected else 'elements'} "
                f"are wrong. The first, at {list(first)}, is {seen[first]:.9g}, not {self._expected[first]:.9g}"
            )

    def _values(self, random: np.random.Generator, shape: tuple[int, ...], exact: bool) -> Array:
        def part() -> Array:
            if exact:
                return 2 * random.integers(2, size=shape, dtype=np.int8) - 1
            return 4 * random.random(shape, np.float32 if np.finfo(self._dtype).bits < 64 else np.float64) - 2

        return np.asarray(part() + 1j * part() if self._dtype.kind == "c" else part(), self._dtype)

    def _reference(self, routine: Routine, inputs: dict[str, Array], power: int) -> Array:
        """With a power of 2, the sum of the squares of each output's terms."""
        given = {"alpha": np.array(self.alpha), "beta": np.array(self.beta), **inputs}
        given |= {"weights": self._weights} if self._projected else {}
        wide = {name: each.astype(self._wide) for name, each in given.items()}
        return routine.expected(**wide if power == 1 else {name: np.abs(each) ** 2 for name, each in wide.items()})

    def _upload(self, values: Array, offset: int, name: str) -> cl.Buffer:
        """NaN surrounds an input, so that a stray read spoils the result."""
        flat = np.full(offset + values.size + _GUARD_ELEMENTS, math.nan, self._dtype)
        flat[offset:-_GUARD_ELEMENTS] = values.ravel()
        if name == "out":
            flat[-_GUARD_ELEMENTS:].view(np.uint8)[:] = _GUARD_BYTE
        return cl.Buffer(self._queue.context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=flat)
