"""Arrays of NumPy, CuPy and PyTorch, as the bare elements that a kernel sees."""

import sys
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import NDArray

from kernelfarm_kinds.user_kernels.definition import ElementType

ELEMENT_TYPES: tuple[str, ...] = get_args(ElementType)


def on_host(given: Any) -> NDArray[Any] | None:
    """Returns an array's content in this machine's byte order, or None if it is no array."""
    if _is_tensor(given):
        torch, tensor = sys.modules["torch"], given.detach().cpu()
        if tensor.dtype == torch.bfloat16:
            # This import takes most of a second.
            import ml_dtypes

            return np.asarray(tensor.view(torch.int16).numpy().view(ml_dtypes.bfloat16))
        given = tensor.numpy()
    elif hasattr(given, "__cuda_array_interface__") and hasattr(given, "get"):
        given = given.get()
    if not isinstance(given, np.ndarray):
        return None
    return np.asarray(given if given.dtype.isnative else given.astype(given.dtype.newbyteorder("=")))


def elements_of(array: NDArray[Any], like: NDArray[Any] | None = None) -> NDArray[Any]:
    """Returns an array's elements in the order of its memory, or of the memory of `like`.

    A vector type such as `float4` gives its components, and any other record its bytes.
    """
    flat = np.ravel(array, _order(array if like is None else like))
    if flat.dtype.name in ELEMENT_TYPES:
        return flat
    parts = {each[0].base for each in (flat.dtype.fields or {}).values()}
    part = parts.pop() if len(parts) == 1 else flat.dtype
    is_vector = part.name in ELEMENT_TYPES and flat.dtype.itemsize % part.itemsize == 0
    return flat.view(part if is_vector else np.dtype(np.uint8))


def array_like(like: NDArray[Any], content: bytes) -> NDArray[Any]:
    """Undoes `elements_of`."""
    return np.frombuffer(bytearray(content), like.dtype).reshape(like.shape, order=_order(like))


def in_form_of(given: Any, array: NDArray[Any]) -> Any:
    """Returns a tensor on the CPU for a tensor, and else the array."""
    if not _is_tensor(given):
        return array
    torch = sys.modules["torch"]
    is_bfloat16 = given.dtype == torch.bfloat16
    return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16) if is_bfloat16 else torch.from_numpy(array)


def _order(array: NDArray[Any]) -> Literal["C", "F"]:
    return "F" if array.flags.f_contiguous and not array.flags.c_contiguous else "C"


def _is_tensor(given: Any) -> bool:
    return "torch" in sys.modules and isinstance(given, sys.modules["torch"].Tensor)
