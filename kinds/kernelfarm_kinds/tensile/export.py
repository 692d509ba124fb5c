"""The `logic` export: a folder for each environment, with its logic files and the kernels that were timed."""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.releases.tables import Table, general_path, with_general_kernels
from kernelfarm_kinds.tensile.item import shortened
from kernelfarm_kinds.tensile.library_names import LibraryNames
from kernelfarm_kinds.tensile.logic import (
    architecture_name,
    kernel_stem,
    logic_architecture,
    logic_file,
    names_another_architecture,
    size_in_row,
)
from kernelfarm_kinds.tensile.problem_types import FLOAT8_TYPES
from kernelfarm_kinds.tensile.schedules import truthful_schedule
from kernelfarm_shared.phrases import counted
from kernelfarm_shared.spaces import Export, SizeKey, Submission, Winner


def export_logic(
    winners: Sequence[Winner],
    names_of: Callable[[Submission], LibraryNames],
    revoked: Collection[str],
    *,
    for_tensile: bool,
    type_text: Callable[[str], str],
) -> Export:
    """Writes winners, which may come from several jobs, as library logic with their kernels.

    The notes warn of what Tensile would make of the files only if they are `for_tensile`. Their headers always do.
    """
    files: dict[str, bytes] = {}
    notes: list[str] = []
    solutions = stand_ins = rows = 0
    left_out = Counter(type_text(each.name) for each in map(_type_of, winners) if not each.is_known_to_tensile)
    winners = [each for each in winners if _type_of(each).is_known_to_tensile]
    for rivals in _by_logic_file(winners):
        kept, names, environment = _one_for_each_row(rivals), _newest_names(rivals, names_of), rivals[0].environment
        folder = environment.name
        logic = logic_file(kept, names)
        files[f"{folder}/{logic.name}"] = logic.text.encode()
        for winner in kept:
            stem = f"{folder}/{kernel_stem(winner)}"
            launch = winner.kernel.model_dump(mode="json", include={"plan", "retarget"})
            files[f"{stem}.cl"] = winner.kernel.source.encode()
            files[f"{stem}.json"] = f"{json.dumps(launch, indent=2)}\n".encode()
        for general in with_general_kernels(
            [Table(problem=kept[0].problem, environment=environment, kernels={})], revoked
        ):
            if general.general:
                files[f"{folder}/{general_path(general.problem.name, environment)}"] = (
                    general.model_dump_json().encode()
                )
        notes += _notes(kept[0], names)
        solutions, stand_ins, rows = solutions + logic.solutions, stand_ins + logic.stand_ins, rows + len(kept)
    if rows < len(winners):
        notes.append(f"Left out, because another winner has the same row: {len(winners) - rows} of {len(winners)}")
    summary = ["If you give the .yaml file to Tensile: its times are of kernelfarm's kernels, not of Tensile's code"]
    if stand_ins:
        summary.append(
            f"Tensile cannot express {stand_ins} of {counted(solutions, 'kernel')}, and would read stand-ins with a "
            "similar tile. kernelfarm always runs the kernel that was timed"
        )
    for name, count in left_out.items():
        sizes = f"{counted(count, 'size')} of {name}"
        notes.append(f"Library logic (the .yaml files) leaves out {sizes}, as it lacks that type. A release holds all")
    return Export(files, [*(summary if winners and for_tensile else ()), *dict.fromkeys(notes)])


def _type_of(winner: Winner) -> ProblemType:
    return ProblemType.from_problem(winner.problem)


def _by_logic_file(winners: Sequence[Winner]) -> list[list[Winner]]:
    grouped: defaultdict[tuple[str, str], list[Winner]] = defaultdict(list)
    for winner in winners:
        grouped[winner.environment.id, winner.problem.name].append(winner)
    return [grouped[key] for key in sorted(grouped)]


def _one_for_each_row(winners: Sequence[Winner]) -> list[Winner]:
    """Chooses among the winners that would share a row, which cannot state batch strides.

    Times of different strides do not compare, so the default strides go first. Of equal sizes, the fastest stays.
    """
    chosen: dict[SizeKey, Winner] = {}
    for winner in sorted(winners, key=lambda each: (each.size[8:], each.time_ns, -each.job)):
        chosen.setdefault(size_in_row(_type_of(winner), winner.size), winner)
    return [chosen[size] for size in sorted(chosen)]


def _newest_names(winners: Sequence[Winner], names_of: Callable[[Submission], LibraryNames]) -> LibraryNames:
    """Returns the LibraryLogic names of the newest job that gives any."""
    submissions = {winner.job: winner.submission for winner in winners}
    given = (names_of(submissions[job]) for job in sorted(submissions, reverse=True))
    return next((names for names in given if names != LibraryNames()), LibraryNames())


def _notes(winner: Winner, names: LibraryNames) -> Iterator[str]:
    environment = winner.environment
    written = logic_architecture(names, environment)
    if names_another_architecture(names, environment):
        asked = shortened(names.architecture)
        yield f"{environment.name}: files say {written}, as they were not timed on the config's '{asked}'"
    elif names.architecture and names.architecture.lower() != written:
        yield f"Tensile cannot load the ArchitectureName '{shortened(names.architecture)}', so files say {written}"
    schedule = truthful_schedule(names.schedule, architecture_name(environment))
    if names.schedule not in ("", schedule):
        asked = shortened(names.schedule)
        yield f"{environment.name}: files are named {schedule}_..., as the ScheduleName '{asked}' means another card"
    if _type_of(winner).data_type in FLOAT8_TYPES:
        encoding = environment.architecture.float8_encoding.upper()
        yield f"{environment.name}: F8 and B8 were timed in the {encoding} encoding. Tensile's own are FNUZ"
