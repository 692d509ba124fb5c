"""Packs a linear layer from the tensors that a GPTQ, AWQ or compressed-tensors checkpoint holds for it."""

from collections.abc import Mapping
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
    if format == "awq" and bits != 4:
        raise InputError("AWQ's checkpoints have 4 bits")
    read = _compressed_tensors if format == "compressed-tensors" else _gptq_or_awq
    codes, scales, zeros = read(tensors, format, bits)
    packed = pack(codes, scales, bits=bits, group=group, zeros=zeros)
    in_order = np.arange(packed.inputs) // (packed.group or packed.inputs)
    for name in tensors.keys() & {"g_idx", "weight_g_idx"}:
        if tensors[name].tolist() != in_order.tolist():
            raise InputError(
                f"{name} puts the inputs into groups out of order. Sort the columns of the codes and of the layer's "
                "input by it, and call pack"
            )
    return packed


def _gptq_or_awq(tensors: Mapping[str, Any], format: str, bits: int) -> tuple[Any, Any, Any]:
    zeros, scales = _fields(tensors, "qzeros", bits), tensors["scales"].T
    if format != "awq":
        # The first version of the format holds each zero point less one.
        return _fields(tensors, "qweight", bits, transposed=True), scales, zeros.T + int(format == "gptq")
    codes, zeros = (
        each.reshape(len(each), -1, 8)[..., _AWQ_PLACES].reshape(each.shape).T
        for each in (_fields(tensors, "qweight", bits), zeros)
    )
    return codes, scales, zeros


def _compressed_tensors(tensors: Mapping[str, Any], _: str, bits: int) -> tuple[Any, Any, Any]:
    (outputs, inputs), codes = tensors["weight_shape"].tolist(), _fields(tensors, "weight_packed", bits)
    if len(codes) != outputs or not 0 <= codes.shape[1] - inputs < 32 // bits:
        raise InputError(f"weight_packed does not hold {outputs} by {inputs} codes of {bits} bits. Check bits")
    has_zeros = "weight_zero_point" in tensors
    zeros = _fields(tensors, "weight_zero_point", bits, transposed=True)[:, :outputs].T if has_zeros else None
    return codes[:, :inputs], tensors["weight_scale"], zeros


def _fields(tensors: Mapping[str, Any], name: str, bits: int, *, transposed: bool = False) -> Any:
    """Splits each word of a matrix, or of its transpose, into unsigned codes along its row, the lowest bits first."""
    words = tensors[name]
    if getattr(words, "ndim", 0) != 2 or element_name(words) != "int32":
        raise InputError(f"{name} must be a matrix of int32, as a checkpoint holds it")
    words, arrays, count = words.T if transposed else words, module_of(words), 32 // bits
    fields = arrays.zeros((len(words), words.shape[1] * count), dtype=arrays.uint8, device=words.device)
    for place in range(count):
        fields[:, place::count] = words >> bits * place & (1 << bits) - 1
    return fields
