"""Writes exports into a folder, and destroys nothing there that kernelfarm did not write."""

import hashlib
import itertools
import os
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

from filelock import SoftFileLock, Timeout
from pydantic import TypeAdapter, ValidationError

from kernelfarm.errors import FarmError
from kernelfarm.files import make_folder
from kernelfarm.terminal import say
from kernelfarm.writing import write_files
from kernelfarm_shared.distrust import FindDistrust
from kernelfarm_shared.spaces import Export

# It holds the hash of each file as kernelfarm wrote it, by which a later export tells the user's work from its own.
HASHES_FILE = ".kernelfarm-hashes.json"
LOCK_FILE = ".kernelfarm.lock"

_HASHES = TypeAdapter(dict[str, str])


class Written(NamedTuple):
    paths: list[Path]
    # The export's own notes come first.
    notes: list[str]


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps other commands from changing a folder while this one reads and rewrites it. A thread may nest these.

    A folder that does not exist yet has nothing to read, and is not made.
    """
    if not folder.is_dir():
        yield
        return
    # A soft lock leaves no file behind in a checkout, and holds between hosts that share the folder.
    lock = SoftFileLock(folder.resolve() / LOCK_FILE, is_singleton=True)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        say(f"Waiting for another command that writes to {folder}. If there is none, delete {folder / LOCK_FILE}")
        lock.acquire()
    except OSError as error:
        raise OSError(error.errno, f"cannot write to it ({error.strerror})", str(folder)) from None
    try:
        yield
    finally:
        lock.release()


def formats_in(folder: Path) -> set[str]:
    """Returns the formats of the earlier exports that the folder still holds."""
    from kernelfarm_kinds.earlier_exports import formats_of

    return formats_of([name for name in _stored_hashes(folder) if _lies_inside(name) and (folder / name).is_file()])


def add_export(export: Export, folder: Path, distrust: FindDistrust) -> Written:
    """Writes an export, with the trusted rows that earlier ones left in the folder for other sizes or devices."""
    from kernelfarm_kinds.earlier_exports import with_earlier_rows
    from kernelfarm_kinds.user_kernels.joining import with_earlier_results

    _require_inside(export)
    make_folder(folder)
    with locked(folder):
        written, read = filter(_lies_inside, _stored_hashes(folder)), partial(_content, folder)
        joined = with_earlier_results(with_earlier_rows(export, written, read, distrust), read, distrust)
        return _write(joined, folder, ())


def write_export(export: Export, folder: Path, in_place: Collection[Path] = ()) -> Written:
    """Writes an export's files as they are. The user has asked for those `in_place` to be replaced.

    Any other file in the way is copied to a backup, unless it is just as kernelfarm wrote it.
    """
    _require_inside(export)
    make_folder(folder)
    with locked(folder):
        return _write(export, folder, in_place)


def _write(export: Export, folder: Path, in_place: Collection[Path]) -> Written:
    replaceable = set(map(os.path.realpath, in_place))
    before = _stored_hashes(folder)
    hashes, notes = dict(before), list(export.notes)
    contents: dict[Path, bytes] = {}
    for name, content in export.files.items():
        path, held = folder / name, _content(folder, name)
        if os.path.realpath(path) not in replaceable:
            hashes[name] = _hash(content)
            if held is not None and _hash(held) not in (before.get(name), hashes[name]):
                # A kernel is always put back, as Library takes only the one that was timed.
                if before.get(name) == hashes[name] and path.parent.name != "kernels":
                    notes.append(f"{path} keeps your edits, as there is nothing new for it. Delete it to get ours")
                    continue
                contents[backup := _free_backup(path)] = held
                notes.append(f"{path} was edited, or not written by kernelfarm. What it held is now in {backup.name}")
        if held != content:
            make_folder(path.parent)
            contents[path] = content
    if hashes != before:
        contents[folder / HASHES_FILE] = _HASHES.dump_json(hashes, indent=1) + b"\n"
    write_files(contents)
    return Written([folder / name for name in export.files], notes)


def _require_inside(export: Export) -> None:
    for name in export.files:
        if not _lies_inside(name):
            raise FarmError(f"the export holds {name!r}, which lies outside of its folder")


def _lies_inside(name: str) -> bool:
    return not Path(name).anchor and ".." not in Path(name).parts


def _content(folder: Path, name: str) -> bytes | None:
    return (folder / name).read_bytes() if (folder / name).is_file() else None


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _stored_hashes(folder: Path) -> dict[str, str]:
    try:
        return _HASHES.validate_json(_content(folder, HASHES_FILE) or "{}")
    except ValidationError:
        # Every file then counts as the user's, which loses nothing.
        return {}


def _free_backup(path: Path) -> Path:
    """Names a backup as `cp --backup=numbered` does, which no reader takes for a logic file or a header."""
    backups = (path.with_name(f"{path.name}.~{number}~") for number in itertools.count(1))
    return next(each for each in backups if not os.path.lexists(each))
