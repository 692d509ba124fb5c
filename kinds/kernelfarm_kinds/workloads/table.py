"""A table of sizes with a header row, as a spreadsheet saves it."""

import csv
import re
from decimal import Decimal
from typing import NamedTuple, Self

from kernelfarm_kinds.tensile.limits import MAX_BATCH_STRIDE
from kernelfarm_kinds.workloads.calls import (
    LETTERS,
    SHAPE_FIELDS,
    Call,
    Ignored,
    call_of,
    is_zero,
    problem_type_of,
    type_letters,
    whole_number,
)

_NAMES = {
    "type": "type dtype datatype precision",
    "trans": "trans transposes transpose layout",
    "transa": "transa transposea at",
    "transb": "transb transposeb bt",
    "batch": "batch batches batchcount batchsize",
    "calls": "calls count callcount weight",
    **{name: name.replace("_", "") for name in ("beta", "bias", "pointers", *SHAPE_FIELDS) if name != "batch"},
}
_COLUMNS = {spelling: name for name, spellings in _NAMES.items() for spelling in spellings.split()}
_DELIMITERS = ",;\t| "
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([,\s'\u2019_])[0-9]{3}(\1[0-9]{3})*(\.0*)?|[1-9][0-9]{0,2}(\.[0-9]{3}){2,}")
_AMBIGUOUS = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")
_DECIMAL = re.compile(r"\+?[0-9]{1,18}([.,][0-9]{0,18})?([eE]\+?[0-9]{1,2})?")
_FLAGS = {"true": "T", "1": "T", "yes": "T", "false": "N", "0": "N", "no": "N"}


class Header(NamedTuple):
    delimiter: str
    columns: tuple[str | None, ...]

    @classmethod
    def of(cls, line: str) -> Self | None:
        """Reads a header row. Returns None unless it names M, N and K."""
        for delimiter in _DELIMITERS:
            names = (re.sub(r"\(.*?\)|[\W_]", "", cell.lower()) for cell in _cells(line, delimiter))
            columns = tuple(map(_COLUMNS.get, names))
            if {"m", "n", "k"} <= set(columns):
                return cls(delimiter, columns)
        return None

    @property
    def repeated(self) -> str | None:
        return next((name for name in self.columns if name and self.columns.count(name) > 1), None)

    def call(self, line: str, letters: str, transposes: str) -> tuple[Call, int]:
        """Reads a row's call and count. `letters` and `transposes` hold where the table has no such column."""
        cells = _cells(line, self.delimiter)
        if any(cells[len(self.columns) :]):
            raise Ignored("a row with more cells than the header")
        fields = {name: cell for name, cell in zip(self.columns, cells, strict=False) if name and cell}
        if empty := [
            name for name in ("type", "trans", "transa", "transb") if name in self.columns and name not in fields
        ]:
            raise Ignored(f"a row without {empty[0]}")
        fields |= {name: _digits(name, fields[name]) for name in (*SHAPE_FIELDS, "calls") if name in fields}
        sides = zip(("transa", "transb"), transposes, strict=False)
        transposes = "".join(_FLAGS.get(fields.get(name, "").lower()) or fields.get(name, own) for name, own in sides)
        letters = _letters(fields.get("type", letters)) + "+bias" * (not is_zero(fields.get("bias", "")))
        problem_type = problem_type_of(letters, fields.get("trans", transposes), is_zero(fields.get("pointers", "")))
        return call_of(problem_type, fields), whole_number("calls", fields.get("calls", "1"), MAX_BATCH_STRIDE)


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return []


def _letters(text: str) -> str:
    """Spells a cell's type in Tensile's letters. A name such as fp16 accumulates in 32 bits, as in frameworks."""
    name, plus, additions = text.partition("+")
    letter = LETTERS.get(name.lower().removeprefix("torch."))
    if letter is None or name.upper() == "H":
        return text
    dest = {"I8": "I", "F8": "H", "B8": "H"}.get(letter, letter)
    return type_letters(letter, letter, dest) + plus + additions


def _digits(name: str, text: str) -> str:
    if _AMBIGUOUS.fullmatch(text):
        raise Ignored(f"{name} has a point that may part thousands or decimals. Save it as a plain number")
    if _GROUPED.fullmatch(text):
        return re.sub(r"\D", "", text if text.count(".") > 1 else text.partition(".")[0])
    if _DECIMAL.fullmatch(text) and (number := Decimal(text.replace(",", "."))) == number.to_integral_value():
        return str(int(number))
    return text
