"""Tells the user where what runs differs from what a config asks for."""

from collections.abc import Iterator
from typing import Any

from kernelfarm_shared.architectures import Architecture, KernelPath
from kernelfarm_shared.gemm.solution import HONOURED_PARAMETERS
from kernelfarm_shared.tensile.config import Config
from kernelfarm_shared.tensile.forks import GROUPS
from kernelfarm_shared.tensile.problem_types import FLOAT8_TYPES

_FOLLOW_FROM_OTHERS = ("MacroTile", "Path")


def config_notes(config: Config, architecture: Architecture) -> list[str]:
    return [*config.notes, *(f"{config.file}: {note}" for note in _parameter_notes(config, architecture))]


def _parameter_notes(config: Config, architecture: Architecture) -> Iterator[str]:
    given = list(_given_values(config))
    names = {name for name, _ in given}
    if "KernelLanguage" in names:
        yield "KernelLanguage has no effect here: every kernel is generated as OpenCL C"
    if derived := sorted(names.intersection(_FOLLOW_FROM_OTHERS)):
        yield f"no effect here: {', '.join(derived)} (they follow from the other parameters and the device)"
    if others := sorted(names - HONOURED_PARAMETERS - {"KernelLanguage", *_FOLLOW_FROM_OTHERS}):
        yield f"no effect here: {', '.join(others)} (candidates that differ only in these are one kernel, timed once)"
    if any(name == "MatrixInstruction" and value for name, value in given):
        yield f"MatrixInstruction fixes the macro tile and the wave grid. {_who_computes_the_tile(architecture)}"
    if any(group.problem_type.data_type in FLOAT8_TYPES for group in config.groups):
        yield f"on {architecture.name}, F8 and B8 are in the {architecture.float8_encoding.upper()} encoding"


def _given_values(config: Config) -> Iterator[tuple[str, Any]]:
    for group in config.groups:
        for axis in group.forks.with_every_stage_value:
            for value in axis.values:
                yield from value.items() if axis.name == GROUPS else [(axis.name, value)]


def _who_computes_the_tile(architecture: Architecture) -> str:
    if paths := [path for path in architecture.paths if path is not KernelPath.VECTOR]:
        return (
            f"On {architecture.name} the device's own instruction ({' or '.join(paths)}) computes that tile, "
            "or the vector path for a type that has none"
        )
    return f"On {architecture.name} the vector path computes that tile"
