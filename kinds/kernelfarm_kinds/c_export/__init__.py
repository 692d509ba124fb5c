"""The `c` export: for each environment, its kernels and their selection as source that links only OpenCL."""

from collections import defaultdict
from collections.abc import Sequence
from importlib.resources import files

from kernelfarm_kinds.c_export.tables import example_header, tables_source
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.releases.tables import Table
from kernelfarm_shared.spaces import Export


def export_c(tables: Sequence[Table]) -> Export:
    """Writes a C project for each environment. The tables must have their general kernels."""
    by_environment: defaultdict[str, list[Table]] = defaultdict(list)
    notes = []
    for table in tables:
        each = table.problem_type
        if (lacking := _lacking(each)) is None:
            by_environment[table.environment.name].append(table)
        elif table.rows:
            notes.append(f"Left out of the C export, which has no {lacking}: {each.name}")
    runtime = {path.name: path.read_bytes() for path in files(__name__).joinpath("runtime").iterdir()}
    written: dict[str, bytes] = {}
    for folder, own in by_environment.items():
        generated = {"tables.c": tables_source(own).encode(), "example.h": example_header(own).encode()}
        written |= {f"{folder}/c/{name}": content for name, content in (runtime | generated).items()}
    return Export(written, notes)


def _lacking(each: ProblemType) -> str | None:
    if not each.strided_batched or each.conjugate_a > each.transpose_a or each.conjugate_b > each.transpose_b:
        return "arrays of pointers or bare conjugates"
    if each.grouped:
        return "grouped products"
    return "integer weights, row scales or block scales" if each.is_quantised or each.row_scales else None
