"""Cuts a log into statements: single lines, or lines that a backslash or a YAML entry joins."""

import re
from collections.abc import Iterator
from functools import partial
from typing import IO

from kernelfarm_shared.errors import InputError, Mistake

LONGEST_LINE = 8192
# Stands for a longer line, of which nothing is kept. No other statement holds a line break.
TOO_LONG = "(too long)\n"

ENTRY_START = re.compile(r"""\s*(-\s*)?\{|\s*-\s+["']?\w+["']?:\s""")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_MORE_OF_BLOCK = re.compile(r"""\s+["']?\w+["']?:\s""")
_MORE_OF_BRACES = re.compile(r"""[\s,]*(["']?\w+["']?\s*:|\}|#|$)""")


def statements(name: str, text: IO[str]) -> Iterator[tuple[int, str]]:
    """Yields each statement with the number of its first line."""
    number, first, held, cut = 0, 0, "", False
    for piece in iter(partial(text.readline, LONGEST_LINE), ""):
        was_cut, cut = cut, len(piece) == LONGEST_LINE and piece[-1] != "\n"
        if was_cut:
            continue
        number += 1
        if number == 1 and "\0" in piece:
            raise InputError(Mistake("this is not UTF-8 text. Unpack it, or save it as CSV in UTF-8", name, 1))
        line = TOO_LONG if cut else (_COLOUR.sub("", piece) if "\x1b" in piece else piece).rstrip(" \r\n")
        if held and not cut and len(held) < LONGEST_LINE and _goes_on(held, line):
            held = held.removesuffix("\\") + (line if held[-1] == "\\" else " " + line.partition(" #")[0])
            continue
        if held:
            yield first, held
        first, held = number, line
    if held:
        yield first, held


def _goes_on(held: str, line: str) -> bool:
    if held[-1] == "\\":
        return not held.lstrip().startswith("#")
    if held[0] not in "-{ \t" or "}" in held or not ENTRY_START.match(held) or ENTRY_START.match(line):
        return False
    if "{" in held:
        return held[-1] == ":" or _MORE_OF_BRACES.match(line) is not None
    return _MORE_OF_BLOCK.match(line) is not None
