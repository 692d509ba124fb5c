"""The data files of users' kernels on a worker's disk, by their SHA-256. Several workers may share the folder."""

import contextlib
import hashlib
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from kernelfarm_shared.protocol import Coordinator, DataUnavailable

_MOST_BYTES = 8 << 30
# A file that was asked for so lately may be in use by another device or worker.
_IN_USE_SECONDS = 900


class DataCache:
    def __init__(self, data_folder: Path, coordinator: Coordinator, most_bytes: int = _MOST_BYTES) -> None:
        self._folder = data_folder.absolute() / "data-files"
        self._coordinator = coordinator
        self._most_bytes = most_bytes
        self._checked: set[str] = set()
        self._locks: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def paths(self, digests: Iterable[str]) -> dict[str, Path]:
        """Fetches the files that are missing or damaged. Raises DataUnavailable."""
        return {digest: self._path(digest) for digest in digests}

    def place_of(self, digest: str) -> Path:
        """Returns where a file is, or will be once it is fetched."""
        return self._folder / digest

    def _path(self, digest: str) -> Path:
        path = self.place_of(digest)
        with self._locks[digest]:
            try:
                if not (path.exists() and (digest in self._checked or _digest_of(path) == digest)):
                    self._fetch(digest, path)
                    self._prune()
                path.touch()
            except OSError as error:
                raise DataUnavailable(f"cannot keep data in {self._folder} ({error.strerror})") from None
            self._checked.add(digest)
        return path

    def _fetch(self, digest: str, path: Path) -> None:
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        unfinished = self._folder / f"{uuid.uuid4()}.part"
        try:
            with unfinished.open("wb") as stream:
                self._coordinator.fetch_data(digest, stream)
            if (found := _digest_of(unfinished)) != digest:
                raise DataUnavailable(f"the data file {digest} arrived with the SHA-256 {found}. Upload it again")
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)

    def _prune(self) -> None:
        """Keeps the most recently used."""
        room = self._most_bytes
        with contextlib.suppress(FileNotFoundError):
            files = sorted(((path.stat(), path) for path in self._folder.iterdir()), key=lambda each: -each[0].st_mtime)
            for status, path in files:
                room -= status.st_size
                if room < 0 and time.time() - status.st_mtime > _IN_USE_SECONDS:
                    path.unlink(missing_ok=True)


def _digest_of(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
