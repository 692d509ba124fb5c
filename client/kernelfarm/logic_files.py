"""Writes logic files that a command has read and changed, with the kernels of ours that they need."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from kernelfarm.export_folder import Written, write_export
from kernelfarm_kinds.library_files import kernel_files
from kernelfarm_kinds.tensile.claims import architecture_of, truthful_name
from kernelfarm_kinds.tensile.logic import rewritten
from kernelfarm_kinds.tensile.logic_reader import Logic
from kernelfarm_shared.phrases import counted
from kernelfarm_shared.spaces import Export


def write_logic(files: Sequence[Logic], sources: Sequence[Logic], given: Sequence[Path], out: Path) -> Written:
    """Writes files under their bases' names. `sources` are all that were read, from the paths that were `given`.

    A base that lies in `out` is replaced. So is one further down, if `out` is itself one of the given folders.
    """
    root = out.resolve()
    is_given = root in [path.resolve() for path in given]
    by_name: dict[Path, Logic] = {}
    others = []
    for file in files:
        path = Path(file.file).parent.resolve() / Path(file.file).name
        is_inside = path.parent == root or (is_given and root in path.parents)
        if is_inside and path.relative_to(root) not in by_name:
            by_name[path.relative_to(root)] = file
        else:
            others.append(file)
    in_place = [out / name for name in by_name]
    for file in others:
        # A name that is taken goes into a folder, as Tensile reads names.
        if (name := Path(truthful_name(file))) in by_name:
            name = f"{re.sub(r'[^A-Za-z0-9-]', '_', architecture_of(file))[:60]}-{len(by_name)}" / name
        by_name[name] = file

    contents: dict[str, bytes] = {}
    lacking = set()
    one_of_each_folder = {Path(each.file).parent: each.file for each in sources}.values()
    for name, file in by_name.items():
        found = {
            key: path for each in one_of_each_folder for key, path in kernel_files(replace(file, file=each)).items()
        }
        contents[name.as_posix()] = rewritten(file)
        contents |= {(name.parent / key).as_posix(): path.read_bytes() for key, path in found.items()}
        lacking |= {each.ours.source for each in file.solutions if each.ours} - found.keys()
    note = f"the folder 'kernels' lacks {counted(len(lacking), 'source')}, so Library cannot load the result"
    return write_export(Export(contents, [note] if lacking else []), out, in_place)
