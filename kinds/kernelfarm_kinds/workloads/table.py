"""The rows of a table of sizes: a spreadsheet's, a tuner's, or the results of a bench program."""

import re
from collections.abc import Iterator
from decimal import Decimal

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.tensile.item import shortened
from kernelfarm_kinds.workloads.calls import (
    NO_CALL,
    SHAPE_FIELDS,
    Entry,
    Fields,
    Ignored,
    call_count,
    call_of,
    is_zero,
    problem_type_of,
    result_letter,
    type_letters,
)
from kernelfarm_kinds.workloads.columns import Header, cells_of
from kernelfarm_kinds.workloads.rocm import additions_of, function_of
from kernelfarm_kinds.workloads.type_names import element_letter, in_letters, usual_result

_INPUT_TYPES = "type", "a_type", "b_type"
_MATRIX_TYPES = "a_type", "b_type", "c_type", "d_type", "compute_type"
_TRANSPOSES = "trans", "transa", "transb"
_TITLES_ONLY_AITER_HAS = "q_dtype_w", "cu_num", "bpreshuffle"
_TITLES_LIKE_AITERS = "outdtype", "scaleAB"
_SWAPPED = {"m": "n", "n": "m", "a_type": "b_type", "b_type": "a_type"}
_GROUPED = re.compile(r"[1-9][0-9]{0,2}([,\s'\u2019_])[0-9]{3}(\1[0-9]{3})*(\.0*)?|[1-9][0-9]{0,2}(\.[0-9]{3}){2,}")
_AMBIGUOUS = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{3}")
_DECIMAL = re.compile(r"\+?[0-9]{1,18}([.,][0-9]{0,18})?([eE]\+?[0-9]{1,2})?")
_DIGIT = re.compile("[0-9]")
_FLAGS = {"true": "T", "1": "T", "yes": "T", "false": "N", "0": "N", "no": "N"}


class Table:
    """Reads the rows below one header. `letters` and `transposes` are the user's, for columns that it lacks."""

    def __init__(self, header: Header, letters: str | None, transposes: str | None) -> None:
        self._is_aiters = header.has_title(*_TITLES_ONLY_AITER_HAS) and not header.has(*_TRANSPOSES)
        self._is_of_layers = self._is_aiters and not transposes
        if self._is_of_layers:
            # A row-major linear layer is the column-major TN product that has the weights as A.
            header = header._replace(fields=tuple(name and _SWAPPED.get(name, name) for name in header.fields))
            transposes = "TN"
        self.header = header
        self.has_types = header.has(*_INPUT_TYPES)
        self._letters, self._transposes = letters, transposes
        self._required = [name for name in (*_INPUT_TYPES, *_MATRIX_TYPES, *_TRANSPOSES) if header.has(name)]
        self._untitled = [index for index, title in enumerate(header.titles) if not title]
        self._notes = tuple(self._header_notes())

    def entry(self, line: str) -> Entry:
        cells = cells_of(line, self.header.delimiter)
        fields = {name: cell for name, cell in zip(self.header.fields, cells, strict=False) if name and cell}
        self._check(line, cells, fields)
        fields |= {name: _digits(name, fields[name]) for name in (*SHAPE_FIELDS, "calls") if name in fields}
        call = call_of(self._problem_type(fields), fields)
        untitled = (index + 1 for index in self._untitled if index < len(cells) and cells[index])
        notes = (f"has no title for column {number}, which is not read" for number in untitled)
        return Entry(call, call_count("calls", fields.get("calls", "1")), (*self._notes, *notes))

    def _check(self, line: str, cells: list[str], fields: Fields) -> None:
        # A bench program prints much else between its tables.
        sizes = sum(_DIGIT.search(fields.get(name, "")) is not None for name in "mnk")
        if not sizes or (self.header.of_results and sizes == 1):
            raise Ignored(NO_CALL if self.header.of_results else "a row without a size")
        if any(cells[len(self.header.fields) :]):
            raise Ignored("a row with more cells than the header")
        if len(cells) < len(self.header.fields) and any(self.header.fields[len(cells) - 1 :]):
            if line.count('"') % 2:
                raise Ignored("a row with a line break in a cell")
            # A spreadsheet may leave out the empty cells at the end of a row.
            if self.header.of_results:
                raise Ignored("a row that is cut off")
        if empty := [name for name in self._required if name not in fields]:
            raise Ignored(f"a row without {empty[0]}")

    def _problem_type(self, fields: Fields) -> ProblemType:
        sides = zip(("transa", "transb"), self._transposes or "NN", strict=True)
        transposes = "".join(_FLAGS.get(fields.get(name, "").lower()) or fields.get(name, own) for name, own in sides)
        pointers = not (is_zero(fields.get("pointers", "")) and is_zero(fields.get("batch_mode", "")))
        if "function" in fields:
            pointers |= function_of(fields["function"])[2] == "_batched"
        return problem_type_of(self._type(fields) + additions_of(fields), fields.get("trans", transposes), not pointers)

    def _type(self, fields: Fields) -> str:
        """Spells a row's type. A column for one matrix overrides what `type` or `--type` says of that matrix."""
        whole = fields.get("type") or self._letters
        given = {name: _letter(fields[name]) for name in _MATRIX_TYPES if name in fields}
        if not given:
            return in_letters(whole or "S")
        name, plus, additions = (whole or "").partition("+")
        a, b, compute = given.get("a_type"), given.get("b_type"), given.get("compute_type")
        dest = result_letter(given.get("c_type"), given.get("d_type"))
        if name and ("type" in fields or not (a or b)):
            base = problem_type_of(in_letters(name), "NN")
            dest = dest or base.dest_type.letter
            if not a:
                a = "X" if base.xfloat32 else base.data_type.letter
                compute = compute or (base.compute_type.letter if dest == base.dest_type.letter else None)
        a = a or b or dest or "S"
        return type_letters(a, b or a, dest or usual_result(a), compute) + plus + additions

    def _header_notes(self) -> Iterator[str]:
        header = self.header
        if not (self.has_types or self._letters):
            taken = "A and B get the type of its results" if header.has("c_type", "d_type") else "its sizes are float"
            yield f"has no column for the type of A and B, so {taken}. --type says otherwise"
        if self._is_of_layers:
            yield "is AITER's, so its rows are linear layers: each is the TN product with M and N swapped"
        elif self._is_aiters:
            yield "is AITER's, but with --trans M and N are not swapped. For its linear layers, leave --trans out"
        if not (header.has(*_TRANSPOSES) or self._transposes):
            yield "has no transposes, so they are NN. --trans says otherwise"
            if header.has_title(*_TITLES_LIKE_AITERS):
                yield "may be AITER's, whose sizes are a linear layer's. For those, swap M and N, and give --trans TN"
        columns = zip(header.titles, header.fields, strict=True)
        if unread := dict.fromkeys(f"'{shortened(title)}'" for title, name in columns if title and not name):
            yield f"has columns that are not read: {', '.join(unread)}"


def _letter(name: str) -> str:
    if (letter := element_letter(name)) is None:
        raise Ignored(f"the type {shortened(name)}")
    return letter


def _digits(name: str, text: str) -> str:
    if _AMBIGUOUS.fullmatch(text):
        raise Ignored(f"{name} has a point that may part thousands or decimals. Save it as a plain number")
    if _GROUPED.fullmatch(text):
        return re.sub(r"\D", "", text if text.count(".") > 1 else text.partition(".")[0])
    if _DECIMAL.fullmatch(text) and (number := Decimal(text.replace(",", "."))) == number.to_integral_value():
        return str(int(number))
    return text
