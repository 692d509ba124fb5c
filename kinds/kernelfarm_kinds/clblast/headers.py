"""Reads and writes the headers of CLBlast's database, in today's layout and the older one."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from io import BytesIO, TextIOWrapper
from itertools import groupby
from typing import NamedTuple

from kernelfarm_kinds.clblast.c_text import comment, quoted, unquoted
from kernelfarm_kinds.clblast.precisions import PRECISIONS
from kernelfarm_shared.errors import InputError, Mistake

DEFAULT = "default"
NAME_BYTES = 50
DEVICE_TYPES = {"CPU": "kDeviceTypeCPU", "GPU": "kDeviceTypeGPU", "accelerator": "kDeviceTypeAccelerator"}

_TYPE_CONSTANTS = DEVICE_TYPES | {DEFAULT: "kDeviceTypeAll"}
_TYPES = {constant: name for name, constant in _TYPE_CONSTANTS.items()}
_TOKEN = re.compile(r'(?:\s+|//[^\n]*|/\*.*?\*/|#[^\n]*)*+("(?:[^"\\\n]|\\.)*+"|[\w:]+|.|\Z)', re.DOTALL)
_OPENING = "namespace clblast {\nnamespace database {\n\n"
_CLOSING = "\n} // namespace database\n} // namespace clblast\n"


class Layout(StrEnum):
    CURRENT = "current"
    LEGACY = "legacy"


class Place(NamedTuple):
    """Where a row stands. Without a name it is a default row."""

    vendor: str
    type: str
    architecture: str
    name: str | None

    @property
    def order(self) -> tuple[str, ...]:
        return *self[:3], DEFAULT if self.name is None else self.name


class Row(NamedTuple):
    place: Place
    values: tuple[int, ...]


@dataclass
class Entry:
    """One family in one precision."""

    camel: str
    bits: int
    names: list[str]
    rows: list[Row]
    layout: Layout = Layout.CURRENT
    slots: int = 16


def stored_name(name: str) -> str:
    return name.strip().encode(errors="surrogateescape")[:NAME_BYTES].decode(errors="surrogateescape").rstrip(" ")


class _Tokens:
    def __init__(self, file: str, text: str) -> None:
        self._file, self._text = file, text
        self._matches = _TOKEN.finditer(text)
        self._next = next(self._matches)

    def take(self, pattern: str, what: str) -> str:
        if not re.fullmatch(pattern, token := self._next[1]):
            raise self.mistake(f"expected {what}, not {repr(token[:40]) if token else 'the end of the file'}")
        self._next = next(self._matches, self._next)
        return token

    def expect(self, words: str) -> None:
        for word in words.split():
            self.take(re.escape(word), repr(word))

    def skip(self, word: str) -> bool:
        return self._next[1] == word and bool(self.take(re.escape(word), word))

    def text(self) -> str:
        return unquoted(self.take('".*"', "a string"))

    def items(self) -> Iterator[None]:
        """Stops before each item of a list in braces."""
        self.expect("{")
        while not self.skip("}"):
            yield
            if not self.skip(","):
                self.expect("}")
                return

    def close(self) -> None:
        self.skip(",")
        self.expect("}")

    def mistake(self, message: str) -> InputError:
        line = self._text.count("\n", 0, self._next.start(1)) + 1
        return InputError(Mistake(f"{message}. Give the headers as CLBlast's script writes them", self._file, line))


def read_entry(file: str, content: bytes) -> Entry:
    text = TextIOWrapper(BytesIO(content), "utf-8-sig", errors="surrogateescape").read()
    tokens = _Tokens(file, text)
    tokens.expect("namespace clblast { namespace database { const DatabaseEntry")
    tokens.take(r"\w+", "the entry's name")
    tokens.expect("= {")
    camel = tokens.take(r'"[A-Za-z][A-Za-z0-9]*"', "the family's name")[1:-1]
    tokens.expect(",")
    constants = {f"Precision::k{each.name}": each.bits for each in PRECISIONS.values()}
    bits = constants[tokens.take("|".join(constants), "a precision")]
    tokens.expect(",")
    names = [tokens.text() for _ in tokens.items()]
    tokens.expect(",")
    layout = Layout.CURRENT if re.search(r"^#include", text, re.MULTILINE) else Layout.LEGACY
    entry = Entry(camel, bits, names, [], layout)
    for _ in tokens.items():
        tokens.expect("{")
        device_type = _TYPES[tokens.take("|".join(_TYPES), "a device type")]
        tokens.expect(",")
        vendor = tokens.text()
        tokens.expect(",")
        for _ in tokens.items():
            _read_architecture(tokens, entry, vendor, device_type)
        tokens.close()
    tokens.close()
    tokens.expect("; } }")
    tokens.take("", "the end of the file")
    return entry


def _read_architecture(tokens: _Tokens, entry: Entry, vendor: str, device_type: str) -> None:
    tokens.expect("{")
    architecture = tokens.text()
    tokens.expect(",")
    for _ in tokens.items():
        tokens.expect("{")
        name = None
        if not tokens.skip("kDeviceNameDefault"):
            tokens.expect("Name {")
            name = tokens.text().rstrip(" ")
            tokens.expect("}")
        tokens.expect(", Params")
        values = tuple(int(tokens.take("0|[1-9][0-9]{0,18}", "a number")) for _ in tokens.items())
        count = len(entry.names)
        if len(values) < count or any(values[count:]):
            raise tokens.mistake(f"this row must hold {count} values, and then only zeros")
        entry.rows.append(Row(Place(vendor, device_type, architecture, name), values[:count]))
        entry.slots = len(values)
        tokens.close()
    tokens.close()


def family_files(family_id: str, entries: Mapping[int, Entry], layout: Layout) -> dict[str, bytes]:
    """Writes a family's headers, keyed by their paths from the folder of all families."""

    def include(suffix: str) -> str:
        return f'#include "database/kernels/{family_id}/{family_id}{suffix}.hpp"\n'

    present = [entries[bits] for bits in PRECISIONS if bits in entries]
    includes = "".join(include(f"_{entry.bits}") for entry in present)
    first_line = include("") if layout is Layout.CURRENT else "\n"
    texts = {f"_{each.bits}.hpp": first_line + _OPENING + _definition(each, layout) + _CLOSING for each in present}
    if layout is Layout.CURRENT:
        declarations = "".join(f"extern const DatabaseEntry {_variable(entry)};\n" for entry in present)
        texts[".hpp"] = f'\n#include "database/database_structure.hpp"\n\n{_OPENING}{declarations}{_CLOSING}'
        texts[".cpp"] = f"\n{include('')}\n{includes}"
    else:
        texts[".hpp"] = f"\n{includes}"
    banner = _banner(family_id)
    return {f"{family_id}/{family_id}{end}": (banner + text).encode() for end, text in texts.items()}


def _banner(family_id: str) -> str:
    rule = "=" * 97
    lines = (
        rule,
        f"Tuned parameters for CLBlast's '{family_id}' kernels, written by kernelfarm.",
        "Rows that were merged in from CLBlast's own database are that project's work, and remain",
        "under its licence, Apache 2.0.",
        "",
        "'kernelfarm clblast merge' rewrites this file, and keeps no comments.",
        rule,
    )
    return "\n" + "".join(f"// {line}".rstrip() + "\n" for line in lines)


def _variable(entry: Entry) -> str:
    return entry.camel + PRECISIONS[entry.bits].name


def _definition(entry: Entry, layout: Layout) -> str:
    slots = 16 if layout is Layout.CURRENT else entry.slots if entry.layout is Layout.LEGACY else 14
    lines = [
        f"const DatabaseEntry {_variable(entry)} = {{",
        f'  "{entry.camel}", Precision::k{PRECISIONS[entry.bits].name}, {{{", ".join(map(quoted, entry.names))}}}, {{',
    ]
    for (vendor, device_type), of_vendor in groupby(entry.rows, lambda row: row.place[:2]):
        title = "Default" if device_type == DEFAULT else f"{comment(str(vendor))} {device_type}s"
        lines += [f"    {{ // {title}", f"      {_TYPE_CONSTANTS[str(device_type)]}, {quoted(str(vendor))}, {{"]
        for architecture, rows in groupby(of_vendor, lambda row: row.place.architecture):
            lines += [f"        {{ {quoted(architecture)}, {{", *(_row(row, slots) for row in rows), "        } },"]
        lines += ["      }", "    },"]
    return "\n".join([*lines, "  }", "};", ""])


def _row(row: Row, slots: int) -> str:
    name = "kDeviceNameDefault" + " " * 40
    if row.place.name is not None:
        padding = " " * (NAME_BYTES - len(row.place.name.encode(errors="surrogateescape")))
        name = f"Name{{{quoted(row.place.name + padding)}}}"
    values = ", ".join(map(str, [*row.values, *[0] * (slots - len(row.values))]))
    return f"          {{ {name}, Params{{ {values} }} }},"
