"""`kernelfarm.Library`."""

import os
import sys
import threading
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pyopencl as cl
from platformdirs import user_data_path
from pyopencl.array import Array

from kernelfarm_kinds.library_files import load_tables
from kernelfarm_kinds.releases.catalogue import Arrangement, Catalogue
from kernelfarm_kinds.releases.selection import Choice
from kernelfarm_kinds.releases.tables import Table
from kernelfarm_runtime.backend import Backend, Launcher, upload
from kernelfarm_runtime.backends import Backends
from kernelfarm_runtime.binary_cache import BinaryCache
from kernelfarm_runtime.errors import DeviceError
from kernelfarm_runtime.library.arranging import MOST_REMEMBERED, Arranged, arranged, factor_key
from kernelfarm_runtime.library.checkpoints import pack_checkpoint
from kernelfarm_runtime.library.device import kernels_without_driver, paired
from kernelfarm_runtime.library.folding import folded, needs_folding
from kernelfarm_runtime.library.kernels import Kernels
from kernelfarm_runtime.library.operands import Operands, View, packed_like, plan_names
from kernelfarm_runtime.library.packed_weights import WeightsLayout, pack
from kernelfarm_runtime.opencl.devices import listing_of
from kernelfarm_runtime.scratch import SharedScratch
from kernelfarm_shared.errors import InputError

if TYPE_CHECKING:
    from kernelfarm_runtime.library.tensors import TensorGemm


class _Queue(NamedTuple):
    """A back end's kernels, and the scratch memory that their products share."""

    kernels: Kernels
    scratch: SharedScratch

    def launcher(self, arrangement: Arrangement) -> Launcher:
        launcher, plan, variables = self.kernels.bound(arrangement)
        self.scratch.reserve(plan, variables)
        return launcher


class _Ready(NamedTuple):
    found: Arranged
    # The plan's name for each of the operands.
    names: tuple[str, ...]
    queue: _Queue
    # It is None for an empty result.
    launcher: Any


class Library:
    """Tuned kernels on one device. Threads may share it."""

    def __init__(self, catalogue: Catalogue, queue: cl.CommandQueue) -> None:
        if queue.properties & cl.command_queue_properties.OUT_OF_ORDER_EXEC_MODE_ENABLE:
            raise InputError("products share their scratch memory, so a Library needs an in-order queue")
        self.catalogue, self.queue = catalogue, queue
        data = Path(os.environ.get("KERNELFARM_DATA") or user_data_path("kernelfarm"))
        self._backends = Backends(listing_of(queue.device), queue)
        environment = self._backends.listing.environment(catalogue.environment.architecture)
        self._binaries = BinaryCache(data, environment.id)
        self._context = self._backends.opencl.context
        self._queues: dict[Backend, _Queue] = {}
        self._is_closed = False
        self._without = kernels_without_driver(catalogue)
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

    pack = staticmethod(pack)
    pack_checkpoint = staticmethod(pack_checkpoint)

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
        ends: Any = None,
        conjugate: tuple[bool, bool] = (False, False),
        type: str | None = None,
    ) -> Any:
        """alpha * a @ b + beta * c + bias. Beta is 1 with a `c`, and else 0. A beta with no `c` applies to `out`.

        `b` may be what `pack` made of some weights, and then stands for their transpose.
        With `ends`, `b` has a matrix for each expert, which multiplies the rows of `a` up to that expert's end.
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
        operands = Operands(a, b, c, out, bias, scale_a, scale_b, ends)
        if ends is None and needs_folding(a, b):
            operands, unfolded = folded(operands)
            return unfolded(self._multiply(operands, alpha, beta, conjugate, type))
        return self._multiply(operands, alpha, beta, conjugate, type)

    def choice(
        self,
        a: Any,
        b: Any,
        *,
        out: Any = None,
        bias: Any = None,
        scale_a: Any = None,
        scale_b: Any = None,
        ends: Any = None,
        type: str | None = None,
    ) -> Choice:
        """Returns the kernel that `gemm` runs on these, and why."""
        operands = Operands(a, b, None, out, bias, scale_a, scale_b, ends)
        if ends is None and needs_folding(a, b):
            operands, _ = folded(operands)
        if _is_tensor(a):
            return self.on_card(a.device).arranged(operands, 1, 0, (False, False), type).arrangement.choice
        with self._lock:
            operands, weights = operands.with_plain_arrays()
            operands = operands if isinstance(a, Array) else operands.as_numpy()
            return self._ready(operands, 1, 0, (False, False), type, weights).found.arrangement.choice

    def close(self) -> None:
        """Waits for the work on `queue`, and frees the kernels and the scratch memory.

        Kernels that ran on CUDA tensors stay loaded, as the caller's graphs may hold them.
        """
        with self._lock:
            self.queue.finish()
            self._is_closed = True
            self._remembered.clear()
            self._cards.clear()
            self._queues.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def on_card(self, device: Any) -> "TensorGemm":
        """Returns what runs the kernels on a `torch.device`. It is for `kernelfarm.torch`, and may change."""
        if device not in self._cards:
            from kernelfarm_runtime.library.tensors import TensorGemm

            with self._lock:
                self._refuse_if_closed()
                self._cards.setdefault(
                    device, TensorGemm(self.catalogue, self._without, self._backends, self._binaries, device)
                )
        return self._cards[device]

    def _multiply(self, operands: Operands, alpha: complex, beta: complex, conjugate: Any, letters: Any) -> Any:
        if _is_tensor(operands.a):
            return self.on_card(operands.a.device).gemm(operands, alpha, beta, conjugate, letters)
        operands, weights = operands.with_plain_arrays()
        with self._lock:
            if isinstance(operands.a, Array):
                return self._on_device(operands, alpha, beta, conjugate, letters, weights)
            return self._on_host(operands, alpha, beta, conjugate, letters, weights)

    def _refuse_if_closed(self) -> None:
        if self._is_closed:
            raise InputError("this Library is closed. Load it again")

    def _on_device(self, operands: Operands, alpha: complex, beta: complex, *options: Any) -> Array:
        after: list[cl.Event] = []
        for each in operands:
            if each is not None:
                if not isinstance(each, Array) or each.context != self._context:
                    raise InputError("with a pyopencl array, all others must be such, in the context of library.queue")
                after += each.events
        found, names, queue, launcher = self._ready(operands, alpha, beta, *options)
        a, b, c, out, *fused = operands
        if out is None:
            out = Array(self.queue, found.shape, found.dtype, strides=found.strides, allocator=a.allocator)
        else:
            operands.refuse_overlap(lambda each: _whole_buffer(each)[0], _view_in_whole_buffer)
        if launcher:
            arrays = zip(names, (a, b, out if c is None else c, out, *fused), strict=True)
            buffers = {name: each.base_data for name, each in arrays if each is not None}
            buffers |= queue.scratch.buffers
            # It has waited for the events that it replaces.
            out.events[:] = launcher.launch(buffers, {"alpha": alpha, "beta": beta}, after)[-1:]
        return out  # type: ignore[no-any-return]

    def _on_host(self, operands: Operands, alpha: complex, beta: complex, *options: Any) -> Any:
        if any(isinstance(each, Array) or _is_tensor(each) for each in operands) or not isinstance(
            operands.out, np.ndarray | None
        ):
            raise InputError("give NumPy arrays, pyopencl arrays or CUDA tensors, not some of each")
        a, b, c, out, bias, scale_a, scale_b, ends = operands = operands.as_numpy()
        found, names, queue, launcher = self._ready(operands, alpha, beta, *options)
        if ends is not None and (ends[-1] != len(a) or (np.diff(ends, prepend=0) < 0).any()):
            raise InputError(f"ends must never fall, and its last must be the count of rows, {len(a)}")
        memory = np.empty(np.prod(found.shape), found.dtype)
        if launcher:
            request, backend = found.request, queue.kernels.backend
            # The codes of packed weights are flat, and go as they are.
            second = b if b.ndim == 1 else packed_like(b, request.b)
            inputs = packed_like(a, request.a), second, request.c and packed_like(c, request.c)
            fused = bias, scale_a, None if scale_b is None else scale_b.T, ends
            arrays = zip(names, (*inputs, None, *fused), strict=True)
            d = backend.allocate(memory.nbytes)
            buffers = {"c": d, "d": d} | {name: upload(backend, each) for name, each in arrays if each is not None}
            launcher.launch(buffers | queue.scratch.buffers, {"alpha": alpha, "beta": beta})
            backend.read(d, memory)
        result: Any = np.ndarray(found.shape, found.dtype, memory, strides=found.strides)
        if out is None:
            return result
        out[...] = result
        return out

    def _queue_on(self, backend: Backend) -> _Queue:
        if backend not in self._queues:
            kernels = Kernels(backend, self._binaries, checks_all=backend.listing.compute_capability is not None)
            self._queues[backend] = _Queue(kernels, SharedScratch(backend))
        return self._queues[backend]

    def _ready(self, operands: Operands, alpha: complex, beta: complex, *options: Any) -> _Ready:
        key = (
            *[x if x is None else (x.shape, x.strides, x.dtype, getattr(x, "offset", None)) for x in operands],
            factor_key(alpha),
            factor_key(beta),
            operands.c is operands.out,
            *options,
        )
        if (ready := self._remembered.get(key)) is None:
            if len(self._remembered) >= MOST_REMEMBERED:
                del self._remembered[next(iter(self._remembered))]
            ready = self._remembered[key] = self._prepare(operands, alpha, beta, *options)
        return ready

    def _prepare(
        self,
        operands: Operands,
        alpha: complex,
        beta: complex,
        conjugates: Any,
        letters: Any,
        weights: WeightsLayout | None,
    ) -> _Ready:
        self._refuse_if_closed()
        matrices = operands.as_matrices(weights)
        request = matrices.request(alpha, beta, weights, conjugates=conjugates, letters=letters)
        whole = *operands[4:], weights and operands.b
        if any(each.offset or not each.flags.forc for each in whole if isinstance(each, Array)):
            raise InputError(
                "on the device, a bias, scales, ends and packed codes must be contiguous and begin their buffers"
            )
        found = arranged(self.catalogue, self._without, matrices, request)
        names = plan_names(swapped=found.arrangement.swapped)
        opencl = self._queue_on(self._backends.opencl)
        if not all(found.shape):
            return _Ready(found, names, opencl, None)
        # NumPy's arrays go through the back end that the farm uses, unless the host's CUDA is missing or too old.
        if self._backends.listing.compute_capability and not isinstance(operands.a, Array):
            with suppress(DeviceError):
                cuda = self._queue_on(self._backends.preferred)
                return _Ready(found, names, cuda, cuda.launcher(found.arrangement))
        return _Ready(found, names, opencl, opencl.launcher(found.arrangement))


def _whole_buffer(array: Array) -> tuple[object, int]:
    """Returns what identifies the allocation that an array lies in, and where its own buffer begins in that."""
    memory: Any = array.base_data
    if isinstance(memory, cl.SVMPointer):
        return "shared virtual memory", memory.svm_ptr
    if memory is None:
        return None, 0
    parent = memory.get_info(cl.mem_info.ASSOCIATED_MEMOBJECT)
    return (memory.int_ptr, 0) if parent is None else (parent.int_ptr, memory.get_info(cl.mem_info.OFFSET))


def _view_in_whole_buffer(array: Array) -> View:
    return View(array.shape, array.strides, array.dtype, array.offset + _whole_buffer(array)[1])


def _is_tensor(array: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)
