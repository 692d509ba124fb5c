"""The bench commands and profile entries of rocBLAS and hipBLASLt. They are only read, never run."""

import re
from functools import lru_cache

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.tensile.item import shortened
from kernelfarm_kinds.workloads.calls import (
    CONVERTED_INPUTS,
    NO_CALL,
    OTHER_SCALES,
    SHAPE_FIELDS,
    Call,
    Entry,
    Fields,
    Ignored,
    call_count,
    call_of,
    is_zero,
    letter_of,
    problem_type_of,
    result_letter,
    type_letters,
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
    "swizzle_a": "swizzlea",
    "swizzle_b": "swizzleb",
}
_LACKING = {
    "scalec": "a scale of C",
    "scaled": "a scale of D",
    "scalee": "a scale of E",
    "amaxscalea": "a scale from the largest value of A",
    "amaxscaleb": "a scale from the largest value of B",
    "amaxd": "the largest value of D",
    "scalealpha_vector": "a vector of alphas",
    "use_e": "a second output",
    "gradient": "a gradient",
    "grouped_gemm": "grouped GEMM",
    "swizzlea": "a swizzled A",
    "swizzleb": "a swizzled B",
}
# The fields that `additions_of` reads.
FEATURES = "bias_vector", "activation_type", "scalea", "scaleb", *_LACKING
_MATRIX_TYPES = "a_type", "b_type", "c_type", "d_type"
_COMPUTE_TYPES = "compute_type", "composite_compute_type", "compute_input_typea", "compute_input_typeb", "math_mode"
_NUMBERS = frozenset(("beta", "betai", *SHAPE_FIELDS))
_READ = _NUMBERS | {
    "function",
    "transa",
    "transb",
    "batch_mode",
    "precision",
    *_MATRIX_TYPES,
    *_COMPUTE_TYPES,
    *FEATURES,
}
# gemm_ex3 names the types that A and B are converted to, and then the accumulator's.
_COMPOSITE = re.compile(r"(b?f8)_(b?f8)_(f32)")
# What the bench programs print for a type that is not set.
_UNSET = "invalid", "non-supported"
_FUNCTION = re.compile(
    r"(?:rocblas_|hipblas(?:lt)?_?)?(?:matmul|([hsdcz]?)gemm(_strided_batched|_batched)?(_ex3?)?(?:_64)?)", re.I
)
_END_OF_COMMAND = re.compile(r"[;&|<>#](?<![^\s]#)")
_ENTRY = re.compile(r"""(\w+)["']?\s*:\s*["']?([^\s,}"']*)""")


def bench_fields(options: str) -> dict[str, str]:
    """Reads a bench command's options. `options` is its text from the first option on."""
    end = _END_OF_COMMAND.search(options)
    fields = {}
    name = None
    for word in options[: end and end.start()].replace("=", " ").replace('"', "").replace("'", "").split():
        if word[0] == "-" and not word[1:2].isdigit():
            if name := _field(word):
                fields[name] = "1"
        elif name:
            fields[name], name = word, None
    return fields


def bench_call(fields: Fields) -> Call:
    if "function" not in fields:
        if fields.keys() >= {"m", "n", "k"}:
            raise Ignored("a command without a function (add -f gemm)")
        raise Ignored(NO_CALL)
    return _call(fields, is_command=True)


def profile_entry(text: str) -> Entry:
    if "{" in text and "}" not in text:
        raise Ignored("an entry that is cut off")
    pairs = _ENTRY.findall(text)
    fields = {name: value for key, value in pairs if (name := _field(key))}
    if sum(_field(key) == "m" for key, _ in pairs) > 1:
        raise Ignored("several entries on one line")
    if "function" not in fields:
        if fields.keys() >= {"m", "n", "k"}:
            raise Ignored("an entry without a function (add 'function: matmul', or list the sizes in a table)")
        raise Ignored(NO_CALL)
    given = dict(pairs)
    # With 0 iterations a bench program still runs the product, and only leaves it untimed.
    iterations = "1" if is_zero(given.get("iters", "")) else given["iters"]
    return Entry(_call(fields, is_command=False), call_count("call_count", given.get("call_count") or iterations))


def function_of(name: str) -> re.Match[str]:
    """Reads a function's name. The groups are the s of sgemm, which is None for matmul, then `_batched` and `_ex`."""
    if not (function := _FUNCTION.fullmatch(name)):
        raise Ignored(f"the function {shortened(name.removeprefix('rocblas_'))}")
    return function


@lru_cache(maxsize=1024)
def _field(spelling: str) -> str | None:
    name = spelling.lstrip("-").lower()
    return name if (name := _ALIASES.get(name, name)) in _READ else None


def _call(fields: Fields, *, is_command: bool) -> Call:
    problem_type, has_batch = _kind(tuple([each for each in fields.items() if each[0] not in _NUMBERS]), is_command)
    return call_of(problem_type, fields if has_batch else {**fields, "batch": "1"})


@lru_cache(maxsize=1024)
def _kind(named: tuple[tuple[str, str], ...], is_command: bool) -> tuple[ProblemType, bool]:
    """Returns a call's problem type, and whether its function takes a batch."""
    fields = {name: value for name, value in named if value not in _UNSET}
    function = function_of(fields.get("function", ""))
    is_matmul = function[1] is None
    precision = letter_of(function[1] or fields.get("precision") or ("f16_r" if is_matmul else "f32_r"))
    given = {name: letter_of(fields[name]) for name in _MATRIX_TYPES if name in fields}
    a = given.get("a_type", precision)
    # A command takes each missing type from -r. A plain gemm has only one type, and a profile has no -r.
    if is_command and (is_matmul or function[3]):
        given = dict.fromkeys(_MATRIX_TYPES, precision) | given
    b = given.get("b_type", a)
    dest = result_letter(given.get("c_type"), given.get("d_type")) or a
    # rocBLAS computes in the precision by default, and its plain gemm in A's type. hipBLASLt does so in 32 bits.
    usual = None if is_matmul else precision if function[3] else a
    letters = type_letters(a, b, dest, _compute_letter(fields, a, b) or ("H" if usual == a == "H" else None))
    strided = function[2] != "_batched" and is_zero(fields.get("batch_mode", ""))
    transposes = fields.get("transa", "N") + fields.get("transb", "N")
    return problem_type_of(letters + additions_of(fields), transposes, strided), is_matmul or bool(function[2])


def _compute_letter(fields: Fields, a: str, b: str) -> str | None:
    """Returns the accumulator's type, if it is given."""
    name = fields.get("composite_compute_type") or fields.get("compute_type")
    inputs = [fields.get("compute_input_typea"), fields.get("compute_input_typeb")]
    if composite := _COMPOSITE.fullmatch(name or ""):
        *inputs, name = composite.groups()
    if any(each and letter_of(each) != own for each, own in zip(inputs, (a, b), strict=True)):
        raise Ignored(CONVERTED_INPUTS)
    if fields.get("math_mode") == "1" and a == "S":
        return "X"
    return letter_of(name) if name else None


def additions_of(fields: Fields) -> str:
    """Spells a call's bias and scales as `--type` does. Raises Ignored for a feature that cannot be tuned."""
    if (activation := fields.get("activation_type", "none").lower()) not in ("none", "0"):
        raise Ignored(f"the activation {shortened(activation)}")
    for name, feature in _LACKING.items():
        if not is_zero(fields.get(name, "")):
            raise Ignored(feature)
    scales = {fields[name].lower() for name in ("scalea", "scaleb") if not is_zero(fields.get(name, ""))}
    beyond_tensors = scales - {"1", "1.0", "s", "scalar", "true", "yes"}
    if beyond_tensors - {"2", "2.0", "v", "vector"}:
        raise Ignored(OTHER_SCALES)
    bias = "" if is_zero(fields.get("bias_vector", "")) else "+bias"
    # A vector on one side alone is tuned with one on the other side too.
    return bias + ("+rowscales" if beyond_tensors else "+scales" if scales else "")
