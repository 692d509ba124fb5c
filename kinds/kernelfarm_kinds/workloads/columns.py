"""A table's header row: which field of a call each column holds."""

import csv
import re
import string
from typing import NamedTuple, Self

from kernelfarm_kinds.tensile.item import shortened
from kernelfarm_kinds.workloads.calls import SHAPE_FIELDS
from kernelfarm_kinds.workloads.rocm import FEATURES

# Each field, with the spellings of its column in lower case and without punctuation.
_SPELLINGS = {
    **{name: name.replace("_", "") for name in ("beta", "betai", "pointers", "batch_mode", *SHAPE_FIELDS, *FEATURES)},
    "type": "type dtype datatype precision",
    "a_type": "atype typea adtype dtypea qdtypea intype indtype inputtype inputdtype",
    "b_type": "btype typeb bdtype dtypeb qdtypew",
    "c_type": "ctype typec cdtype dtypec",
    "d_type": "typed ddtype dtyped outtype outdtype outputtype outputdtype",
    "compute_type": "computetype computedtype acctype accdtype accumulatortype",
    "trans": "trans transposes transpose layout",
    "transa": "transa transposea at transaoption",
    "transb": "transb transposeb bt transboption",
    "batch": "batch batches batchcount batchsize",
    "calls": "calls count callcount weight",
    "bias_vector": "bias biasvector",
    "scalea": "scalea scaleab scales",
    "swizzleb": "swizzleb bpreshuffle",
}
_FIELDS = {spelling: name for name, spellings in _SPELLINGS.items() for spelling in spellings.split()}
_TYPES = {"type", "a_type", "b_type", "c_type"}
_FULL_WIDTH = {ord(each) + 0xFEE0: each for each in string.ascii_letters + string.digits}
_DELIMITERS = ",;\t| "
# hipblaslt-bench puts the number of each solution before its header.
_SOLUTION_NUMBER = re.compile(r"\s*\[\w+\]:?")
_NO_PART_OF_NAME = re.compile(r"\([^()]*\)|[\W_]")
_NUMBER = re.compile(r"\b[0-9]")
_SPEED_OF_BENCH = re.compile(r"blas(lt)?-gflops", re.IGNORECASE)


class Header(NamedTuple):
    delimiter: str
    titles: tuple[str, ...]
    # None for a column that is not read.
    fields: tuple[str | None, ...]
    # It is the table that a bench program prints.
    of_results: bool

    @classmethod
    def of(cls, line: str) -> Self | None:
        """Reads a header row. Returns None unless it names M, N and K."""
        of_results = _SPEED_OF_BENCH.search(line) is not None
        if numbered := _SOLUTION_NUMBER.match(line):
            line = line[numbered.end() :]
        for delimiter in _DELIMITERS:
            titles = tuple(cells_of(line, delimiter))
            if {"m", "n", "k"} <= set(fields := _fields_of(titles, of_results)):
                return cls(delimiter, titles, fields, of_results)
        return None

    @property
    def repeated(self) -> str | None:
        """Says which two columns hold the same field, if any do."""
        first: dict[str, str] = {}
        for title, name in zip(self.titles, self.fields, strict=True):
            if name in first:
                return f"two columns mean {name}: '{shortened(first[name])}' and '{shortened(title)}'"
            if name:
                first[name] = title
        return None

    def is_ended_by(self, line: str) -> bool:
        """Returns whether a line is the header of some other table, such as one with M and N but no K."""
        if _SPEED_OF_BENCH.search(line):
            return True
        if self.delimiter == " " or _NUMBER.search(line):
            return False
        return len({"m", "n", "k"}.intersection(cells_of(line.lower(), self.delimiter))) > 1

    def has(self, *names: str) -> bool:
        """Returns whether a column holds any of these fields."""
        return any(name in self.fields for name in names)

    def has_title(self, *titles: str) -> bool:
        """Returns whether a column has any of these titles, whatever its case and punctuation."""
        return not set(map(_plain, titles)).isdisjoint(map(_plain, self.titles))


def cells_of(line: str, delimiter: str) -> list[str]:
    """Splits a row. Full-width digits and letters become plain ones."""
    plain = line if line.isascii() else line.translate(_FULL_WIDTH)
    try:
        cells = next(csv.reader([plain], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return []
    return [cell.strip() for cell in cells]


def _plain(title: str) -> str:
    return _NO_PART_OF_NAME.sub("", title.lower())


def _fields_of(titles: tuple[str, ...], of_results: bool) -> tuple[str | None, ...]:
    names = list(map(_plain, titles))
    meanings = dict(_FIELDS)
    if of_results:
        meanings["function"] = "function"
    # AITER calls the batch B. Beside a column A, that is a matrix.
    if "a" not in names and "batch" not in map(_FIELDS.get, names):
        meanings["b"] = "batch"
    # Without its underscore, the type of D reads as NumPy's word for any type.
    others = {_FIELDS.get(name) for name in names if name != "dtype"}
    if "atype" in names or of_results or ("d_type" in map(str.lower, titles) and others & _TYPES):
        meanings["dtype"] = "d_type"
    return tuple(map(meanings.get, names))
