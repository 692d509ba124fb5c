"""Reads SetConstStrideA and SetConstStrideB, with which a problem type fixes a stride for all of its sizes."""

from collections.abc import Sequence
from typing import NamedTuple

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.tensile.findings import Findings
from kernelfarm_kinds.tensile.item import Item
from kernelfarm_kinds.tensile.limits import MAX_BATCH_STRIDE
from kernelfarm_kinds.tensile.problem_types import CONSTANT_STRIDES
from kernelfarm_shared.spaces import SizeKey

_BATCH_INDEX = 2


class ConstantStride(NamedTuple):
    """The batch stride of the matrix `a` or `b`. With 0, every product of a batch shares that matrix."""

    matrix: str
    batch_stride: int


def read_constant_strides(item: Item, problem_type: ProblemType, findings: Findings) -> tuple[ConstantStride, ...]:
    strides = []
    for key, entry in item.entries().items():
        for pair in entry.items() if key in CONSTANT_STRIDES else ():
            match pair.value:
                case (int(index), int(stride)) if (
                    problem_type.batched and index == _BATCH_INDEX and 0 <= stride <= MAX_BATCH_STRIDE
                ):
                    strides.append(ConstantStride(key[-1].lower(), int(stride)))
                case _:
                    findings.refuse(
                        pair,
                        f"{key} can fix only the batch stride of a Batched type, as [[{_BATCH_INDEX}, 0]] does. "
                        f"Give other strides with each size, as 'Exact: {{sizes: [...], strides{key[-1]}: [...]}}'",
                    )
    return tuple(strides)


def with_constant_strides(
    problem_type: ProblemType, sizes: tuple[SizeKey, ...], strides: Sequence[ConstantStride]
) -> tuple[SizeKey, ...]:
    def fixed(size: Size) -> SizeKey:
        layouts = {name: getattr(size, name)._replace(batch_stride=stride) for name, stride in strides}
        return size._replace(**layouts).key if size.batch > 1 else size.key

    return tuple(dict.fromkeys(fixed(Size.of(problem_type, key)) for key in sizes)) if strides else sizes
