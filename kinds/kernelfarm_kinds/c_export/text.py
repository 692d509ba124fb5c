"""Spells values in C. A release may come from anywhere, so its text stays text."""

import re
from collections.abc import Iterable

from kernelfarm_shared.errors import InputError

_ESCAPES = {byte: f"\\{byte:03o}" for byte in range(256) if not 32 <= byte < 127} | {
    **{ord(each): f"\\{each}" for each in '"\\'},
    ord("\n"): "\\n",
}


def string(text: str) -> str:
    escaped = text.encode().decode("latin-1").translate(_ESCAPES)
    # Two question marks could begin a trigraph.
    return '"' + re.sub(r"(?<=\?)\?", r"\\?", escaped) + '"'


def identifier(name: str) -> str:
    if not re.fullmatch("[a-z][a-z0-9_]{0,40}", name):
        raise InputError(f"a launch plan names {name[:40]!r}, which kernelfarm never writes. The release is damaged")
    return name


def braced(values: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, values))}}}"
