"""The files that a kernel's file names: its source, its headers and its arrays. Nothing here opens a path."""

import io
import posixpath
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from kernelfarm_kinds.tensile.document import utf8_text
from kernelfarm_kinds.tensile.item import Item, shortened
from kernelfarm_kinds.user_kernels.includes import ForcedInclude, HeaderTree, split_options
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
        self._bytes, self._count = len(self._text), 0
        try:
            self.options, include_folders = split_options(options, self._header_at)
        except ForcedInclude as error:
            raise item.error(f"the option {error}") from None
        self._root = posixpath.dirname(self.path)
        self._tree = HeaderTree(self._header_at, self._root, include_folders)
        self.not_found = self._tree.not_found

    def add_file(self, item: Item) -> None:
        path, content = fetched(self._companions, item, MAX_CONFIG_BYTES)
        self._tree.add(path, self._counted(path, source_text(path, content)))
        self._tree.folders.append(posixpath.dirname(path))

    def add_text(self, name: str, text: str) -> None:
        self._tree.add(posixpath.normpath(posixpath.join(self._root, name)), self._counted(name, text))

    def gathered(self) -> tuple[str, dict[str, str]]:
        """Returns the source, and the headers by the names under which it includes them."""
        return self._tree.followed(self.path, self._text), self._tree.headers()

    def _header_at(self, path: str) -> str | None:
        content = None if "\0" in path else self._companions(path, MAX_CONFIG_BYTES)
        return None if content is None else self._counted(path, source_text(path, content))

    def _counted(self, path: str, text: str) -> str:
        self._bytes, self._count = self._bytes + len(text), self._count + 1
        if self._bytes > MAX_CONFIG_BYTES or self._count > MAX_HEADERS:
            limits = f"{MAX_CONFIG_BYTES >> 20} MiB or {MAX_HEADERS:,} headers"
            raise self._item.error(f"with {shortened(path)}, the source is over the limit of {limits}")
        return text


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
