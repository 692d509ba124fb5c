"""Reads CLBlast's headers and its tuners' JSON from the disk."""

import re
from collections.abc import Sequence
from pathlib import Path

from kernelfarm_kinds.clblast.database import Database
from kernelfarm_kinds.clblast.headers import Entry, read_entry
from kernelfarm_shared.errors import InputError, Mistake
from kernelfarm_shared.spaces import Export

MAX_BYTES = 256 << 20

_ENTRY_FILE = re.compile(r"([a-z0-9_]+)_(16|32|64|3232|6464)\.hpp")


def read_files(paths: Sequence[Path]) -> dict[str, bytes]:
    try:
        if sum(path.stat().st_size for path in paths) > MAX_BYTES:
            raise InputError(f"these files are over the limit of {MAX_BYTES >> 20} MiB together. Give fewer")
        return {str(path): path.read_bytes() for path in paths}
    except OSError as error:
        raise InputError(Mistake(f"cannot read it ({error.strerror})", error.filename)) from None


def read_database(folder: Path) -> Database:
    """Reads CLBlast's headers from one family's folder, or from any above it, such as a checkout."""
    matches = {path: match for path in sorted(folder.rglob("*.hpp")) if (match := _ENTRY_FILE.fullmatch(path.name))}
    if not matches:
        raise InputError(Mistake("it holds no header such as xgemm_32.hpp. Give CLBlast's src/database", str(folder)))
    database: dict[str, dict[int, Entry]] = {}
    for (file, content), match in zip(read_files(list(matches)).items(), matches.values(), strict=True):
        entry, entries = read_entry(file, content), database.setdefault(match[1], {})
        if (entry.camel.lower(), entry.bits) != (match[1].replace("_", ""), int(match[2])):
            raise InputError(Mistake(f"it holds {entry.camel} in precision {entry.bits}, unlike its name", file))
        if entry.bits in entries:
            raise InputError(Mistake("there is another header of this name. Give the folder of one database", file))
        entries[entry.bits] = entry
    return database


def refuse_to_lose_rows(base: Database, merged: Export, out: Path) -> None:
    """Raises InputError if the merge would overwrite a header whose rows were not read."""
    for name, content in merged.files.items():
        match, path = _ENTRY_FILE.fullmatch(Path(name).name), out / name
        if match and int(match[2]) not in base.get(match[1], {}) and path.exists() and path.read_bytes() != content:
            message = (
                "its rows would be lost, as it is not in HEADER_DIR. Give a folder that holds it, or another --out"
            )
            raise InputError(Mistake(message, str(path)))
