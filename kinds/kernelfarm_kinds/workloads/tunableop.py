"""The lines of PyTorch's TunableOp files, untuned or with results."""

import re

from kernelfarm_kinds.tensile.item import shortened
from kernelfarm_kinds.workloads.calls import (
    Call,
    Ignored,
    call_of,
    letter_of,
    problem_type_of,
    type_letters,
)

_LINE = re.compile(
    r'"?(?P<operator>[A-Za-z]+)TunableOp_(?P<types>[\w:<>]+)_[NTC]{2}"?[,;\t]\s*"?(?P<transposes>[ntc]{2})'
    r"_(?P<m>\d+)_(?P<n>\d+)_(?P<k>\d+)(?:_B_(?P<batch>\d+))?(?:_ld_(?P<lda>\d+)_(?P<ldb>\d+)_(?P<ldc>\d+))?"
    r'(?:_rw_(?P<by_row>\d))?(?:_bias_(?P<bias>\w+))?"?\s*(?:[,;\t]|$)',
    re.IGNORECASE,
)
# The names of 8-bit floats hold an underscore themselves.
_TYPE = re.compile(r"Float8_[^_]+|[^_]+", re.IGNORECASE)
_ADDITIONS = {"gemm": "", "gemmstridedbatched": "", "gemmandbias": "+bias", "scaledgemm": "+scales"}


def tunableop_call(line: str) -> Call:
    if not (found := _LINE.match(line)):
        raise Ignored("a TunableOp line of unknown form")
    if line.count("TunableOp_") > 1:
        raise Ignored("several TunableOp entries on one line")
    fields = {name: value for name, value in found.groupdict().items() if value}
    if (additions := _ADDITIONS.get(fields["operator"].lower())) is None:
        raise Ignored(f"the operator {shortened(fields['operator'])}")
    if fields.get("by_row", "0") != "0":
        additions = "+rowscales"
    a, b, dest = (list(map(letter_of, _TYPE.findall(fields["types"]))) * 3)[:3]
    letters = type_letters(a, b, dest) + additions + "+bias" * (fields.get("bias", "None") != "None")
    return call_of(problem_type_of(letters, fields["transposes"]), fields)
