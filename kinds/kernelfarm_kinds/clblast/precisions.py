"""CLBlast's five precisions."""

from typing import NamedTuple

from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.errors import InputError


class Precision(NamedTuple):
    bits: int
    name: str
    # The prefix of its routines.
    letter: str
    dtype: str
    bytes: int

    @property
    def is_complex(self) -> bool:
        return self.letter in "CZ"

    def lack_on(self, architecture: Architecture) -> str | None:
        if self.letter == "H" and not architecture.native_half:
            return "this device has no cl_khr_fp16, which CLBlast needs for half precision"
        if self.letter in "DZ" and not architecture.double:
            return "this device has no double precision"
        return None


# In the order of the headers.
PRECISIONS = {
    each.bits: each
    for each in (
        Precision(16, "Half", "H", "float16", 2),
        Precision(32, "Single", "S", "float32", 4),
        Precision(3232, "ComplexSingle", "C", "complex64", 8),
        Precision(64, "Double", "D", "float64", 8),
        Precision(6464, "ComplexDouble", "Z", "complex128", 16),
    )
}


def precision_named(text: str) -> Precision:
    for each in PRECISIONS.values():
        if text.strip().upper() in (str(each.bits), each.letter, each.name.upper()):
            return each
    raise InputError(f"unknown precision {text!r}. Choose from h, s, c, d, z and all")
