"""`Library.gemm` on PyTorch's CUDA tensors."""

import math
import threading
from collections.abc import Collection, Sequence
from ctypes import c_void_p
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from kernelfarm_kinds.releases.catalogue import Arrangement, Catalogue
from kernelfarm_kinds.releases.selection import Choice
from kernelfarm_runtime.cuda.card import ALIGNMENT, Card
from kernelfarm_runtime.errors import DeviceError
from kernelfarm_runtime.library.arranging import MOST_REMEMBERED, Arranged, arranged, factor_key
from kernelfarm_runtime.library.cuda_launcher import CudaLauncher, check
from kernelfarm_runtime.library.launcher import Workshop
from kernelfarm_runtime.library.operands import Operands
from kernelfarm_shared.errors import InputError


def card_name(device: torch.device) -> str:
    if device.type != "cuda":
        raise InputError(f"the tensors are on {device}. Move them to a CUDA device, or give NumPy arrays")
    return str(torch.cuda.get_device_name(device))


def current_stream(device: torch.device) -> int:
    # Inductor and Triton ask this way too. The public function makes an object each time.
    return torch._C._cuda_getCurrentRawStream(device.index)  # type: ignore[no-any-return]


def dtype_name(dtype: torch.dtype) -> str:
    return str(dtype).removeprefix("torch.")


class View(NamedTuple):
    """A tensor in the terms of a pyopencl array. Strides and the offset are in bytes."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int = 0

    @classmethod
    def of(cls, tensor: torch.Tensor, *, whole_address: bool = False) -> Self:
        """Its buffer begins at the last aligned address."""
        try:
            dtype = np.dtype(dtype_name(tensor.dtype))
        except TypeError:
            raise InputError(f"no kernel takes {tensor.dtype}") from None
        offset = tensor.data_ptr() if whole_address else tensor.data_ptr() % ALIGNMENT
        return cls(tuple(tensor.shape), tuple(each * dtype.itemsize for each in tensor.stride()), dtype, offset)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


class _Ready(NamedTuple):
    # None for an empty result.
    launcher: CudaLauncher | None
    # The kernel's name for each of the operands.
    names: tuple[str, ...]
    shape: tuple[int, ...]
    steps: tuple[int, ...]
    dtype: torch.dtype


class TensorGemm:
    """A library's kernels on one card. OpenCL only builds them, so any card of its device's model will do."""

    def __init__(
        self, catalogue: Catalogue, without: Collection[str], workshop: Workshop, device: torch.device
    ) -> None:
        self.name, built_for = card_name(device), workshop.queue.device
        if self.name != built_for.name.strip():
            raise DeviceError(f"the library was loaded on {built_for.name}, and {device} is {self.name}")
        self._catalogue, self._without, self._workshop, self._device = catalogue, without, workshop, device
        self._card = Card(device.index)
        self._modules: dict[str, c_void_p] = {}
        self._refusals: dict[str, str] = {}
        self._remembered: dict[tuple[Any, ...], _Ready] = {}
        self._lock = threading.RLock()

    def gemm(self, operands: Operands, alpha: complex, beta: complex, *options: Any) -> torch.Tensor:
        a, b, c, out = operands[:4]
        key = (*map(self._key, operands), factor_key(alpha), factor_key(beta), c is out, *options)
        if (ready := self._remembered.get(key)) is None:
            ready = self._prepare(key, operands, alpha, beta, options)
        if out is None:
            out = torch.empty_strided(ready.shape, ready.steps, dtype=ready.dtype, device=self._device)
        else:
            operands.refuse_overlap(lambda x: x.untyped_storage().data_ptr(), lambda x: View.of(x, whole_address=True))
            torch.autograd.graph.increment_version(out)
        if ready.launcher:
            # The launcher has the offsets from there.
            d = out.data_ptr() if operands.out is None else out.data_ptr() & -ALIGNMENT
            starts = (d if each is None else each.data_ptr() & -ALIGNMENT for each in (a, b, c, None))
            addresses = dict(zip(ready.names, starts, strict=False))
            for name, each in zip(ready.names[4:], operands[4:], strict=True):
                if each is not None:
                    addresses[name] = each.data_ptr()
            self.launch(ready.launcher, addresses, alpha, beta)
        return out

    def launch(self, launcher: CudaLauncher, addresses: dict[str, int], alpha: complex, beta: complex) -> None:
        # PyTorch's allocator knows when the stream, or a graph, is done with it.
        size = launcher.scratch_bytes
        scratch = torch.empty(size + ALIGNMENT, dtype=torch.uint8, device=self._device) if size else None
        start = 0 if scratch is None else (scratch.data_ptr() + ALIGNMENT) & -ALIGNMENT
        with self._lock:
            launcher.launch(current_stream(self._device), addresses, start, alpha, beta)

    def arranged(self, operands: Operands, alpha: complex, beta: complex, *options: Any) -> Arranged:
        """`operands` are tensors or Views."""
        a, b, c, out, *fused = (View.of(each) if isinstance(each, torch.Tensor) else each for each in operands)
        views = Operands(a, b, out if operands.c is not None and operands.c is operands.out else c, out, *fused)
        conjugates, letters = options
        request = views.request(alpha, beta, conjugates=conjugates, letters=letters)
        return arranged(self._catalogue, self._without, views, request)

    def launcher(self, arrangement: Arrangement) -> CudaLauncher:
        """Raises DeviceError for a kernel that CUDA cannot load, or that fails its check."""
        choice, plan = arrangement.choice, arrangement.choice.stored.kernel.plan
        units = self._workshop.queue.device.max_compute_units
        with self._lock:
            if choice.kernel not in self._modules and choice.kernel not in self._refusals:
                self._admit(choice, arrangement, units)
            if refusal := self._refusals.get(choice.kernel):
                raise DeviceError(refusal)
            variables = plan.all_variables(arrangement.size.variables, units)
            return CudaLauncher(self._card, self._modules[choice.kernel], plan, variables)

    def _admit(self, choice: Choice, arrangement: Arrangement, units: int) -> None:
        try:
            module = self._card.module(self._workshop.binary(choice.stored.kernel))
            check(self._card, module, choice, arrangement.size, units)
            self._modules[choice.kernel] = module
        except DeviceError as error:
            self._refusals[choice.kernel] = f"the kernel {choice.kernel[:12]} cannot be used through CUDA: {error}"

    def _key(self, tensor: Any) -> tuple[Any, ...] | None:
        if tensor is None:
            return None
        if not isinstance(tensor, torch.Tensor) or tensor.device != self._device:
            raise InputError(f"with a tensor on {self._device}, all other operands must be tensors there")
        if tensor.requires_grad and torch.is_grad_enabled():
            raise InputError("gemm gives no gradients. Call it under torch.no_grad(), or detach the tensors")
        if tensor.layout is not torch.strided or tensor.is_conj() or tensor.is_neg():
            raise InputError("gemm takes only dense tensors, without a pending conj() or sign. See 'conjugate'")
        return tensor.shape, tensor.stride(), tensor.dtype, tensor.data_ptr() % ALIGNMENT

    def _prepare(
        self, key: tuple[Any, ...], operands: Operands, alpha: complex, beta: complex, options: Sequence[Any]
    ) -> _Ready:
        if operands.bias is not None and not operands.bias.is_contiguous():
            raise InputError("a bias must be contiguous")
        found = self.arranged(operands, alpha, beta, *options)
        first, second = "ba" if found.arrangement.swapped else "ab"
        ready = _Ready(
            self.launcher(found.arrangement) if all(found.shape) else None,
            (first, second, "c", "d", "bias", f"scale_{first}", f"scale_{second}"),
            found.shape,
            tuple(each // found.dtype.itemsize for each in found.strides),
            getattr(torch, found.dtype.name),
        )
        with self._lock:
            if len(self._remembered) >= MOST_REMEMBERED:
                del self._remembered[next(iter(self._remembered))]
            self._remembered[key] = ready
        return ready
