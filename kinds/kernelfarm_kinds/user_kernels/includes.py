"""Follows a kernel's `#include` lines. A job then holds all that it compiles, and a changed header is a changed job."""

import posixpath
import re
from collections.abc import Callable, Sequence

# It gives the text of the file at a path, or None if there is none.
ReadText = Callable[[str], str | None]

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(?P<operand>"[^"\n\0]{1,400}"|<[^>\n\0]{1,400}>)', re.MULTILINE)
_FOLDER_OPTION = re.compile(r"(?:-I|--include-path|-isystem)[ =]*(.*)")
_FORCED_INCLUDE_OPTIONS = "-include", "--pre-include"
_SYSTEM_FOLDERS = "/usr/include/", "/usr/local/include/", "/usr/lib/"


class ForcedInclude(ValueError):
    """An option names a header, which would be no part of the job."""


def split_options(given: Sequence[str], read: ReadText) -> tuple[list[str], list[str]]:
    """Returns the options for the compiler, and apart from them the folders of the user's own headers."""
    options, folders = [], []
    remaining = iter(given)
    for option in remaining:
        if option.startswith(_FORCED_INCLUDE_OPTIONS):
            raise ForcedInclude(f"{option:.60} is not supported. Put an #include in the source")
        if not (named := _FOLDER_OPTION.fullmatch(option.strip())):
            options.append(option)
            continue
        folder = (named[1] or next(remaining, ".")).strip('" ')
        if read(posixpath.join(folder, "cuda_runtime.h")) is not None:
            # Each host compiles with the headers of its own toolkit.
            continue
        if f"{folder}/".startswith(_SYSTEM_FOLDERS):
            options.append(f"-I{folder}")
        else:
            folders.append(folder)
    return options, folders


class HeaderTree:
    """The headers of the sources in the folder `root`. A worker lays them out as one tree, and includes point there.

    A quoted name is sought beside the file that has it, then in `root` and `quoted_folders`, and last in `folders`.
    """

    def __init__(self, read: ReadText, root: str, folders: Sequence[str], quoted_folders: Sequence[str] = ()) -> None:
        self._read, self._root, self._quoted_folders = read, root, quoted_folders
        self.folders = list(folders)
        self._found: dict[str, bool] = {}
        self._waiting: list[tuple[str, str]] = []
        # Quoted names that no file has. The compiler may still know them, or an `#if` may skip them.
        self.not_found: dict[str, None] = {}

    def add(self, path: str, text: str) -> None:
        self._found[path] = True
        self._waiting.append((path, text))

    def followed(self, path: str, text: str) -> str:
        """Finds the headers of one file, and returns its text with their paths in the tree."""
        own_folder = posixpath.dirname(self._stored_name(path))

        def followed(directive: re.Match[str]) -> str:
            operand = directive["operand"]
            name, is_quoted = operand[1:-1], operand.startswith('"')
            nearby = [posixpath.dirname(path), self._root, *self._quoted_folders] if is_quoted else []
            paths = (posixpath.normpath(posixpath.join(folder, name)) for folder in (*nearby, *self.folders))
            if found := next(filter(self._exists, paths), None):
                name = posixpath.relpath(f"/{self._stored_name(found)}", f"/{own_folder}")
                return f'{directive[0].removesuffix(operand)}"{name}"'
            if is_quoted:
                self.not_found[name] = None
            return directive[0]

        return _INCLUDE.sub(followed, text)

    def headers(self) -> dict[str, str]:
        """Returns all that the sources lead to, by their paths in the tree. Call it once, after `followed`."""
        headers = {}
        while self._waiting:
            path, text = self._waiting.pop()
            headers[self._stored_name(path)] = self.followed(path, text)
        return dict(sorted(headers.items()))

    def _exists(self, path: str) -> bool:
        if path not in self._found:
            self._found[path] = False
            if (text := self._read(path)) is not None:
                self.add(path, text)
        return self._found[path]

    def _stored_name(self, path: str) -> str:
        """Returns a header's path from the source's folder. A `_` stands for each way out of that."""
        prefix = f"{self._root}/" if self._root else ""
        parts = (path.removeprefix(prefix) if path.startswith(prefix) else f"../{path}").split("/")
        return "/".join("_" if part in ("", "..") else part for part in parts)
