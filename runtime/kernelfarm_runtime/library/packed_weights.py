"""Integer weights in the layout that the kernels read, made from plain codes and scales."""

import sys
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from kernelfarm_kinds.gemm import packing
from kernelfarm_kinds.gemm.problem_type import GROUPS, WEIGHT_BITS
from kernelfarm_kinds.gemm.tiling import ceil_div, round_up
from kernelfarm_shared.errors import InputError

_LETTERS = {"float16": "HHS", "bfloat16": "BBS"}


class Unpacked(NamedTuple):
    codes: Any
    scales: Any
    zeros: Any
    offsets: Any


class WeightsLayout(NamedTuple):
    """All that the choice of a kernel depends on, of some packed weights."""

    outputs: int
    inputs: int
    # As `ProblemType.scaling` spells it.
    scaling: str
    # The counts of elements that the codes and the scales must have.
    lengths: tuple[int, int]


@dataclass(frozen=True, eq=False)
class PackedWeights:
    """The weights of a linear layer. `codes` and `scales` are flat arrays, or tensors, that only kernels understand."""

    codes: Any
    # With the zero points or the offsets, if there are any.
    scales: Any
    outputs: int
    inputs: int
    bits: int
    # It is 0 if each row has one scale.
    group: int
    zeros: bool
    offsets: bool
    # Whether the codes were given as signed numbers.
    signed: bool

    @property
    def type(self) -> str:
        """The value of `--type` that tunes kernels for it."""
        return _LETTERS[element_name(self.scales)] + self.layout.scaling

    @cached_property
    def layout(self) -> WeightsLayout:
        scaling = f"+int{self.bits}g{self.group}" if self.group else f"+int{self.bits}row"
        scaling += "+zeros" if self.zeros else "+offsets" if self.offsets else ""
        rows, depth = _padded_shape(self.outputs, self.inputs)
        numbers = packing.stored_groups(self.group, self.inputs) * rows * (1 + (self.zeros or self.offsets))
        return WeightsLayout(self.outputs, self.inputs, scaling, (rows * depth * self.bits // 32, numbers))

    def unpack(self) -> Unpacked:
        """Returns what `pack` was given, bit for bit."""
        arrays, groups = module_of(self.codes), ceil_div(self.inputs, self.group or self.inputs)
        dtype, middle = (arrays.int8, 0) if self.signed else (arrays.uint8, 1 << self.bits - 1)
        scales, *others = (_copy(each[:, :groups], each.dtype) for each in self._padded_scales())
        zeros = _copy(_copy(others[0], arrays.float32) + middle, dtype) if self.zeros else None
        codes = _copy(self._padded_codes()[:, : self.inputs].view(dtype), dtype)
        codes += middle
        return Unpacked(codes, scales, zeros, others[0] if self.offsets else None)

    def dequantised(self) -> Any:
        """Returns the weights as a matrix of outputs by inputs, in the type of the scales. Each is rounded once.

        A model waits for this on a long prompt, so tensors are never widened to float32.
        """
        arrays = module_of(self.codes)
        scales, *others = (_copy(each, each.dtype)[..., None] for each in self._padded_scales())
        codes = self._padded_codes().reshape(self.outputs, scales.shape[1], -1)
        if self.zeros:
            # Both types hold every difference exactly.
            weights = codes - others[0]
            weights *= scales
        elif not self.offsets:
            weights = codes * scales
        elif arrays is np:
            weights = (codes * scales.astype(np.float32) + others[0]).astype(scales.dtype)
        else:
            weights = arrays.addcmul(others[0], codes, scales)
        matrix = weights.reshape(self.outputs, -1)
        return matrix if matrix.shape[1] == self.inputs else _copy(matrix[:, : self.inputs], matrix.dtype)

    def _padded_codes(self) -> Any:
        """Returns the codes as signed numbers, with a row for each output."""
        arrays = module_of(self.codes)
        codes = _zeros(self.codes, _padded_shape(self.outputs, self.inputs), arrays.uint8)
        packing.unpack_codes(self.codes.view(arrays.uint8), self.bits, codes)
        signed = codes[: self.outputs].view(arrays.int8)
        if self.bits == 4:
            # These shifts extend the sign.
            signed <<= 4
            signed >>= 4
        return signed

    def _padded_scales(self) -> list[Any]:
        """Returns the scales, and the zero points or offsets if there are any, each with a row for each output."""
        stored = self.scales.reshape(-1, round_up(self.outputs, packing.BAND), 1 + (self.zeros or self.offsets))
        return [stored[:, : self.outputs, each].T for each in range(stored.shape[2])]


def pack(
    codes: Any, scales: Any, *, bits: int = 4, group: int | None = None, zeros: Any = None, offsets: Any = None
) -> PackedWeights:
    """Packs a linear layer's weights, `scales * (codes - zeros) + offsets`, from NumPy's arrays or PyTorch's tensors.

    `codes` is outputs by inputs, in int8 or uint8. The others are outputs by groups. Without `zeros`, unsigned codes
    count from the middle of their range.
    """
    _check_arrays(codes, scales, zeros, offsets)
    check_bits(bits)
    arrays, (outputs, inputs), signed = module_of(codes), codes.shape, element_name(codes) == "int8"
    group = _group(inputs, scales.shape[1], group)
    middle = 1 << bits - 1
    lowest, highest = (-middle, middle - 1) if signed else (0, 2 * middle - 1)
    _check_range("codes", codes, lowest, highest)
    if zeros is not None:
        _check_range("zeros", zeros, lowest, highest)
        zeros = _copy(zeros, arrays.float32) - (lowest + middle)

    padded = _zeros(codes, _padded_shape(outputs, inputs), arrays.uint8)
    padded[:outputs, :inputs] = codes.view(arrays.uint8) if signed else codes ^ middle
    numbers = [each for each in (scales, zeros, offsets) if each is not None]
    stored = _zeros(scales, (packing.stored_groups(group, inputs), len(padded), len(numbers)), scales.dtype)
    for place, each in enumerate(numbers):
        stored[: scales.shape[1], :outputs, place] = each.T if arrays is np else each.detach().T
    words = packing.packed_codes(padded, bits).view(arrays.int32)
    return PackedWeights(
        words, stored.reshape(-1), outputs, inputs, bits, group, zeros is not None, offsets is not None, signed
    )


def check_bits(bits: int) -> None:
    if not isinstance(bits, int) or bits not in WEIGHT_BITS:
        raise InputError(f"bits is {bits!r}. Give 4 or 8")


def _check_arrays(codes: Any, scales: Any, zeros: Any, offsets: Any) -> None:
    if zeros is not None and offsets is not None:
        raise InputError("give zeros or offsets, not both")
    extras = {name: each for name, each in (("zeros", zeros), ("offsets", offsets)) if each is not None}
    for name, each in {"codes": codes, "scales": scales, **extras}.items():
        if not (isinstance(each, np.ndarray) or module_of(each) is not np) or each.ndim != 2 or 0 in each.shape:
            raise InputError(f"{name} must be a NumPy array or a tensor of two dimensions, with a row for each output")
        if (module_of(each), each.device) != (module_of(codes), codes.device):
            raise InputError(f"{name} and codes must be arrays of one kind, on one device")
    if element_name(codes) not in ("int8", "uint8"):
        raise InputError(f"codes is {element_name(codes)}. Give int8 or uint8, with one code in each element")
    if element_name(scales) not in _LETTERS:
        raise InputError(f"scales is {element_name(scales)}. Give the type of the layer's inputs, float16 or bfloat16")
    if len(scales) != len(codes):
        raise InputError(f"codes has {len(codes)} rows, and scales {len(scales)}. Both need a row for each output")
    for name, each in extras.items():
        dtype = codes.dtype if name == "zeros" else scales.dtype
        if each.shape != scales.shape or each.dtype != dtype:
            raise InputError(f"{name} is {tuple(each.shape)} of {each.dtype}. Give {tuple(scales.shape)} of {dtype}")


def _group(inputs: int, groups: int, given: int | None) -> int:
    fitting = [each for each in (0, *GROUPS) if ceil_div(inputs, each or inputs) == groups]
    if given is None and fitting:
        # With a short last group, the count of scales does not tell the length of the others.
        if inputs % (fitting[0] or inputs):
            raise InputError(
                f"{inputs} codes do not fill {groups} groups of {fitting[0]}. Give group, to say their length"
            )
        return fitting[0]
    if given in fitting:
        return int(given)
    # Checkpoints spell a scale for each row as a group of -1, or of the whole row.
    if given in (-1, inputs) and groups == 1:
        return 0
    stated = "" if given is None else f" in groups of {given!r}"
    raise InputError(
        f"{groups} scales do not fit a row of {inputs} codes{stated}. Give one for each 32, 64 or 128, or one in all"
    )


def _check_range(name: str, numbers: Any, lowest: int, highest: int) -> None:
    least, most = int(numbers.min()), int(numbers.max())
    if least < lowest or most > highest:
        raise InputError(f"{name} holds numbers from {least} to {most}. They must be from {lowest} to {highest}")


def _padded_shape(outputs: int, inputs: int) -> tuple[int, int]:
    return round_up(outputs, packing.BAND), round_up(inputs, packing.BLOCK)


def module_of(array: Any) -> ModuleType:
    torch = sys.modules.get("torch")
    return torch if torch is not None and isinstance(array, torch.Tensor) else np


def element_name(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def _zeros(beside: Any, shape: tuple[int, ...], dtype: Any) -> Any:
    return module_of(beside).zeros(shape, dtype=dtype, device=beside.device)


def _copy(array: Any, dtype: Any) -> Any:
    """Returns a contiguous copy in another type."""
    copy = _zeros(array, tuple(array.shape), dtype)
    copy[...] = array
    return copy
