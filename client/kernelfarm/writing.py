"""Writes the user's files, so that each is either whole or as it was."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path


def write_file(path: Path, content: bytes) -> None:
    write_files({path: content})


def write_files(contents: Mapping[Path, bytes]) -> None:
    """Replaces the files once all of them are on the disk, so that a full disk changes none.

    A link is followed, and a file keeps its permissions. An OSError names the path that was asked for.
    """
    drafts: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            with _naming(path):
                if path.exists() and not path.is_file():
                    # A pipe or a device, such as /dev/stdout, cannot be replaced.
                    path.write_bytes(content)
                else:
                    drafts[path] = _real(path).with_name(f".kernelfarm-{secrets.token_hex(8)}.tmp")
                    _write_draft(drafts[path], content, path)
        for path in list(drafts):
            with _naming(path):
                drafts[path].replace(_real(path))
            del drafts[path]
    finally:
        for draft in filter(os.path.exists, drafts.values()):
            draft.unlink()


def _write_draft(draft: Path, content: bytes, path: Path) -> None:
    if path.exists() and not os.access(path, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    with draft.open("xb") as stream:
        if path.exists():
            shutil.copymode(path, draft)
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OSError(error.errno, f"cannot write it ({error.strerror})", str(path)) from None
