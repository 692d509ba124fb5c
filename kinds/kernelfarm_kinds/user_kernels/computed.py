"""What a user's Python functions gave for each configuration. They ran in the user's process, and only this travels."""

import base64
import json
import lzma
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from kernelfarm_shared.canonical import Json, canonical_json
from kernelfarm_shared.errors import InputError

# The variable that holds a configuration's own source, if the source comes from a function.
SOURCE = "source"
MAX_COMPUTED_BYTES = 64 << 20


def pack_variables(rows: Iterable[tuple[Json, Json]]) -> str:
    """Packs each configuration with its further variables. Sources that are nearly equal take little room."""
    return _packed(json.dumps({canonical_json(parameters): variables for parameters, variables in rows}).encode())


def variables_of(packed: str | None, parameters: Json) -> Mapping[str, Any] | None:
    """Returns a configuration's further variables, or None if the table leaves it out."""
    return {} if packed is None else _table(packed).get(canonical_json(parameters))


def names_of(packed: str | None) -> list[str]:
    """Returns the names of the further variables."""
    return [] if packed is None else list(next(iter(_table(packed).values()), ()))


def pack_flags(flags: Iterable[bool]) -> str:
    """Packs one flag for each point of a space, in the order of `itertools.product`."""
    return _packed(bytes(flags))


@lru_cache(maxsize=2)
def flags_in(packed: str) -> bytes:
    return _unpacked(packed)


@lru_cache(maxsize=2)
def _table(packed: str) -> dict[str, Json]:
    try:
        table = json.loads(_unpacked(packed))
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
        table = None
    if not isinstance(table, dict) or not all(isinstance(each, dict) for each in table.values()):
        raise InputError("the computed values are damaged. Submit the job again")
    return table


def _packed(content: bytes) -> str:
    if len(content) > MAX_COMPUTED_BYTES:
        raise _too_large()
    return base64.b64encode(lzma.compress(content, preset=1)).decode()


def _unpacked(packed: str) -> bytes:
    decompressor = lzma.LZMADecompressor(memlimit=MAX_COMPUTED_BYTES)
    try:
        content = decompressor.decompress(base64.b64decode(packed), MAX_COMPUTED_BYTES + 1)
    except (ValueError, lzma.LZMAError):
        raise InputError("the computed values are damaged. Submit the job again") from None
    if len(content) > MAX_COMPUTED_BYTES:
        raise _too_large()
    return content


def _too_large() -> InputError:
    limit = MAX_COMPUTED_BYTES >> 20
    return InputError(
        f"what the functions give for all configurations is over {limit} MiB. Use strings, or fewer values"
    )
