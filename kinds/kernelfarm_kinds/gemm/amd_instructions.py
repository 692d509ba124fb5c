"""AMD's MFMA and WMMA instructions, as clang's builtins name them."""

from typing import NamedTuple

from kernelfarm_kinds.gemm.datatypes import Scalar
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_shared.architectures import Architecture

_FLOAT8_NAMES = {Scalar.FLOAT8: "fp8", Scalar.BFLOAT8: "bf8"}


class AmdInstruction(NamedTuple):
    builtin: str
    depth: int
    # A lane gives this many neighbours along K of one row, as this type.
    held: int
    operand_type: str
    # A lane's accumulators come in runs of this many neighbours along M.
    run: int


def amd_instruction(problem_type: ProblemType, architecture: Architecture, side: int) -> AmdInstruction:
    """Returns the instruction for a square block. The predicates must allow the type and the side."""
    if architecture.wave_size == 64:
        return _mfma(problem_type, architecture.family, side)
    return _wmma(problem_type, gfx12=architecture.family == "gfx12")


def _mfma(problem_type: ProblemType, family: str, side: int) -> AmdInstruction:
    a, b, _, _ = problem_type.scalars
    result, inputs, held, operand_type = {
        Scalar.DOUBLE: ("f64", "f64", 1, "double"),
        Scalar.FLOAT: ("f32", "f32", 1, "float"),
        Scalar.HALF: ("f32", "f16", 4, "half4"),
        Scalar.BFLOAT16: ("f32", "bf16", 2, "short2") if family == "gfx908" else ("f32", "bf16_1k", 4, "short4"),
        Scalar.INT8: ("i32", "i8", 4, "int") if family in ("gfx908", "gfx90a") else ("i32", "_i8", 8, "long"),
    }.get(a) or ("f32", f"_{_FLOAT8_NAMES[a]}_{_FLOAT8_NAMES[b]}", 8, "long")
    if a is Scalar.FLOAT and problem_type.xfloat32 and family == "gfx942":
        inputs, held, operand_type = "_xf32", 2, "float2"
    depth = held * 64 // side
    builtin = f"__builtin_amdgcn_mfma_{result}_{side}x{side}x{depth}{inputs}"
    return AmdInstruction(builtin, depth, held, operand_type, run=1 if a is Scalar.DOUBLE else 4)


def _wmma(problem_type: ProblemType, *, gfx12: bool) -> AmdInstruction:
    a, b, _, _ = problem_type.scalars
    # On gfx11 both halves of a wave hold the same whole rows. On gfx12 they share them.
    held = 8 if gfx12 else 16
    result, inputs, operand_type = {
        Scalar.HALF: ("f32", "f16", f"half{held}"),
        Scalar.BFLOAT16: ("f32", "bf16", f"short{held}"),
        Scalar.INT8: ("i32", "iu8", f"int{held // 4}"),
    }.get(a) or ("f32", f"{_FLOAT8_NAMES[a]}_{_FLOAT8_NAMES[b]}", "int2")
    builtin = f"__builtin_amdgcn_wmma_{result}_16x16x16_{inputs}_w32{'_gfx12' * gfx12}"
    return AmdInstruction(builtin, 16, held, operand_type, run=8 if gfx12 else 1)
