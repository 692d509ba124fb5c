"""Answers `kernelfarm explain` and its route."""

import re

from kernelfarm_kinds.gemm.datatypes import DataType, data_type_named
from kernelfarm_kinds.gemm.matrix_cores import INPUT_TYPES, MatrixKernel, build_predicates, run_predicates
from kernelfarm_kinds.gemm.matrix_tile import input_type_of
from kernelfarm_kinds.tensile.findings import suggestion
from kernelfarm_kinds.tensile.item import shortened
from kernelfarm_kinds.workloads.type_names import element_letter
from kernelfarm_shared.architectures import Architecture, architecture_named
from kernelfarm_shared.canonical import Value
from kernelfarm_shared.errors import InputError


class PredicateView(Value):
    name: str
    holds: bool
    detail: str
    # `run`: needed to run, and so to build. `build`: needed only to build.
    needed_to: str


class Explanation(Value):
    architecture: str
    input_type: str
    can_run: bool
    can_build: bool
    predicates: list[PredicateView]


def explain(
    arch: str, input_type: str, block: str, threads: str, wave_size: int | None = None, target: str | None = None
) -> Explanation:
    """Says whether matrix cores take a block. The wave size and the target default to the architecture's."""
    architecture = architecture_named(arch)
    m, n, k = _numbers(block, 3, "a block. Write MxNxK, such as 16x16x16")
    x, y = _numbers(threads, 2, "a group of threads. Write XxY, such as 64x1")
    if wave_size not in (None, 32, 64):
        raise InputError(f"a wave has 32 or 64 lanes, not {wave_size}")
    kernel = MatrixKernel(_input_type(input_type, architecture), (m, n, k), (x, y), wave_size or architecture.wave_size)
    to_run = run_predicates(architecture, kernel)
    to_build = build_predicates(architecture, kernel, architecture_named(target) if target else architecture)
    return Explanation(
        architecture=architecture.name,
        input_type=kernel.input_type,
        can_run=all(each.holds for each in to_run),
        can_build=all(each.holds for each in (*to_run, *to_build)),
        predicates=[
            PredicateView(**each._asdict(), needed_to=purpose)
            for purpose, predicates in (("run", to_run), ("build", to_build))
            for each in predicates
        ],
    )


def _numbers(text: str, count: int, what: str) -> list[int]:
    parts = [part.strip() for part in re.split("[xX\u00d7,]", text)]
    if len(parts) != count or not all(re.fullmatch("[0-9]{1,9}", part) for part in parts):
        raise InputError(f"'{shortened(text)}' is not {what}")
    return [int(part) for part in parts]


def _input_type(text: str, architecture: Architecture) -> str:
    """Finds a type by its name in the predicates, or else by Tensile's, whose F8 and B8 are the device's own."""
    name = text.strip().lower()
    if name in INPUT_TYPES:
        return name
    data_type = data_type_named(element_letter(name) or name)
    if data_type and (own := input_type_of(data_type.scalars[0], architecture, xfloat32=data_type is DataType.X)):
        return own
    choices = f". Choose from {', '.join(INPUT_TYPES)}"
    raise InputError(f"unknown input type '{shortened(text)}'{choices}{suggestion(name[:30], INPUT_TYPES)}")
