"""Compiled kernels on disk, by environment and kernel hash. Several workers may share the folder."""

import contextlib
import hashlib
import logging
import uuid
from pathlib import Path

from kernelfarm_runtime.backend import Binary

_MOST_BYTES = 2 << 30
_DIGEST_BYTES = 32

log = logging.getLogger(__name__)


class BinaryCache:
    def __init__(self, data_folder: Path, environment_id: str) -> None:
        self._folder = data_folder / "binaries" / environment_id

    def get(self, kernel_hash: str) -> Binary | None:
        path = self._folder / kernel_hash
        try:
            stored = path.read_bytes()
            path.touch()
        except OSError:
            return None
        content = stored[_DIGEST_BYTES:]
        # A file cut short by a power failure would crash the driver, and the kernel would get the blame.
        if hashlib.sha256(content).digest() != stored[:_DIGEST_BYTES]:
            return None
        build_log, _, code = content.partition(b"\0")
        return Binary(code, build_log.decode())

    def put(self, kernel_hash: str, binary: Binary) -> None:
        content = binary.log.replace("\0", "").encode() + b"\0" + binary.code
        unfinished = self._folder / f"{uuid.uuid4()}.part"
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            unfinished.write_bytes(hashlib.sha256(content).digest() + content)
            unfinished.replace(self._folder / kernel_hash)
        except OSError as error:
            log.warning("cannot cache a binary in %s (%s); it will be compiled again next time", self._folder, error)

    def prune(self, most_bytes: int = _MOST_BYTES) -> None:
        """Keeps the most recently used."""
        with contextlib.suppress(OSError):
            files = sorted(((path.stat(), path) for path in self._folder.iterdir()), key=lambda each: -each[0].st_mtime)
            for status, path in files:
                most_bytes -= status.st_size
                if most_bytes < 0:
                    path.unlink(missing_ok=True)
