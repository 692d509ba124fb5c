"""The files that a kernel's file names: its source, its headers and its arrays. Nothing here opens a path."""

import io
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kernelfarm_kinds.tensile.document import utf8_text
from kernelfarm_kinds.tensile.item import Item, shortened
from kernelfarm_shared.errors import InputError, Mistake
from kernelfarm_shared.jobs import MAX_CONFIG_BYTES, MAX_DATA_BYTES

if TYPE_CHECKING:
    import numpy as np

# It takes a path as seen from the folder of the kernel's file, and gives the content, or None if there is no such file.
# It may cut the content off once that is over the count of bytes that it is also given.
Companions = Callable[[str, int], bytes | None]

ELEMENT_BYTES = {
    **{f"{sign}int{bits}": bits // 8 for sign in ("", "u") for bits in (8, 16, 32, 64)},
    "bool": 1,
    "float16": 2,
    "bfloat16": 2,
    "float32": 4,
    "float64": 8,
    "complex64": 8,
    "complex128": 16,
}
MAX_HEADERS = 1000

_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*(?P<operand>"[^"\n\0]{1,400}"|<[^>\n\0]{1,400}>)', re.MULTILINE)
_NPY_MAGIC = b"\x93NUMPY"
_NPY_HEADER_BYTES = 1 << 16


def no_companions(path: str, most_bytes: int) -> None:
    return None


def uploaded(files: Mapping[str, bytes]) -> Companions:
    """Serves files that came with no folders, as a browser sends them."""
    return lambda path, most_bytes: files.get(path, files.get(posixpath.basename(path)))


def fetched(companions: Companions, item: Item, most_bytes: int, folders: Sequence[str] = ("",)) -> tuple[str, bytes]:
    """Returns the path and the content of the file that an item names, from the first folder that has it."""
    # A file that was written on Windows has backslashes.
    named = item.text().replace("\\", "/")
    for path in (posixpath.normpath(posixpath.join(folder, named)) for folder in folders):
        if "\0" not in path and (content := companions(path, most_bytes)) is not None:
            if len(content) > most_bytes:
                raise item.error(f"{shortened(named)} is over the limit of {most_bytes >> 20} MiB")
            return path, content
    if companions is no_companions:
        remedy = "Put the source inline and name data by sha256, or use 'kernelfarm submit', which sends the files"
        raise item.error(f"the file '{shortened(named)}' did not come with this one. {remedy}")
    raise item.error(f"there is no file '{shortened(named)}'. Its path starts from the folder of this one")


def source_text(path: str, content: bytes) -> str:
    """Line ends are made alike, so that a checkout on Windows reuses the same results."""
    if b"\0" in content:
        raise InputError(Mistake("this is not UTF-8 text. Save it as UTF-8", path, 1))
    return re.sub("\r\n?", "\n", utf8_text(path, content))


class Sources:
    """Gathers a kernel's source, and every header that its `#include` lines lead to."""

    def __init__(self, companions: Companions, item: Item, options: Sequence[str], folders: Sequence[str]) -> None:
        """The item holds the source itself, or its path in one of the `folders`."""
        self._companions, self._item = companions, item
        self.path, self._text = "", item.text()
        if "{" not in self._text and "\n" not in self._text.strip():
            self.path, content = fetched(companions, item, MAX_CONFIG_BYTES, folders)
            self._text = source_text(self.path, content)
        self.options, self._include_folders = _without_local_folders(options)
        self._root = posixpath.dirname(self.path)
        self._bytes = len(self._text)
        self._found: dict[str, bool] = {}
        self._waiting: list[tuple[str, str]] = []
        # Quoted names that no file has. The compiler may still know them, or an `#if` may skip them.
        self.not_found: dict[str, None] = {}

    def add_file(self, item: Item) -> None:
        path, content = fetched(self._companions, item, MAX_CONFIG_BYTES)
        self._add(path, source_text(path, content))
        self._include_folders.append(posixpath.dirname(path))

    def add_text(self, name: str, text: str) -> None:
        self._add(posixpath.normpath(posixpath.join(self._root, name)), text)

    def gathered(self) -> tuple[str, dict[str, str]]:
        """Returns the source, and the headers by the names under which it includes them."""
        source, headers = self._followed(self.path, self._text), {}
        while self._waiting:
            path, text = self._waiting.pop()
            headers[self._stored_name(path)] = self._followed(path, text)
        return source, dict(sorted(headers.items()))

    def _followed(self, path: str, text: str) -> str:
        """Finds the headers of one file. A worker puts them all in one tree, so an `#include` gets its path there."""
        own_folder = posixpath.dirname(self._stored_name(path))

        def followed(directive: re.Match[str]) -> str:
            operand = directive["operand"]
            name, is_quoted = operand[1:-1], operand.startswith('"')
            nearby = [posixpath.dirname(path), self._root] if is_quoted else []
            paths = (posixpath.normpath(posixpath.join(folder, name)) for folder in (*nearby, *self._include_folders))
            if not posixpath.isabs(name) and (found := next(filter(self._exists, paths), None)):
                name = posixpath.relpath(f"/{self._stored_name(found)}", f"/{own_folder}")
                return f'{directive[0].removesuffix(operand)}"{name}"'
            if is_quoted:
                self.not_found[name] = None
            return directive[0]

        return _INCLUDE.sub(followed, text)

    def _exists(self, path: str) -> bool:
        if path not in self._found:
            self._found[path] = False
            if (content := self._companions(path, MAX_CONFIG_BYTES)) is not None:
                self._add(path, source_text(path, content))
        return self._found[path]

    def _add(self, path: str, text: str) -> None:
        self._found[path] = True
        self._waiting.append((path, text))
        self._bytes += len(text)
        if self._bytes > MAX_CONFIG_BYTES or sum(self._found.values()) > MAX_HEADERS:
            limits = f"{MAX_CONFIG_BYTES >> 20} MiB or {MAX_HEADERS:,} headers"
            raise self._item.error(f"with {shortened(path)}, the source is over the limit of {limits}")

    def _stored_name(self, path: str) -> str:
        """Returns a header's path from the source's folder. A `_` stands for each way out of that."""
        prefix = f"{self._root}/" if self._root else ""
        parts = (path.removeprefix(prefix) if path.startswith(prefix) else f"../{path}").split("/")
        return "/".join("_" if part in ("", "..") else part for part in parts)


def _without_local_folders(options: Sequence[str]) -> tuple[list[str], list[str]]:
    """Takes each `-I` with a relative path out of the options, as only this machine has that folder."""
    kept, folders = [], []
    words = iter(options)
    for option in words:
        folder = (option[2:] or next(words, "")).strip() if option.startswith("-I") else None
        if folder is None or posixpath.isabs(folder):
            kept.append(option if folder is None else f"-I{folder}")
        else:
            folders.append(folder)
    return kept, folders


@dataclass(frozen=True)
class ArrayFile:
    """Bare elements, in little-endian order."""

    content: bytes
    type: str

    @property
    def count(self) -> int:
        return len(self.content) // ELEMENT_BYTES[self.type]


def read_array(companions: Companions, item: Item, element_type: str | None) -> ArrayFile:
    """Reads a NumPy file, which knows its type, or a file of bare elements."""
    path, content = fetched(companions, item, MAX_DATA_BYTES + _NPY_HEADER_BYTES)
    if content.startswith(_NPY_MAGIC) or path.lower().endswith((".npy", ".npz")):
        array = _npy_array(item, content)
        # NumPy saves bfloat16 as two bytes of no type.
        own_type = "bfloat16" if array.dtype.name == "void16" else array.dtype.name
        if own_type not in ELEMENT_BYTES or element_type not in (None, own_type):
            wanted = element_type or "a type of numbers"
            raise item.error(f"{shortened(path)} holds {own_type}, not {wanted}. Convert it with astype")
        element_type, content = own_type, array.astype(array.dtype.newbyteorder("<"), copy=False).tobytes()
    if element_type is None:
        raise item.error(f"{shortened(path)} is no .npy file, so its array needs a type")
    if len(content) > MAX_DATA_BYTES:
        raise item.error(f"{shortened(path)} is over the limit of {MAX_DATA_BYTES >> 20} MiB")
    if len(content) % ELEMENT_BYTES[element_type]:
        raise item.error(f"{shortened(path)} has {len(content):,} bytes, which is no whole number of {element_type}")
    return ArrayFile(content, element_type)


def _npy_array(item: Item, content: bytes) -> "np.ndarray":
    import numpy as np

    shown = shortened(item.text())
    try:
        array: np.ndarray = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except (ValueError, MemoryError, OverflowError) as error:
        raise item.error(f"cannot read {shown} ({str(error)[:100]}). Write one array with numpy.save") from None
    if not array.flags.c_contiguous:
        raise item.error(f"{shown} is in Fortran order. Save ravel('C') or ravel('F') of it, as the kernel reads it")
    return array
