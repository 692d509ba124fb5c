"""Packs a linear layer from the tensors that a GPTQ, AWQ or compressed-tensors checkpoint holds for it."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from kernelfarm_runtime.library.packed_weights import PackedWeights, check_bits, element_name, module_of, pack
from kernelfarm_shared.errors import InputError

# The tensors that each format must have: the codes, the scales, and one more.
_NAMES = {
    **dict.fromkeys(("gptq", "gptq_v2", "awq"), ("qweight", "scales", "qzeros")),
    "compressed-tensors": ("weight_packed", "weight_scale", "weight_shape"),
}
# AWQ keeps a word's even outputs in its lower half, and the odd ones in its upper half.
_AWQ_PLACES = [0, 4, 1, 5, 2, 6, 3, 7]


def pack_checkpoint(
    tensors: Mapping[str, Any], format: str, *, bits: int = 4, group: int | None = None
) -> PackedWeights:
    """`tensors` holds one layer's arrays or tensors by the last part of their names, such as `qweight`."""
    if format not in _NAMES:
        raise InputError(f"format is {format!r}. Choose from {', '.join(_NAMES)}")
    if missing := [name for name in _NAMES[format] if name not in tensors]:
        raise InputError(f"a layer of the format {format} has a tensor {missing[0]!r}, and this one lacks it")
    check_bits(bits)
    codes, scales, zeros = _READERS[format](tensors, bits)
    packed = pack(codes, scales, bits=bits, group=group, zeros=zeros)
    in_order = np.arange(packed.inputs) // (packed.group or packed.inputs)
    for name in tensors.keys() & {"g_idx", "weight_g_idx"}:
        # compressed-tensors fills it with -1 until the inputs are reordered.
        if tensors[name].tolist() not in (in_order.tolist(), [-1] * packed.inputs):
            raise InputError(
                f"{name} puts the inputs into groups out of order. Sort the columns of the codes and of the layer's "
                "input by it, and call pack"
            )
    return packed


def _gptq(tensors: Mapping[str, Any], bits: int, *, first_version: bool) -> tuple[Any, Any, Any]:
    zeros = _words(tensors, "qzeros")
    if first_version:
        # Its writer takes 1 from each zero point by subtracting from the whole word, so a 0 borrows from the next.
        zeros = zeros + sum(1 << shift for shift in range(0, 32, bits))
    return _fields(_words(tensors, "qweight").T, bits), tensors["scales"].T, _fields(zeros, bits).T


def _awq(tensors: Mapping[str, Any], bits: int) -> tuple[Any, Any, Any]:
    if bits != 4:
        raise InputError("AWQ's checkpoints have 4 bits")
    codes, zeros = (
        each.reshape(len(each), -1, 8)[..., _AWQ_PLACES].reshape(each.shape).T
        for each in (_fields(_words(tensors, name), bits) for name in ("qweight", "qzeros"))
    )
    return codes, tensors["scales"].T, zeros


def _compressed_tensors(tensors: Mapping[str, Any], bits: int) -> tuple[Any, Any, Any]:
    (outputs, inputs), codes = tensors["weight_shape"].tolist(), _fields(_words(tensors, "weight_packed"), bits)
    if len(codes) != outputs or not 0 <= codes.shape[1] - inputs < 32 // bits:
        raise InputError(f"weight_packed does not hold {outputs} by {inputs} codes of {bits} bits. Check bits")
    has_zeros = "weight_zero_point" in tensors
    zeros = _fields(_words(tensors, "weight_zero_point").T, bits)[:, :outputs].T if has_zeros else None
    return codes[:, :inputs], tensors["weight_scale"], zeros


# Each returns the codes, the scales and the zero points, as `pack` takes them.
_READERS: dict[str, Callable[[Mapping[str, Any], int], tuple[Any, Any, Any]]] = {
    "gptq": partial(_gptq, first_version=True),
    "gptq_v2": partial(_gptq, first_version=False),
    "awq": _awq,
    "compressed-tensors": _compressed_tensors,
}


def _words(tensors: Mapping[str, Any], name: str) -> Any:
    words = tensors[name]
    if getattr(words, "ndim", 0) != 2 or element_name(words) != "int32":
        raise InputError(f"{name} must be a matrix of int32, as a checkpoint holds it")
    return words


def _fields(words: Any, bits: int) -> Any:
    """Splits each word of a matrix into unsigned codes along its row, the lowest bits first."""
    arrays, count = module_of(words), 32 // bits
    fields = arrays.zeros((len(words), words.shape[1] * count), dtype=arrays.uint8, device=words.device)
    for place in range(count):
        fields[:, place::count] = words >> bits * place & (1 << bits) - 1
    return fields
