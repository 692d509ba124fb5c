"""Reads the headers of CLBlast's database, in today's layout and the older one."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from kernelfarm_kinds.clblast.c_text import unquoted
from kernelfarm_kinds.clblast.precisions import PRECISIONS
from kernelfarm_shared.errors import InputError, Mistake

DEFAULT = "default"
NAME_BYTES = 50
DEVICE_TYPES = {"CPU": "kDeviceTypeCPU", "GPU": "kDeviceTypeGPU", "accelerator": "kDeviceTypeAccelerator"}
TYPE_CONSTANTS = DEVICE_TYPES | {DEFAULT: "kDeviceTypeAll"}
ENTRY_FILE = re.compile(r"([a-z0-9_]+)_(16|32|64|3232|6464)\.hpp")
INCLUDE = re.compile(r"(?<![^\r\n\ufeff])[ \t]*#[ \t]*include[^\r\n]*")
# White space and comments, and the byte-order mark before them.
BLANK = re.compile(r"(?:[\s\ufeff]+|//[^\r\n]*|/\*.*?(?:\*/|\Z))*+", re.DOTALL)

_TYPES = {constant: name for name, constant in TYPE_CONSTANTS.items()}
_TOKEN = re.compile(rf'(?:{BLANK.pattern}#[^\r\n]*)*+{BLANK.pattern}("(?:[^"\\\r\n]|\\.)*+"|[\w:]+|.|\Z)', re.DOTALL)


class Layout(StrEnum):
    CURRENT = "current"
    LEGACY = "legacy"


# How many values a row holds. Those that no parameter needs are zero.
SLOTS = {Layout.CURRENT: 16, Layout.LEGACY: 14}


class Place(NamedTuple):
    """Where a row stands. Without a name it is a default row."""

    vendor: str
    type: str
    architecture: str
    name: str | None


class Row(NamedTuple):
    place: Place
    values: tuple[int, ...]


# The first parts of a place: none for the whole entry, two for a vendor's block, three for an architecture's, or all.
Prefix = tuple[str | None, ...]


class Block(NamedTuple):
    """Where a pair of braces stands in a header's text."""

    prefix: Prefix
    start: int
    end: int
    # The list inside it, with its braces: a row's values, or the blocks of the next level.
    list_start: int
    list_end: int


@dataclass(frozen=True)
class Entry:
    """One family in one precision, with the text of its header."""

    camel: str
    bits: int
    names: list[str]
    rows: list[Row]
    layout: Layout
    slots: int
    text: str = field(compare=False, repr=False)
    blocks: list[Block] = field(compare=False, repr=False)

    @property
    def content(self) -> bytes:
        return self.text.encode(errors="surrogateescape")


def stored_name(name: str) -> str:
    return name.strip().encode(errors="surrogateescape")[:NAME_BYTES].decode(errors="surrogateescape").rstrip(" ")


class _Tokens:
    def __init__(self, file: str, text: str) -> None:
        self._file, self._text = file, text
        self._matches = _TOKEN.finditer(text)
        self._next = next(self._matches)
        # Where the last token that was taken ends.
        self.end = 0

    @property
    def start(self) -> int:
        """Returns where the next token starts."""
        return self._next.start(1)

    def take(self, pattern: str, what: str) -> str:
        if not re.fullmatch(pattern, token := self._next[1]):
            raise self.mistake(f"expected {what}, not {repr(token[:40]) if token else 'the end of the file'}")
        self.end, self._next = self._next.end(), next(self._matches, self._next)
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
        line = len(re.findall(r"\r\n?|\n", self._text[: self.start])) + 1
        return InputError(Mistake(f"{message}. Give the headers as CLBlast's script writes them", self._file, line))


def read_entry(file: str, content: bytes) -> Entry:
    if b"\0" in content:
        raise InputError(Mistake("this is not UTF-8 text. Save it as UTF-8", file, 1))
    text = content.decode(errors="surrogateescape")
    tokens = _Tokens(file, text)
    tokens.expect("namespace clblast { namespace database { const DatabaseEntry")
    tokens.take(r"\w+", "the entry's name")
    tokens.expect("=")
    start = tokens.start
    tokens.expect("{")
    camel = tokens.take(r'"[A-Za-z][A-Za-z0-9]*"', "the family's name")[1:-1]
    tokens.expect(",")
    constants = {f"Precision::k{each.name}": each.bits for each in PRECISIONS.values()}
    bits = constants[tokens.take("|".join(constants), "a precision")]
    tokens.expect(",")
    names = [tokens.text() for _ in tokens.items()]
    tokens.expect(",")
    body = _Body(tokens, len(names))
    body.read((), start)
    tokens.expect("; } }")
    tokens.take("", "the end of the file")
    layout = Layout.CURRENT if INCLUDE.search(text, 0, start) else Layout.LEGACY
    return Entry(camel, bits, names, body.rows, layout, body.slots or SLOTS[layout], text, body.blocks)


class _Body:
    """Reads an entry's nested lists: vendors, their architectures, and the rows of those."""

    def __init__(self, tokens: _Tokens, parameters: int) -> None:
        self._tokens, self._parameters = tokens, parameters
        self.rows: list[Row] = []
        self.blocks: list[Block] = []
        self.slots = 0

    def read(self, prefix: Prefix, start: int) -> None:
        """Reads the list and the closing brace of the block that began at `start`."""
        tokens = self._tokens
        list_start = tokens.start
        if len(prefix) == len(Place._fields):
            self._read_values(Place._make(prefix))
        else:
            for _ in tokens.items():
                inner_start = tokens.start
                tokens.expect("{")
                self.read((*prefix, *self._read_label(len(prefix))), inner_start)
        list_end = tokens.end
        tokens.close()
        self.blocks.append(Block(prefix, start, tokens.end, list_start, list_end))

    def _read_label(self, depth: int) -> Prefix:
        tokens = self._tokens
        label: Prefix
        if depth == 0:
            device_type = _TYPES[tokens.take("|".join(_TYPES), "a device type")]
            tokens.expect(",")
            label = tokens.text(), device_type
        elif depth == 2:
            label = (tokens.text(),)
        elif tokens.skip("kDeviceNameDefault"):
            label = (None,)
        else:
            tokens.expect("Name {")
            label = (tokens.text().rstrip(" "),)
            tokens.expect("}")
        tokens.expect(", Params" if depth == 3 else ",")
        return label

    def _read_values(self, place: Place) -> None:
        tokens, count = self._tokens, self._parameters
        values = tuple(int(tokens.take("0|[1-9][0-9]{0,18}", "a number")) for _ in tokens.items())
        if len(values) < count or any(values[count:]):
            raise tokens.mistake(f"this row must hold {count} values, and then only zeros")
        self.rows.append(Row(place, values[:count]))
        self.slots = len(values)
