"""Puts the headers of a user's kernel where a compiler finds them."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class HeaderFolder:
    path: Path

    @property
    def options(self) -> list[str]:
        return [f"-I{self.path}"]

    def shortened(self, log: str) -> str:
        """Returns a compiler's log in which headers have the names that the user gave them."""
        return log.replace(f"{self.path}/", "")


@contextmanager
def header_folder(headers: Mapping[str, str]) -> Iterator[HeaderFolder]:
    """The folder is new each time, so a driver that caches by source and options never serves old headers."""
    with tempfile.TemporaryDirectory(prefix="kernelfarm-headers-") as folder:
        for name, text in headers.items():
            path = Path(folder, name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text, encoding="utf-8")
        yield HeaderFolder(Path(folder))
