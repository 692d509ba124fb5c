"""Anyone's text inside C: a string literal or a comment that it cannot leave."""

import re

_ESCAPE = re.compile(rb"\\([0-7]{1,3}|.)", re.DOTALL)
_NAMED_ESCAPES = {b"n": b"\n", b"t": b"\t", b"r": b"\r"}


def quoted(text: str) -> str:
    def spelled(character: str, before: str) -> str:
        # Two question marks would begin a trigraph.
        if character.isprintable() and character not in '"\\' and (before, character) != ("?", "?"):
            return character
        return "".join(f"\\{byte:03o}" for byte in character.encode(errors="surrogateescape"))

    return f'"{"".join(map(spelled, text, " " + text))}"'


def unquoted(literal: str) -> str:
    def meant(match: re.Match[bytes]) -> bytes:
        code = match[1]
        return bytes([int(code, 8) & 0xFF]) if code[:1] in b"01234567" else _NAMED_ESCAPES.get(code, code)

    return _ESCAPE.sub(meant, literal[1:-1].encode(errors="surrogateescape")).decode(errors="surrogateescape")


def comment(text: str) -> str:
    return re.sub(r"[^\w .,:()+-]", "_", text)
