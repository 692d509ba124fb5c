"""Joins an export with the files that earlier ones left in its folder.

No times are compared. The new export's rows all go in, and the earlier ones stay where it has none.
"""

from collections.abc import Callable
from contextlib import suppress
from pathlib import PurePosixPath

from pydantic import ValidationError

from kernelfarm_kinds.clblast.database import with_earlier_devices
from kernelfarm_kinds.clblast.header_writing import in_layout
from kernelfarm_kinds.clblast.headers import ENTRY_FILE, read_entry
from kernelfarm_kinds.clblast.override_header import OVERRIDE_FILE, with_earlier_overrides
from kernelfarm_kinds.tensile.logic_reader import read_logic
from kernelfarm_kinds.tensile.merging import with_earlier_sizes
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.spaces import Export


def with_earlier_rows(export: Export, read: Callable[[str], bytes | None]) -> Export:
    """`read` gives the content of a file in the folder, or None. A file that cannot be understood gives no rows."""
    files, notes = dict(export.files), list(export.notes)
    for name, content in export.files.items():
        if (earlier := read(name)) and earlier != content:
            with suppress(InputError, ValidationError):
                joined = _joined(name, content, earlier)
                files |= joined.files
                notes += joined.notes
    return Export(files, notes)


def _joined(name: str, new: bytes, earlier: bytes) -> Export:
    path = PurePosixPath(name)
    if path.suffix == ".yaml":
        return with_earlier_sizes(read_logic(name, new), read_logic(name, earlier))
    if path.name == OVERRIDE_FILE:
        return Export({name: with_earlier_overrides(new, earlier)}, ())
    if ENTRY_FILE.fullmatch(path.name):
        return _joined_header(name, new, earlier)
    if path.parent.name == "c":
        # It brings in NumPy and SciPy.
        from kernelfarm_kinds.gemm_kind.c_projects import TABLES_FILE, with_earlier_tables

        if path.name == TABLES_FILE:
            return with_earlier_tables(new, earlier)
    return Export({}, ())


def _joined_header(name: str, new: bytes, earlier: bytes) -> Export:
    own, held = read_entry(name, new), read_entry(name, earlier)
    if (own.camel, own.bits, own.names) != (held.camel, held.bits, held.names):
        return Export({}, ())
    return Export({name: with_earlier_devices(own, in_layout(name.partition("/")[0], held, own.layout)).content}, ())
