"""Joins an export with the files that earlier ones left in its folder.

No times are compared. The new export's rows all go in, and the earlier ones stay where it has none, if their
kernels are still trusted.
"""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from pathlib import PurePosixPath

from pydantic import ValidationError

from kernelfarm_kinds.clblast.database import with_earlier_devices
from kernelfarm_kinds.clblast.header_writing import OUR_MARK, in_layout
from kernelfarm_kinds.clblast.headers import ENTRY_FILE, read_entry
from kernelfarm_kinds.clblast.override_header import OVERRIDE_FILE, with_earlier_overrides
from kernelfarm_kinds.clblast.subject import KIND as CLBLAST
from kernelfarm_kinds.clblast.untrusted_rows import trusted_entry, trusted_overrides
from kernelfarm_kinds.gemm.problem_type import KIND as GEMM
from kernelfarm_kinds.tensile.logic import rewritten
from kernelfarm_kinds.tensile.logic_reader import read_logic
from kernelfarm_kinds.tensile.merging import with_earlier_sizes
from kernelfarm_kinds.tensile.our_logic import trusted_logic
from kernelfarm_kinds.user_kernels.header import HEADER_SUFFIX, trusted_header
from kernelfarm_kinds.user_kernels.joining import trust_test
from kernelfarm_kinds.user_kernels.recordings import CACHE_SUFFIX, T4_SUFFIX
from kernelfarm_shared.distrust import Distrust, FindDistrust
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.phrases import counted
from kernelfarm_shared.spaces import Export

# The files by which a folder is known to hold an export in a format.
_MARKS = {
    "logic": "*/*.yaml",
    "c": "*/c/tables.json",
    "clblast": "*/*.hpp",
    "clblast-override": f"*/{OVERRIDE_FILE}",
    "clblast-json": "*/tuner-json/*.json",
    "header": f"*{HEADER_SUFFIX}",
    "t4": f"*{T4_SUFFIX}",
    "kernel-tuner": f"*{CACHE_SUFFIX}",
}
_KEPT_TRUSTED = {"logic", "c", "clblast", "clblast-override", "header"}


def formats_of(files: Collection[str]) -> set[str]:
    """Returns the formats of the exports that these files of a folder belong to."""
    return {name for name, mark in _MARKS.items() if any(fnmatchcase(each, mark) for each in files)}


def with_earlier_rows(
    export: Export, written: Iterable[str], read: Callable[[str], bytes | None], distrust: FindDistrust
) -> Export:
    """Joins the export with a folder, in which kernelfarm has `written` some files before.

    `read` gives the content of a file in the folder, or None. A file that cannot be understood gives no rows.
    """
    files, notes = dict(export.files), list(export.notes)
    distrust = cache(distrust)
    for name, content in export.files.items():
        if (earlier := read(name)) and earlier != content:
            with suppress(InputError, ValidationError):
                joined, dropped = _joined(name, content, earlier, distrust)
                files |= joined.files
                notes += joined.notes
                if dropped:
                    notes.append(_note_on_dropped(name, dropped))
    for name in written:
        if name not in files and formats_of([name]) & _KEPT_TRUSTED and (earlier := read(name)):
            with suppress(InputError, ValidationError):
                changed, dropped = _trusted(name, earlier, distrust)
                files |= changed
                if dropped:
                    notes.append(_note_on_dropped(name, dropped))
    return Export(files, notes)


def _trusted(name: str, earlier: bytes, distrust: FindDistrust) -> tuple[Mapping[str, bytes], int]:
    """Returns what changes in a file that the export has nothing for, and the count of its untrusted rows."""
    environment = name.partition("/")[0]
    if name.endswith(".yaml"):
        logic, dropped = trusted_logic(read_logic(name, earlier), distrust(GEMM, None))
        return {} if logic.is_as_read else {name: rewritten(logic)}, dropped
    if name.endswith(".json"):
        # It brings in NumPy and SciPy.
        from kernelfarm_kinds.gemm_kind.c_projects import trusted_project

        return trusted_project(earlier, distrust(GEMM, environment))
    if name.endswith(OVERRIDE_FILE):
        content, dropped = trusted_overrides(earlier, distrust(CLBLAST, environment))
    elif name.endswith(HEADER_SUFFIX):
        content, dropped = trusted_header(earlier, trust_test(distrust))
    # A merged header with another's banner is their database, which only a merge changes.
    elif ENTRY_FILE.fullmatch(PurePosixPath(name).name) and OUR_MARK.encode() in earlier:
        entry, dropped = trusted_entry(read_entry(name, earlier), distrust(CLBLAST, None))
        content = entry.content
    else:
        return {}, 0
    return {name: content} if dropped else {}, dropped


def _note_on_dropped(name: str, count: int) -> str:
    return f"{name} drops {counted(count, 'row')} of an earlier export, as no longer trusted"


def _joined(name: str, new: bytes, earlier: bytes, distrust: FindDistrust) -> tuple[Export, int]:
    """Returns the files that result, and the count of earlier rows that are not trusted."""
    path = PurePosixPath(name)
    environment = path.parts[0]
    if path.suffix == ".yaml":
        logic, dropped = trusted_logic(read_logic(name, earlier), distrust(GEMM, environment))
        return with_earlier_sizes(read_logic(name, new), logic), dropped
    if path.name == OVERRIDE_FILE:
        header, dropped = trusted_overrides(earlier, distrust(CLBLAST, environment))
        return Export({name: with_earlier_overrides(new, header)}, ()), dropped
    if ENTRY_FILE.fullmatch(path.name):
        return _joined_header(name, new, earlier, distrust(CLBLAST, None))
    if path.parent.name == "c":
        # It brings in NumPy and SciPy.
        from kernelfarm_kinds.gemm_kind.c_projects import TABLES_FILE, with_earlier_tables

        if path.name == TABLES_FILE:
            return with_earlier_tables(new, earlier, distrust(GEMM, environment))
    return Export({}, ()), 0


def _joined_header(name: str, new: bytes, earlier: bytes, distrust: Distrust) -> tuple[Export, int]:
    own, held = read_entry(name, new), read_entry(name, earlier)
    if (own.camel, own.bits, own.names) != (held.camel, held.bits, held.names):
        return Export({}, ()), 0
    trusted, dropped = trusted_entry(in_layout(name.partition("/")[0], held, own.layout), distrust)
    return Export({name: with_earlier_devices(own, trusted).content}, ()), dropped
