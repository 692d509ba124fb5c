"""One GEMM call, from the fields that every log format has in some spelling."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.rules import problem_variant
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.tensile.item import shortened
from kernelfarm_kinds.tensile.limits import MAX_BATCH_STRIDE, MAX_DIMENSION
from kernelfarm_shared.architectures import GENERIC
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.spaces import SizeKey

Fields = Mapping[str, str]

_SPELLINGS = {
    "S": "s f32_r c_f32_r f32 fp32 fp32_r float float32 single",
    "D": "d f64_r c_f64_r f64 fp64 double float64",
    "H": "h f16_r c_f16_r f16 fp16 fp16_r half float16",
    "B": "b bf16_r bf16 bfloat16",
    "C": "c f32_c complex64 c10::complex<float>",
    "Z": "z f64_c complex128 c10::complex<double>",
    "I8": "i8_r i8 int8",
    "I": "i32_r i_r32 c_i32_r i32 int32",
    "X": "x xf32_r c_xf32_r xf32 tf32 xfloat32",
    "F8": "f8_r f8_fnuz_r f8 fp8 e4m3 fp8_e4m3 float8 float8_e4m3 float8_e4m3fn float8_e4m3fnuz",
    "B8": "bf8_r bf8_fnuz_r b8 bf8 e5m2 fp8_e5m2 bfloat8 float8_e5m2 float8_e5m2fnuz",
}
LETTERS = {name: letter for letter, names in _SPELLINGS.items() for name in names.split()}
# The fields that `call_of` reads. In a size, the matrices go in the order d, c, a, b.
SHAPE_FIELDS = "m", "n", "batch", "k", *(f"{step}{matrix}" for step in ("ld", "stride_") for matrix in "dcab")
# Besides 0, these are how tables say "no" or "no value", and how spreadsheets in other languages save FALSE.
_ZERO = re.compile(
    r"[-+]?[0.,]*(e[-+]?[0-9]+)?|f|false|n|no|none|off|null|nil|nan|<na>|#?n/?a|[-\u2013\u2014]+"
    r"|falsch|faux|falso|onwaar|fa\u0142sz|\u043b\u043e\u0436\u044c",
    re.IGNORECASE,
)

# Reasons for ignoring a line that several formats share.
NO_CALL = "not a GEMM call"
OTHER_SCALES = "scales for blocks other than 128 by 128 of A and 128 of B"
CONVERTED_INPUTS = "inputs that are converted before the product"


class Ignored(Exception):
    """A line that cannot be tuned. The text names its kind, or the feature, by which such lines are counted."""


class Call(NamedTuple):
    problem_type: ProblemType
    size: SizeKey
    reads_c: bool


class Entry(NamedTuple):
    """What one line says: a call, how often it was made, and notes on the file that the line stands in."""

    call: Call
    calls: int = 1
    notes: tuple[str, ...] = ()


def letter_of(name: str) -> str:
    if (letter := LETTERS.get(name.lower())) is None:
        raise Ignored(f"the type {shortened(name)}")
    return letter


def result_letter(c: str | None, d: str | None) -> str | None:
    """Returns the one type of C and D, if either is given."""
    if c and d and c != d:
        raise Ignored("C and D of different types")
    return d or c


def type_letters(a: str, b: str, dest: str, compute: str | None = None) -> str:
    """Spells types as `--type` takes them. Unless `compute` says otherwise, narrow inputs are summed in 32 bits."""
    if compute is None or compute == "B":
        compute = "I" if a == "I8" else "S" if a in ("H", "B", "F8", "B8") else a
    if "X" in (a, compute) and {a, b, dest, compute} <= {"S", "X"}:
        return "X"
    return f"{a}{b if a != b else ''}{dest}{compute}"


@lru_cache(maxsize=1024)
def problem_type_of(letters: str, transposes: str, strided: bool = True) -> ProblemType:
    if not re.fullmatch("[NTC]{2}", transposes := transposes.upper()):
        raise Ignored(f"the transposes {shortened(transposes)}")
    try:
        # On real numbers, BLAS takes a conjugate transpose as a plain one.
        real = not letters.upper().startswith(("C", "Z"))
        found = ProblemType.from_letters(letters, transposes.replace("C", "T") if real else transposes)
    except InputError:
        raise Ignored(f"the type {shortened(letters)}") from None
    if found.bias and found.dest_type.bytes == 1:
        raise Ignored("a bias with an 8-bit result")
    found = replace(found, strided_batched=strided, scaled=found.scaled and found.scalars.a.is_float8)
    if refusal := problem_variant(found, GENERIC):
        raise Ignored(f"the type {shortened(letters)} {transposes}, as {refusal.partition(';')[0]}")
    return found


def is_zero(text: str) -> bool:
    return _ZERO.fullmatch(text) is not None


def whole_number(name: str, text: str, largest: int = MAX_DIMENSION) -> int:
    if not (text.isascii() and text.isdigit() and len(text) < 19 and int(text) <= largest):
        is_variable = "$" in text or "`" in text
        raise Ignored(f"a shell variable for {name}" if is_variable else f"{name} is no whole number up to {largest:,}")
    return int(text)


def call_count(name: str, text: str) -> int:
    if not (count := whole_number(name, text, MAX_BATCH_STRIDE)):
        raise Ignored("a product with 0 calls")
    return count


def call_of(problem_type: ProblemType, fields: Fields) -> Call:
    """Makes a call of a line's fields. D is laid out as C unless given, and a small leading dimension is raised."""
    if missing := [name for name in "mnk" if name not in fields]:
        raise Ignored(f"a call without {missing[0]}")
    m, n, batch, k = size = tuple([whole_number(name, fields.get(name, "1")) for name in SHAPE_FIELDS[:4]])
    if 0 in size:
        raise Ignored("an empty product")
    if batch > 1 and problem_type.is_quantised:
        raise Ignored("a batch with integer weights or block scales")
    least = [m, m, k if problem_type.transpose_a else m, n if problem_type.transpose_b else k]
    given = zip(_steps(fields, SHAPE_FIELDS[4:8], MAX_DIMENSION), least, strict=True)
    if (leading := [max(each or 0, rows) for each, rows in given]) != least:
        size += tuple(leading)
    if batch > 1 and problem_type.strided_batched:
        packed = [each.batch_stride for each in Size.of(problem_type, size)[4:]]
        d, c, a, b = _steps(fields, SHAPE_FIELDS[8:], MAX_BATCH_STRIDE)
        # A stride of 0 shares an input among the batch. For an output it can only mean the default.
        strides = (
            own if each is None else each for each, own in zip((d or None, c or None, a, b), packed, strict=True)
        )
        size = Size.of(problem_type, (m, n, batch, k, *leading, *strides)).key
    return Call(problem_type, size, not (is_zero(fields.get("beta", "")) and is_zero(fields.get("betai", ""))))


def _steps(fields: Fields, names: Sequence[str], largest: int) -> list[int | None]:
    """Reads the leading dimensions or the batch strides of D, C, A and B."""
    d, c, a, b = map(fields.get, names)
    given = zip(names, (d or c, c or d, a, b), strict=True)
    return [whole_number(name, text, largest) if text else None for name, text in given]
