"""The bench commands and profile entries of rocBLAS and hipBLASLt. They are only read, never run."""

import re
from functools import lru_cache

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.tensile.item import shortened
from kernelfarm_kinds.tensile.limits import MAX_BATCH_STRIDE
from kernelfarm_kinds.workloads.calls import (
    SHAPE_FIELDS,
    Call,
    Fields,
    Ignored,
    call_of,
    is_zero,
    letter_of,
    problem_type_of,
    type_letters,
    whole_number,
)

_ALIASES = {
    "f": "function",
    "rocblas_function": "function",
    "r": "precision",
    "transposea": "transa",
    "transposeb": "transb",
    "batch_count": "batch",
    "sizem": "m",
    "sizen": "n",
    "sizek": "k",
    "alpha_vector": "scalealpha_vector",
    "activation": "activation_type",
    "bias": "bias_vector",
}
_LACKING = {
    "scalec": "a scale of C",
    "scaled": "a scale of D",
    "scalee": "a scale of E",
    "amaxd": "the largest value of D",
    "scalealpha_vector": "a vector of alphas",
    "use_e": "a second output",
    "gradient": "a gradient",
    "grouped_gemm": "grouped GEMM",
    "swizzlea": "a swizzled A",
    "swizzleb": "a swizzled B",
}
_TYPES = "precision", "a_type", "b_type", "c_type", "d_type", "compute_type"
_FEATURES = "bias_vector", "activation_type", "scalea", "scaleb", "math_mode", *_LACKING
_NUMBERS = frozenset(("beta", "betai", *SHAPE_FIELDS))
_READ = _NUMBERS | {"function", "transa", "transb", *_TYPES, *_FEATURES}
_FUNCTION = re.compile(
    r"(?:rocblas_|hipblas(?:lt)?_?)?(?:matmul|([hsdcz]?)gemm(_strided_batched|_batched)?(?:_ex3?)?(?:_64)?)", re.I
)
_END_OF_COMMAND = re.compile(r"[;&|<>#](?<![^\s]#)")
_ENTRY = re.compile(r"""(\w+)["']?\s*:\s*["']?([^\s,}"']*)""")


def bench_call(options: str, *, hipblaslt: bool) -> Call:
    """Reads a bench command. `options` is its text from the first option on."""
    end = _END_OF_COMMAND.search(options)
    fields = {"function": "matmul"} if hipblaslt else {}
    name = None
    for word in options[: end and end.start()].replace("=", " ").replace('"', "").replace("'", "").split():
        if word[0] == "-" and not word[1:2].isdigit():
            if name := _field(word):
                fields[name] = "1"
        elif name:
            fields[name], name = word, None
    return _call(fields)


def profile_call(entry: str) -> tuple[Call, int]:
    """Reads a profile entry, and returns its call and how often that was made."""
    given = dict(_ENTRY.findall(entry))
    fields = {name: value for key, value in given.items() if (name := _field(key))}
    count = given.get("call_count") or given.get("iters") or "1"
    return _call(fields), whole_number("call_count", count, MAX_BATCH_STRIDE)


@lru_cache(maxsize=1024)
def _field(spelling: str) -> str | None:
    name = spelling.lstrip("-").lower()
    return name if (name := _ALIASES.get(name, name)) in _READ else None


def _call(fields: dict[str, str]) -> Call:
    problem_type, has_batch = _kind(tuple([each for each in fields.items() if each[0] not in _NUMBERS]))
    if not has_batch:
        fields.pop("batch", None)
    return call_of(problem_type, fields)


@lru_cache(maxsize=1024)
def _kind(named: tuple[tuple[str, str], ...]) -> tuple[ProblemType, bool]:
    """Returns a call's problem type, and whether its function takes a batch."""
    fields = dict(named)
    if "function" not in fields:
        raise Ignored("not a GEMM call")
    if not (function := _FUNCTION.fullmatch(fields["function"])):
        raise Ignored(f"the function {shortened(fields['function'].removeprefix('rocblas_'))}")
    letters = _letters(fields, function[1]) + _additions(fields)
    transposes = fields.get("transa", "N") + fields.get("transb", "N")
    return problem_type_of(letters, transposes, function[2] != "_batched"), function[1] is None or bool(function[2])


def _letters(fields: Fields, prefix: str | None) -> str:
    """Spells a call's types. `prefix` is the s of sgemm, and None for hipBLASLt's matmul."""
    usual = prefix or fields.get("precision") or ("f16_r" if prefix is None else "f32_r")
    a = letter_of(fields.get("a_type", usual))
    b, c = (letter_of(fields[name]) if name in fields else a for name in ("b_type", "c_type"))
    d = letter_of(fields["d_type"]) if "d_type" in fields else c
    if "c_type" in fields and c != d:
        raise Ignored("C and D of different types")
    compute = letter_of(fields["compute_type"]) if "compute_type" in fields else None
    # rocBLAS's plain routines, and its _ex ones by default, compute in the type that they are given.
    if compute is None and prefix is not None and "a_type" not in fields and a == "H":
        compute = a
    return type_letters(a, b, d, "X" if fields.get("math_mode") == "1" and a == "S" else compute)


def _additions(fields: Fields) -> str:
    if (activation := fields.get("activation_type", "none").lower()) not in ("none", "0"):
        raise Ignored(f"the activation {shortened(activation)}")
    for name, feature in _LACKING.items():
        if not is_zero(fields.get(name, "")):
            raise Ignored(feature)
    scales = {fields[name].lower() for name in ("scalea", "scaleb") if not is_zero(fields.get(name, ""))}
    if scales - {"1", "s", "true"}:
        raise Ignored("scales for each row or block")
    return "+bias" * (not is_zero(fields.get("bias_vector", ""))) + "+scales" * bool(scales)
