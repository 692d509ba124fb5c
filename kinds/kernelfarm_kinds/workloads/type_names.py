"""A type as people name it, in `--type` or in a table's cell: `bf16`, `torch.float16+bias` or Tensile's `HHS`."""

import re

from kernelfarm_kinds.gemm.problem_type import ADDITIONS_HINT, EVERY_TRIPLE, ProblemType
from kernelfarm_kinds.tensile.item import shortened
from kernelfarm_kinds.workloads.calls import LETTERS, type_letters
from kernelfarm_shared.errors import InputError

_USUAL_NAMES = "fp64", "fp32", "tf32", "fp16", "bf16", "fp8", "bf8", "int8", "complex64", "complex128"
_MODULE = re.compile(r"^(torch|numpy|np|jnp|tf|dtypes)\.")


def element_letter(name: str) -> str | None:
    """Returns the letter of the element type that a name such as `torch.bfloat16` or `f16_r` means."""
    return LETTERS.get(_MODULE.sub("", name.strip().lower()))


def usual_result(letter: str) -> str:
    """Returns the type of D that goes with this input type, where none is given."""
    return {"I8": "I", "F8": "H", "B8": "H"}.get(letter, letter)


def in_letters(text: str) -> str:
    """Spells a type in Tensile's letters. A name such as fp16 accumulates in 32 bits, as in frameworks."""
    name, *additions = (part.strip() for part in text.split("+"))
    # Tensile's H accumulates in half.
    if name.upper() != "H" and (letter := element_letter(name)):
        name = type_letters(letter, letter, usual_result(letter))
    return "+".join((name, *additions))


def plain_name(letters: str) -> str:
    """Spells Tensile's letters as a name such as fp16, if one means exactly that type."""
    own, *additions = letters.split("+")
    names = (name for name in _USUAL_NAMES if named_type(name, "NN").spelling[0] == own)
    return "+".join((next(names, own), *additions))


def named_type(text: str, transposes: str) -> ProblemType:
    """Returns the problem type that `--type` and `--trans` mean."""
    try:
        ProblemType.from_letters(letters := in_letters(text), "NN")
    except InputError:
        names = ", ".join(f"{name} ({named_type(name, 'NN').spelling[0]})" for name in _USUAL_NAMES)
        raise InputError(
            f"unknown type '{shortened(text)}'. Name the type of A and B: {names}. Or give Tensile's letters for the "
            f"inputs, the result and the accumulator, where one letter stands for all three: {', '.join(EVERY_TRIPLE)}"
            f". {ADDITIONS_HINT}"
        ) from None
    return ProblemType.from_letters(letters, transposes.strip())
