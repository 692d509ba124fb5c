"""`Library.gemm` on PyTorch's CUDA tensors."""

import threading
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import torch

from kernelfarm_kinds.releases.catalogue import Arrangement, Catalogue
from kernelfarm_runtime.backend import ALIGNMENT
from kernelfarm_runtime.backends import Backends
from kernelfarm_runtime.binary_cache import BinaryCache
from kernelfarm_runtime.cuda.backend import CudaBackend
from kernelfarm_runtime.cuda.launcher import CudaLauncher
from kernelfarm_runtime.cuda.zeroed_scratch import ZeroedScratch
from kernelfarm_runtime.errors import DeviceError
from kernelfarm_runtime.library.arranging import MOST_REMEMBERED, Arranged, arranged, factor_key
from kernelfarm_runtime.library.kernels import Kernels
from kernelfarm_runtime.library.operands import Operands, View, plan_names
from kernelfarm_runtime.scratch import ScratchNeed, scratch_needs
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


def _view(tensor: torch.Tensor, *, whole_address: bool = False) -> View:
    """The view's buffer begins at the last aligned address, or else at the address 0."""
    try:
        dtype = np.dtype(dtype_name(tensor.dtype))
    except TypeError:
        raise InputError(f"no kernel takes {tensor.dtype}") from None
    offset = tensor.data_ptr() if whole_address else tensor.data_ptr() % ALIGNMENT
    return View(tuple(tensor.shape), tuple(each * dtype.itemsize for each in tensor.stride()), dtype, offset)


class TensorKernel(NamedTuple):
    """One kernel on one size, and the scratch memory that each of its products needs."""

    launcher: CudaLauncher
    scratch: list[ScratchNeed]


class _Card:
    """The modules and the counters of one card. A caller's graphs and streams may use them after a Library is gone."""

    def __init__(self, backend: CudaBackend, binaries: BinaryCache) -> None:
        self.kernels, self.zeroed = Kernels(backend, binaries, checks_all=True), ZeroedScratch(backend)
        self.lock = threading.RLock()


# By CUDA's ordinal. Every Library shares them, and they stay for the life of the process.
_cards: dict[int, _Card] = {}


class _Ready(NamedTuple):
    # None for an empty result.
    kernel: TensorKernel | None
    # The kernel's name for each of the operands.
    names: tuple[str, ...]
    shape: tuple[int, ...]
    steps: tuple[int, ...]
    dtype: torch.dtype


class TensorGemm:
    """A library's kernels on one card. OpenCL only builds them, so any card of its device's model will do."""

    def __init__(
        self,
        catalogue: Catalogue,
        without: Collection[str],
        backends: Backends,
        binaries: BinaryCache,
        device: torch.device,
    ) -> None:
        self.name = card_name(device)
        if self.name != backends.listing.name:
            raise DeviceError(f"the library was loaded on {backends.listing.name}, and {device} is {self.name}")
        self._catalogue, self._without, self._device = catalogue, without, device
        ordinal = device.index or 0
        card = _cards.get(ordinal) or _cards.setdefault(ordinal, _Card(backends.cuda(ordinal), binaries))
        self._kernels, self._zeroed, self._lock = card.kernels, card.zeroed, card.lock
        self._remembered: dict[tuple[Any, ...], _Ready] = {}

    def gemm(self, given: Operands, alpha: complex, beta: complex, *options: Any) -> torch.Tensor:
        operands, weights = given.with_plain_arrays()
        a, b, c, out = operands[:4]
        key = (*map(self._key, operands), factor_key(alpha), factor_key(beta), c is out, weights, *options)
        if (ready := self._remembered.get(key)) is None:
            ready = self._prepare(key, given, alpha, beta, options)
        if out is None:
            out = torch.empty_strided(ready.shape, ready.steps, dtype=ready.dtype, device=self._device)
        else:
            operands.refuse_overlap(lambda x: x.untyped_storage().data_ptr(), lambda x: _view(x, whole_address=True))
            torch.autograd.graph.increment_version(out)
        if ready.kernel:
            # The launcher has the offsets from there.
            d = out.data_ptr() if operands.out is None else out.data_ptr() & -ALIGNMENT
            starts = (d if each is None else each.data_ptr() & -ALIGNMENT for each in (a, b, c, None))
            addresses = dict(zip(ready.names, starts, strict=False))
            for name, each in zip(ready.names[4:], operands[4:], strict=True):
                if each is not None:
                    addresses[name] = each.data_ptr()
            if weights:
                # Packed weights have no offset.
                addresses[ready.names[1]] = b.data_ptr()
            self.launch(ready.kernel, addresses, {"alpha": alpha, "beta": beta})
        return out

    def launch(self, kernel: TensorKernel, addresses: dict[str, int], scalars: dict[str, complex]) -> None:
        stream, borrowed = current_stream(self._device), []
        with self._lock:
            for name, size, zeroed in kernel.scratch:
                if zeroed:
                    addresses[name] = self._zeroed.address(name, size, stream)
                else:
                    # PyTorch's allocator knows when the stream, or a graph, is done with it.
                    borrowed.append(torch.empty(size + ALIGNMENT, dtype=torch.uint8, device=self._device))
                    addresses[name] = (borrowed[-1].data_ptr() + ALIGNMENT - 1) & -ALIGNMENT
            kernel.launcher.launch(addresses, scalars, stream)

    def arranged(self, operands: Operands, alpha: complex, beta: complex, *options: Any) -> Arranged:
        """`operands` are tensors or Views."""
        operands, weights = operands.with_plain_arrays()
        a, b, c, out, *fused = (_view(each) if isinstance(each, torch.Tensor) else each for each in operands)
        views = Operands(a, b, out if operands.c is not None and operands.c is operands.out else c, out, *fused)
        conjugates, letters = options
        views = views.as_matrices(weights)
        request = views.request(alpha, beta, weights, conjugates=conjugates, letters=letters)
        return arranged(self._catalogue, self._without, views, request)

    def kernel(self, arrangement: Arrangement) -> TensorKernel:
        """Raises DeviceError for a kernel that CUDA cannot load, or that fails its check."""
        with self._lock:
            launcher, plan, variables = self._kernels.bound(arrangement)
        return TensorKernel(cast(CudaLauncher, launcher), scratch_needs(plan, variables))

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
        ready = _Ready(
            self.kernel(found.arrangement) if all(found.shape) else None,
            plan_names(swapped=found.arrangement.swapped),
            found.shape,
            tuple(each // found.dtype.itemsize for each in found.strides),
            getattr(torch, found.dtype.name),
        )
        with self._lock:
            if len(self._remembered) >= MOST_REMEMBERED:
                del self._remembered[next(iter(self._remembered))]
            self._remembered[key] = ready
        return ready
