"""Joins an export with the files that earlier ones left in its folder.

No times are compared. The new export's rows all go in, and the earlier ones stay where it has none, if their
kernels are still trusted.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from pathlib import PurePosixPath

from pydantic import ValidationError

from kernelfarm_kinds.clblast.database import with_earlier_devices
from kernelfarm_kinds.clblast.header_writing import in_layout
from kernelfarm_kinds.clblast.headers import ENTRY_FILE, read_entry
from kernelfarm_kinds.clblast.override_header import OVERRIDE_FILE, with_earlier_overrides
from kernelfarm_kinds.clblast.subject import KIND as CLBLAST
from kernelfarm_kinds.clblast.untrusted_rows import trusted_entry, trusted_overrides
from kernelfarm_kinds.gemm.problem_type import KIND as GEMM
from kernelfarm_kinds.tensile.logic import rewritten
from kernelfarm_kinds.tensile.logic_reader import read_logic
from kernelfarm_kinds.tensile.merging import with_earlier_sizes
from kernelfarm_kinds.tensile.our_logic import trusted_logic
from kernelfarm_shared.distrust import Distrust, FindDistrust
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.phrases import counted
from kernelfarm_shared.spaces import Export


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
        if name not in files and name.endswith(".yaml") and (earlier := read(name)):
            with suppress(InputError, ValidationError):
                logic, dropped = trusted_logic(read_logic(name, earlier), distrust(GEMM, None))
                if not logic.is_as_read:
                    files[name] = rewritten(logic)
                if dropped:
                    notes.append(_note_on_dropped(name, dropped))
    return Export(files, notes)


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
