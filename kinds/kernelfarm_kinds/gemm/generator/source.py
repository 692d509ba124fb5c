"""Renders a kernel's OpenCL C. Only numbers and enums reach the templates."""

import math
import re
import textwrap
from typing import NamedTuple

import jinja2

from kernelfarm_kinds.gemm import tiling as layout
from kernelfarm_kinds.gemm.amd_instructions import amd_instruction
from kernelfarm_kinds.gemm.datatypes import Scalar
from kernelfarm_kinds.gemm.solution import SplitAlgorithm
from kernelfarm_kinds.gemm.tiling import Tiling
from kernelfarm_shared.architectures import Float8Encoding, KernelPath
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.kernel import Retarget

SM_90A = Retarget(target="sm_90a", marker="//sm_90a ")

# Narrow floats travel as their bits, which needs no extension. So do complex floats, to take one lane of a vector.
_STORAGE = {
    Scalar.COMPLEX_DOUBLE: "double2",
    Scalar.COMPLEX_FLOAT: "ulong",
    Scalar.DOUBLE: "double",
    Scalar.FLOAT: "float",
    Scalar.INT8: "char",
    **dict.fromkeys((Scalar.INT32, Scalar.INT8X4), "int"),
    **dict.fromkeys((Scalar.HALF, Scalar.BFLOAT16), "ushort"),
    **dict.fromkeys((Scalar.FLOAT8, Scalar.BFLOAT8), "uchar"),
}
_ARITHMETIC = _STORAGE | {Scalar.COMPLEX_FLOAT: "float2", Scalar.HALF: "float"}
_PTX_TYPES = {
    Scalar.DOUBLE: "f64",
    Scalar.FLOAT: "tf32",
    Scalar.HALF: "f16",
    Scalar.BFLOAT16: "bf16",
    Scalar.FLOAT8: "e4m3",
    Scalar.BFLOAT8: "e5m2",
    **dict.fromkeys((Scalar.INT8, Scalar.INT8X4), "s8"),
}
# The type of a sum in PTX, and the constraint of its register.
_PTX_SUMS = {"float": ("f32", "f"), "double": ("f64", "d"), "int": ("s32", "r")}
# Multiply-adds in one unrolled loop body. A GPU wants a whole slab; a CPU's compiler is slow on that.
_UNROLL_BUDGET = {"nvidia": 2048, "amd": 2048, "generic": 64}


class FloatFormat(NamedTuple):
    """The last three are bit patterns."""

    fraction_bits: int
    bias: int
    largest: int
    infinity: int | None
    nan: int


_HALF = FloatFormat(10, 15, 0x7BFF, 0x7C00, 0x7E00)
_FLOAT8_FORMATS: dict[Float8Encoding, dict[Scalar, FloatFormat]] = {
    "ocp": {Scalar.FLOAT8: FloatFormat(3, 7, 0x7E, None, 0x7F), Scalar.BFLOAT8: FloatFormat(2, 15, 0x7B, 0x7C, 0x7F)},
    "fnuz": {Scalar.FLOAT8: FloatFormat(3, 8, 0x7F, None, 0x80), Scalar.BFLOAT8: FloatFormat(2, 16, 0x7F, None, 0x80)},
}


def _vector(element: str, width: int) -> str:
    return element if width == 1 else f"{element}{width}"


def _lanes(name: str, width: int, first: int = 0, step: int | None = None) -> str:
    """One lane of a vector, or every `step`-th from it."""
    chosen = range(first, width, step or width)
    return name if len(chosen) == width else f"{name}.s" + "".join(f"{lane:x}" for lane in chosen)


def _gathered(element: str, width: int, lane: str) -> str:
    """A vector whose lanes are that expression, with the lane's number in place of `#`."""
    lanes = [lane.replace("#", str(number)).replace(" + 0]", "]").replace(" + 0)", ")") for number in range(width)]
    return lanes[0] if width == 1 else f"({element}{width})({', '.join(lanes)})"


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    keep_trailing_newline=True,
    auto_reload=False,
)
_templates.globals.update(
    Scalar=Scalar,
    layout=layout,
    vector=_vector,
    lanes=_lanes,
    gcd=math.gcd,
    hex="0x{:X}u".format,
    storage=_STORAGE.__getitem__,
    ptx_sums=_PTX_SUMS,
    gathered=_gathered,
    ptx_type=_PTX_TYPES.__getitem__,
    marker=SM_90A.marker,
)


def source(tiling: Tiling) -> str:
    solution, problem_type, architecture = tiling.solution, tiling.problem_type, tiling.architecture
    is_complex = problem_type.scalars.a.is_complex
    run = layout.natural_run(problem_type, solution, architecture)
    in_launches = solution.global_split_u > 1 and not tiling.merges
    template, choices = _part_for(tiling, run)
    text = _templates.get_template(f"{template}.cl.j2").render(
        tiling=tiling,
        solution=solution,
        problem_type=problem_type,
        scalars=problem_type.scalars,
        nvidia=architecture.vendor == "nvidia",
        gpu=architecture.vendor != "generic",
        formats={Scalar.HALF: _HALF, **_FLOAT8_FORMATS[architecture.float8_encoding]},
        real=_ARITHMETIC[problem_type.scalars.compute],
        complex=is_complex,
        times=("times({}, {})" if is_complex else "{} * {}").format,
        nonzero=("({0}.x != 0 || {0}.y != 0)" if is_complex else "({0} != 0)").format,
        split=in_launches,
        atomic=in_launches and solution.split_algorithm is SplitAlgorithm.SINGLE_BUFFER,
        store_width=solution.store_width or run,
        heading=_heading(tiling),
        **{"native_half": False, "needs_half": False} | choices,
    )
    return re.sub(r"\n{3,}", "\n\n", text)


def _heading(tiling: Tiling) -> list[str]:
    parameters = ", ".join(f"{name}={value}".replace(" ", "") for name, value in tiling.solution.to_json().items())
    return [
        f"{tiling.problem_type.name} for {tiling.architecture.name}, generated by kernelfarm.",
        *textwrap.wrap(parameters, 110),
    ]


def _part_for(tiling: Tiling, run: int) -> tuple[str, Json]:
    """The template of the instruction set, and what only that needs to know."""
    solution = tiling.solution
    if solution.path is KernelPath.VECTOR:
        return "direct" if solution.bypass_lds else "vector", _vector_choices(tiling, run)
    if tiling.architecture.vendor == "nvidia":
        return solution.path, {}
    instruction = amd_instruction(tiling.problem_type, tiling.architecture, solution.matrix_instruction[0])
    return "amd", {"instruction": instruction, "needs_half": tiling.problem_type.scalars.a is Scalar.HALF}


def _vector_choices(tiling: Tiling, width: int) -> Json:
    solution, architecture, scalars = tiling.solution, tiling.architecture, tiling.problem_type.scalars
    dot, staged = solution.local_dot_layout, not solution.bypass_lds
    steps = solution.depth_u // (tiling.local_split * dot)
    work = tiling.sums_per_thread * dot * (4 if scalars.a.is_complex or scalars.a is Scalar.INT8X4 else 1)
    affordable = _UNROLL_BUDGET[architecture.vendor] // work
    half_sums = staged and scalars.compute is Scalar.HALF
    dot2 = staged and architecture.has_dot2 and dot == 2 and scalars.a is Scalar.HALF and not half_sums
    return {
        "width": width,
        "unroll": max(count for count in range(1, max(affordable, 1) + 1) if steps % count == 0),
        "native_half": half_sums and architecture.native_half,
        "emulated_half": half_sums and not architecture.native_half,
        "dot2": dot2,
        "needs_half": dot2 or (half_sums and architecture.native_half),
    }
