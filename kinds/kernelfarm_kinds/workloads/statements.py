"""Cuts a log into statements: single lines, or lines that a backslash, a YAML entry or a quoted cell joins."""

import re
from collections.abc import Iterator
from functools import partial
from typing import IO

from kernelfarm_shared.errors import InputError, Mistake

LONGEST_LINE = 8192
# Stands for a longer line, of which nothing is kept. No other statement holds a line break.
TOO_LONG = "(too long)\n"

ENTRY_START = re.compile(r"""\s*(-\s*)?\{|\s*-\s+["']?\w+["']?:\s""")
# A spreadsheet quotes a cell that has a line break.
_OPEN_CELL = re.compile(r'(^|[,;\t])"[^"]*$')
_REST_OF_CELL = re.compile(r'[^"]*"([,;\t]|$)')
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
        if held and not cut and len(held) < LONGEST_LINE and (joined := _joined(held, line)):
            held = joined
            continue
        if held:
            yield first, held
        first, held = number, line
    if held:
        yield first, held


def _joined(held: str, line: str) -> str | None:
    """Returns both as one statement, if the line goes on with what is held."""
    if held[-1] == "\\":
        return None if held.lstrip().startswith("#") else held[:-1] + line
    if '"' in line and held.count('"') % 2 and _OPEN_CELL.search(held) and _REST_OF_CELL.match(line):
        return f"{held} {line}"
    return f"{held} {line.partition(' #')[0]}" if _is_more_of_entry(held, line) else None


def _is_more_of_entry(held: str, line: str) -> bool:
    if held[0] not in "-{ \t" or "}" in held or not ENTRY_START.match(held) or ENTRY_START.match(line):
        return False
    if "{" in held:
        return (held[-1] == ":" and line[:1] == " ") or _MORE_OF_BRACES.match(line) is not None
    return _MORE_OF_BLOCK.match(line) is not None
