"""Reads a library from the disk: a release, packed or not, or logic files that kernelfarm exported."""

import json
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from kernelfarm_kinds.releases.archive import MANIFEST, read_release, unpack
from kernelfarm_kinds.releases.general import relatives
from kernelfarm_kinds.releases.tables import Row, StoredKernel, Table, general_path
from kernelfarm_kinds.tensile.logic_reader import Logic, Provenance, read_logic
from kernelfarm_kinds.tensile.our_logic import own_times
from kernelfarm_shared.errors import InputError, Mistake
from kernelfarm_shared.kernel import Kernel, unknown_feature_in

MAX_FILE_BYTES = 256 << 20
_LOGIC_SUFFIXES = ".yaml", ".yml"


def load_tables(path: Path) -> list[Table]:
    """The tables may be of several environments."""
    if (path / MANIFEST).is_file():
        return list(read_release(str(path), lambda name: (path / name).read_bytes()).tables)
    if not path.is_dir() and path.suffix.lower() not in _LOGIC_SUFFIXES:
        return list(unpack(str(path), limited_bytes(path)).tables)
    tables: dict[tuple[str, str], Table] = {}
    for table in (table for logic in load_logic(path) for table in _tables(logic)):
        earlier = tables.setdefault(place := (table.environment.id, table.problem.name), table)
        if earlier is not table:
            # Of two files' rows for one size, Library takes the first. That is the later job's, whatever its time.
            rows = tuple(sorted(earlier.rows + table.rows, key=lambda row: -row.job))
            parts = {"rows": rows, "kernels": earlier.kernels | table.kernels}
            tables[place] = earlier.model_copy(update=parts | {"general": earlier.general or table.general})
    if not tables:
        raise InputError(Mistake("it holds no kernel of kernelfarm's, and Tensile's own cannot run here", str(path)))
    return list(tables.values())


def load_logic(path: Path) -> list[Logic]:
    """One file, or all below a folder."""
    paths = (
        sorted(each for each in path.rglob("*") if each.suffix.lower() in _LOGIC_SUFFIXES) if path.is_dir() else [path]
    )
    if not paths:
        raise InputError(Mistake("this folder holds no logic file and no release", str(path)))
    return [read_logic(str(each), limited_bytes(each)) for each in paths]


def kernel_files(logic: Logic) -> dict[str, Path]:
    """Those that its solutions need and that lie beside it, by their paths from its folder."""
    names = set()
    for ours in (each.ours for each in logic.solutions if each.ours):
        names |= {ours.source, ours.source.removesuffix(".cl") + ".json"}
        names |= {general_path(each.name, ours.environment) for each in relatives(logic.problem_type)}
    return {name: path for name in sorted(names) if (path := Path(logic.file).parent / name).is_file()}


def limited_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as stream:
            content = b"" if (too_large := path.stat().st_size > MAX_FILE_BYTES) else stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(Mistake(f"cannot read it ({error.strerror}). Check the path", str(path))) from None
    if too_large or len(content) > MAX_FILE_BYTES:
        raise InputError(Mistake(f"it is over the limit of {MAX_FILE_BYTES >> 20} MiB", str(path)))
    return content


def _tables(logic: Logic) -> Iterator[Table]:
    folder = Path(logic.file).parent
    rows: defaultdict[str, list[Row]] = defaultdict(list)
    for at, times in own_times(logic).items():
        row = logic.rows[at]
        assert row.solution.ours
        ours, time_ns = row.solution.ours, times.pop(row.solution)
        others = {each.ours.kernel_hash: time for each, time in times.items() if each.ours}
        rows[ours.environment.id].append(
            Row(
                size=row.size,
                cold=row.cold,
                conditions=row.conditions,
                kernel=ours.kernel_hash,
                job=ours.job,
                time_ns=time_ns,
                high_ns=time_ns,
                others_ns=others,
            )
        )
    own = [each.ours for each in logic.solutions if each.ours]
    for key, environment in {each.environment.id: each.environment for each in own}.items():
        kernels = {each.kernel_hash: _stored(folder, each) for each in own if each.environment == environment}
        fastest_first = tuple(sorted(rows[key], key=lambda row: row.time_ns))
        try:
            yield Table(
                problem=logic.problem_type.to_problem(), environment=environment, rows=fastest_first, kernels=kernels
            )
        except ValueError as error:
            raise _unusable(Path(logic.file), error) from None
        for relative in relatives(logic.problem_type):
            path = folder / general_path(relative.name, environment)
            try:
                yield Table.model_validate_json(limited_bytes(path))
            except ValueError as error:
                raise _unusable(path, error) from None


def _stored(folder: Path, ours: Provenance) -> StoredKernel:
    path = folder / ours.source
    try:
        kernel = Kernel(source=path.read_text(encoding="utf-8"), **json.loads(path.with_suffix(".json").read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise _unusable(path, error) from None
    if kernel.hash != ours.kernel_hash:
        raise InputError(Mistake("this is not the kernel that was timed. Export it again", str(path)))
    return StoredKernel(solution=ours.parameters, kernel=kernel)


def _unusable(path: Path, error: Exception) -> InputError:
    if unknown := unknown_feature_in(error):
        return InputError(Mistake(str(unknown), str(path)))
    return InputError(Mistake("it is missing or damaged. Keep the folder 'kernels' beside its logic files", str(path)))
