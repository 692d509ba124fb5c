"""The C export of jobs. It holds its tables as JSON too, so that a later export into its folder can keep their rows."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from pydantic import TypeAdapter

from kernelfarm_kinds.c_export import export_c
from kernelfarm_kinds.releases.tables import Table, with_general_kernels
from kernelfarm_shared.distrust import Distrust
from kernelfarm_shared.spaces import Export

TABLES_FILE = "tables.json"

_TABLES = TypeAdapter(list[Table])


def c_projects(tables: Sequence[Table]) -> Export:
    export = export_c(tables)
    by_folder: defaultdict[str, list[Table]] = defaultdict(list)
    for table in tables:
        by_folder[f"{table.environment.name}/c"].append(table)
    folders = {name.rpartition("/")[0] for name in export.files}
    stored = {f"{folder}/{TABLES_FILE}": _TABLES.dump_json(by_folder[folder]) for folder in sorted(folders)}
    return Export({**export.files, **stored}, export.notes)


def with_earlier_tables(new: bytes, earlier: bytes, distrust: Distrust) -> tuple[Export, int]:
    """Returns the project of one environment, with the earlier one's trusted rows for the sizes that it lacks.

    Also returns the count of earlier rows that are not trusted.
    """
    tables = {table.problem.name: table for table in _TABLES.validate_json(new)}
    environment = next(iter(tables.values())).environment
    dropped = 0
    for old in _TABLES.validate_json(earlier):
        if old.environment == environment:
            trusted = _trusted(old, distrust)
            dropped += len(old.rows) - len(trusted.rows)
            tables[old.problem.name] = _joined(tables.get(old.problem.name, trusted), trusted)
    return Export(c_projects(with_general_kernels(tables.values(), distrust.revoked)).files, ()), dropped


def trusted_project(earlier: bytes, distrust: Distrust) -> tuple[Mapping[str, bytes], int]:
    """Returns a project without what is no longer trusted, and the count of such rows. If all is trusted, no files."""
    tables = _TABLES.validate_json(earlier)
    trusted = [_trusted(each, distrust) for each in tables]
    if trusted == tables:
        return {}, 0
    dropped = sum(len(each.rows) for each in tables) - sum(len(each.rows) for each in trusted)
    return c_projects(with_general_kernels((_joined(each, each) for each in trusted), distrust.revoked)).files, dropped


def _trusted(table: Table, distrust: Distrust) -> Table:
    pairs = distrust.pairs(table.environment, table.problem.name)
    rows = []
    for row in table.rows:
        times = {k: ns for k, ns in row.times_ns.items() if k not in distrust.revoked and (k, row.size) not in pairs}
        if times.pop(row.kernel, None):
            rows.append(row.model_copy(update={"others_ns": times}))
    general = None if table.general in distrust.revoked else table.general
    return table.model_copy(update={"rows": tuple(rows), "general": general})


def _joined(new: Table, earlier: Table) -> Table:
    by_size = {row.size: row for row in (*earlier.rows, *new.rows)}
    used = {new.general, *(row.kernel for row in by_size.values())}
    kernels = {key: each for key, each in (new.kernels | earlier.kernels).items() if key in used}
    rows = (
        row.model_copy(update={"others_ns": {key: time for key, time in row.others_ns.items() if key in used}})
        for _, row in sorted(by_size.items())
    )
    return new.model_copy(update={"rows": tuple(rows), "kernels": kernels})
