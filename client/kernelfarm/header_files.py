"""Reads CLBlast's headers and its tuners' JSON from the disk."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from kernelfarm_kinds.clblast.database import Database
from kernelfarm_kinds.clblast.families import FAMILIES
from kernelfarm_kinds.clblast.headers import ENTRY_FILE, Entry, read_entry
from kernelfarm_kinds.clblast.sections import Section
from kernelfarm_kinds.clblast.tuner_reader import read_tuner_files
from kernelfarm_shared.errors import InputError, Mistake
from kernelfarm_shared.spaces import Export

MAX_BYTES = 256 << 20

_MOST_NAMED = 20


class Headers(NamedTuple):
    """A database as it lies on the disk."""

    database: Database
    # FAMILY.hpp and FAMILY.cpp, by their paths in a merge's result.
    indexes: dict[str, bytes]
    paths: list[Path]


def read_files(paths: Sequence[Path]) -> dict[str, bytes]:
    try:
        if sum(path.stat().st_size for path in paths) > MAX_BYTES:
            raise InputError(f"these files are over the limit of {MAX_BYTES >> 20} MiB together. Give fewer")
        return {str(path): path.read_bytes() for path in paths}
    except OSError as error:
        raise InputError(Mistake(f"cannot read it ({error.strerror})", error.filename)) from None


def read_headers(folder: Path) -> Headers:
    """Reads CLBlast's headers from one family's folder, or from any above it, such as a checkout."""
    matches = {path: match for path in sorted(folder.rglob("*.hpp")) if (match := ENTRY_FILE.fullmatch(path.name))}
    if not matches:
        if old := next((path for path in sorted(folder.rglob("*.hpp")) if _is_before_1_1(path)), None):
            cause = "headers before CLBlast 1.1, with all precisions in one file, are not read. Give a newer CLBlast's"
            raise InputError(Mistake(cause, str(old)))
        raise InputError(Mistake("it holds no header such as xgemm_32.hpp. Give CLBlast's src/database", str(folder)))
    database: dict[str, dict[int, Entry]] = {}
    for (file, content), match in zip(read_files(list(matches)).items(), matches.values(), strict=True):
        entry, entries = read_entry(file, content), database.setdefault(match[1], {})
        if (entry.camel.lower(), entry.bits) != (match[1].replace("_", ""), int(match[2])):
            raise InputError(Mistake(f"it holds {entry.camel} in precision {entry.bits}, unlike its name", file))
        if entry.bits in entries:
            raise InputError(Mistake("there is another header of this name. Give the folder of one database", file))
        entries[entry.bits] = entry
    beside = {
        f"{match[1]}/{index.name}": index
        for path, match in matches.items()
        for suffix in ("hpp", "cpp")
        if (index := path.with_name(f"{match[1]}.{suffix}")).is_file()
    }
    indexes = dict(zip(beside, read_files(list(beside.values())).values(), strict=True))
    return Headers(database, indexes, [*matches, *beside.values()])


def merge_folder(base: Headers, given: Path, out: Path) -> Path:
    """Returns where a merge's families go. If `out` is the `given` folder, that is where they lie in it."""
    homes = {path.parent.parent for path in base.paths}
    if out.resolve() == given.resolve() and len(homes) == 1 and given in (home := homes.pop()).parents:
        return home
    return out


def _is_before_1_1(path: Path) -> bool:
    return path.stem in FAMILIES and b"Precision::k" in read_files([path])[str(path)]


def read_tuner_results(paths: Sequence[Path]) -> tuple[list[Section], list[str]]:
    """Reads tuners' JSON from files and folders, and returns notes on what it skipped in the folders.

    A file that is named must be usable, and a folder must hold one that is.
    """
    found = {path: _json_below(path) if path.is_dir() else [path] for path in paths}
    sections, unusable = read_tuner_files(read_files([file for files in found.values() for file in files]))
    for path, files in found.items():
        if all(str(file) in unusable for file in files):
            mistakes = [unusable[str(file)] for file in files[:_MOST_NAMED]]
            empty = Mistake("it holds no usable JSON of a CLBlast tuner, such as clblast_xaxpy_32.json", str(path))
            raise InputError(*mistakes, *([empty] if path.is_dir() else []))
    # The tuners' own files come first, as a folder may hold any amount of other JSON.
    skipped = sorted(unusable.values(), key=lambda each: not Path(str(each.file)).name.startswith("clblast_"))
    notes = [f"skipped {mistake}" for mistake in skipped[:_MOST_NAMED]]
    if len(skipped) > _MOST_NAMED:
        notes.append(f"skipped {len(skipped):,} files in all")
    return sections, notes


def _json_below(folder: Path) -> list[Path]:
    files = (path for path in folder.rglob("*") if path.suffix.lower() == ".json" and path.is_file())
    return sorted(path for path in files if not path.name.startswith("."))


def refuse_to_lose_rows(base: Database, merged: Export, out: Path) -> None:
    """Raises InputError if the merge would overwrite a header whose rows were not read."""
    for name, content in merged.files.items():
        match, path = ENTRY_FILE.fullmatch(Path(name).name), out / name
        if match and int(match[2]) not in base.get(match[1], {}) and path.exists() and path.read_bytes() != content:
            message = (
                "its rows would be lost, as it is not in HEADER_DIR. Give a folder that holds it, or another --out"
            )
            raise InputError(Mistake(message, str(path)))
