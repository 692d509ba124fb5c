"""`kernelfarm.Library`."""

import os
import sys
import threading
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pyopencl as cl
from platformdirs import user_data_path
from pyopencl.array import Array

from kernelfarm_kinds.library_files import load_tables
from kernelfarm_kinds.releases.catalogue import Arrangement, Catalogue, Request
from kernelfarm_kinds.releases.known_answers import known_answer
from kernelfarm_kinds.releases.selection import Choice
from kernelfarm_kinds.releases.tables import Table
from kernelfarm_runtime.errors import DeviceError
from kernelfarm_runtime.library.arranging import MOST_REMEMBERED, arranged, factor_key
from kernelfarm_runtime.library.device import environment_of, kernels_without_driver, paired
from kernelfarm_runtime.library.launcher import Launcher, Workshop
from kernelfarm_runtime.library.operands import Operands, packed_like
from kernelfarm_shared.errors import InputError

if TYPE_CHECKING:
    from kernelfarm_runtime.library.tensors import TensorGemm


class _Ready(NamedTuple):
    request: Request
    arrangement: Arrangement
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    # None for an empty result.
    launcher: Launcher | None


class Library:
    """Tuned kernels on one OpenCL queue. Threads may share it."""

    def __init__(self, catalogue: Catalogue, queue: cl.CommandQueue) -> None:
        if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise InputError("products share their scratch memory, so a Library needs an in-order queue")
        self.catalogue, self.queue = catalogue, queue
        data = Path(os.environ.get("KERNELFARM_DATA") or user_data_path("kernelfarm"))
        self._workshop = Workshop(queue, data, environment_of(queue, catalogue.environment).id)
        self._context = queue.context
        self._without = kernels_without_driver(catalogue)
        self._proved: set[str] = set()
        self._remembered: dict[tuple[Any, ...], _Ready] = {}
        self._cards: dict[Any, TensorGemm] = {}
        self._lock = threading.Lock()

    @classmethod
    def load(cls, path: str | Path, queue: cl.CommandQueue | None = None, *, device: str | None = None) -> Self:
        """`path` is a release, a logic file that kernelfarm exported, or a folder of those.

        Without a `queue` it makes one, on the device that suits the library best among those that `device` names.
        """
        by_environment: defaultdict[str, list[Table]] = defaultdict(list)
        for table in load_tables(Path(path)):
            by_environment[table.environment.id].append(table)
        return cls(*paired([Catalogue(tables) for tables in by_environment.values()], queue, device))

    def gemm(
        self,
        a: Any,
        b: Any,
        c: Any = None,
        *,
        alpha: complex = 1,
        beta: complex | None = None,
        out: Any = None,
        bias: Any = None,
        scale_a: Any = None,
        scale_b: Any = None,
        conjugate: tuple[bool, bool] = (False, False),
        type: str | None = None,
    ) -> Any:
        """alpha * a @ b + beta * c + bias. Beta is 1 with a `c`, and else 0. A beta with no `c` applies to `out`.

        With pyopencl arrays or CUDA tensors nothing is copied, and the call returns before the product is done.
        """
        if conjugate.__class__ is not tuple or len(conjugate) != 2:
            raise InputError(f"conjugate is {conjugate!r}. Give a tuple of two, for a and b, such as (True, False)")
        if beta is None:
            beta = int(c is not None)
        if not beta:
            c = None
        elif c is None and (c := out) is None:
            raise InputError("a beta other than 0 needs c, or out")
        operands = Operands(a, b, c, out, bias, scale_a, scale_b)
        if _is_tensor(a):
            return self.on_card(a.device).gemm(operands, alpha, beta, conjugate, type)
        with self._lock:
            if isinstance(a, Array):
                return self._on_device(operands, alpha, beta, conjugate, type)
            return self._on_host(operands, alpha, beta, conjugate, type)

    def choice(
        self,
        a: Any,
        b: Any,
        *,
        out: Any = None,
        bias: Any = None,
        scale_a: Any = None,
        scale_b: Any = None,
        type: str | None = None,
    ) -> Choice:
        """Which kernel `gemm` runs on these, and why."""
        operands = Operands(a, b, None, out, bias, scale_a, scale_b)
        if _is_tensor(a):
            return self.on_card(a.device).arranged(operands, 1, 0, (False, False), type).arrangement.choice
        with self._lock:
            operands = operands if isinstance(a, Array) else operands.as_numpy()
            return self._ready(operands, 1, 0, (False, False), type).arrangement.choice

    def on_card(self, device: Any) -> "TensorGemm":
        """What runs the kernels on a `torch.device`. Its interface is for `kernelfarm.torch`, and may change."""
        if device not in self._cards:
            from kernelfarm_runtime.library.tensors import TensorGemm

            with self._lock:
                self._cards.setdefault(device, TensorGemm(self.catalogue, self._without, self._workshop, device))
        return self._cards[device]

    def _on_device(self, operands: Operands, alpha: complex, beta: complex, *options: Any) -> Array:
        after: list[cl.Event] = []
        for each in operands:
            if each is not None:
                if not isinstance(each, Array) or each.context != self._context:
                    raise InputError("with a pyopencl array, all others must be such, in the context of library.queue")
                after += each.events
        ready = self._ready(operands, alpha, beta, *options)
        a, b, c, out, bias, scale_a, scale_b = operands
        if out is None:
            out = Array(self.queue, ready.shape, ready.dtype, strides=ready.strides, allocator=a.allocator)
        else:
            operands.refuse_overlap(lambda each: each.base_data)
        if ready.launcher:
            if ready.arrangement.swapped:
                a, b, scale_a, scale_b = b, a, scale_b, scale_a
            buffers = {"a": a.base_data, "b": b.base_data, "c": (out if c is None else c).base_data, "d": out.base_data}
            if bias is not None:
                buffers["bias"] = bias.base_data
            if scale_a is not None:
                buffers |= {"scale_a": scale_a.base_data, "scale_b": scale_b.base_data}
            # It has waited for the events that it replaces.
            out.events[:] = [ready.launcher.enqueue(buffers, alpha, beta, after)]
        return out  # type: ignore[no-any-return]

    def _on_host(self, operands: Operands, alpha: complex, beta: complex, *options: Any) -> Any:
        if any(isinstance(each, Array) or _is_tensor(each) for each in operands) or not isinstance(
            operands.out, np.ndarray | None
        ):
            raise InputError("give NumPy arrays, pyopencl arrays or CUDA tensors, not some of each")
        a, b, c, out, bias, scale_a, scale_b = operands = operands.as_numpy()
        ready = self._ready(operands, alpha, beta, *options)
        memory = np.empty(np.prod(ready.shape), ready.dtype)
        if ready.launcher:
            request = ready.request
            a, b = packed_like(a, request.a), packed_like(b, request.b)
            if ready.arrangement.swapped:
                a, b, scale_a, scale_b = b, a, scale_b, scale_a
            c = request.c and packed_like(c, request.c)
            inputs = {"a": a, "b": b, "c": c, "bias": bias, "scale_a": scale_a, "scale_b": scale_b}
            self._run(ready.launcher, inputs, alpha, beta, memory)
        result: Any = np.ndarray(ready.shape, ready.dtype, memory, strides=ready.strides)
        if out is None:
            return result
        out[...] = result
        return out

    def _run(self, launcher: Launcher, inputs: dict[str, Any], alpha: complex, beta: complex, result: Any) -> None:
        def uploaded(array: Any) -> cl.Buffer | None:
            content = np.ascontiguousarray(array).view(np.uint8)
            flags = cl.mem_flags.READ_ONLY | cl.mem_flags.COPY_HOST_PTR
            return cl.Buffer(self._context, flags, hostbuf=content) if array.size else None

        d = cl.Buffer(self._context, cl.mem_flags.READ_WRITE, result.nbytes)
        buffers = {"c": d, **{name: uploaded(each) for name, each in inputs.items() if each is not None}, "d": d}
        launcher.enqueue(buffers, alpha, beta, ())
        cl.enqueue_copy(self.queue, result.view(np.uint8), d)

    def _ready(self, operands: Operands, alpha: complex, beta: complex, conjugates: Any, letters: Any) -> _Ready:
        key = (
            *[x if x is None else (x.shape, x.strides, x.dtype, getattr(x, "offset", None)) for x in operands],
            factor_key(alpha),
            factor_key(beta),
            operands.c is operands.out,
            conjugates,
            letters,
        )
        if (ready := self._remembered.get(key)) is None:
            if len(self._remembered) >= MOST_REMEMBERED:
                del self._remembered[next(iter(self._remembered))]
            request = operands.request(alpha, beta, conjugates=conjugates, letters=letters)
            ready = self._remembered[key] = self._prepare(operands, request)
        return ready

    def _prepare(self, operands: Operands, asked: Request) -> _Ready:
        if any(each.offset or not each.flags.forc for each in operands[4:] if isinstance(each, Array)):
            raise InputError("on the device, a bias or a scale must be contiguous and begin its buffer")
        found = arranged(self.catalogue, self._without, operands, asked)
        choice, size = found.arrangement.choice, found.arrangement.size
        if choice.reason == "general":
            self._prove(choice)
        launcher = Launcher(self._workshop, choice.stored.kernel, size.variables) if all(found.shape) else None
        return _Ready(*found, launcher)

    def _prove(self, choice: Choice) -> None:
        if choice.kernel not in self._proved:
            size, inputs = known_answer(choice.table.problem_type, choice.table.environment.architecture)
            expected = inputs.pop("d").ravel()
            result = np.zeros_like(expected)
            self._run(Launcher(self._workshop, choice.stored.kernel, size.variables), inputs, 1, 1, result)
            if not np.array_equal(result, expected):
                raise DeviceError(f"the general kernel {choice.kernel} is wrong on {self.queue.device.name}")
            self._proved.add(choice.kernel)


def _is_tensor(array: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)
