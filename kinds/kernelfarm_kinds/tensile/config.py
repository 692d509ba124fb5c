"""Reads a Tensile benchmark config."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.tensile.document import read_document, repeated_keys
from kernelfarm_kinds.tensile.findings import Findings
from kernelfarm_kinds.tensile.forks import CUSTOM_KERNELS_REFUSAL, PARAMETER_SECTIONS, Forks, read_forks
from kernelfarm_kinds.tensile.item import Item
from kernelfarm_kinds.tensile.library_names import LibraryNames, read_library_names
from kernelfarm_kinds.tensile.limits import MAX_GROUPS
from kernelfarm_kinds.tensile.problem_types import read_problem_type
from kernelfarm_kinds.tensile.settings import Settings, read_settings
from kernelfarm_kinds.tensile.sizes import FINAL_SECTION, SizeList, read_sizes
from kernelfarm_shared.spaces import SizeKey

_SECTIONS = ("GlobalParameters", "BenchmarkProblems", "LibraryLogic", "LibraryClient", "TestParameters")
_GROUP_SECTIONS = (*PARAMETER_SECTIONS, FINAL_SECTION, "CustomKernels")
_PROBLEM_FORM = "a list of problems, each itself a list: a problem type, then its size groups"


@dataclass(frozen=True)
class SizeGroup:
    line: int
    problem_type: ProblemType
    forks: Forks
    sizes: tuple[SizeKey, ...]
    # By --sizes. Its steps then use these too.
    sizes_replaced: bool = False


@dataclass(frozen=True)
class Config:
    file: str
    settings: Settings
    groups: tuple[SizeGroup, ...]
    library_names: LibraryNames
    # It has a LibraryClient key, even an empty one.
    wants_client: bool
    # Those that hold on every architecture.
    notes: tuple[str, ...]


def read_config(file: str, text: str) -> Config:
    """Reads a config, or raises one InputError with all the mistakes of the file."""
    root = read_document(file, text)
    if not root.is_mapping:
        raise root.error("this is not a benchmark config, which is a mapping with a BenchmarkProblems section")
    findings = Findings(file)
    for earlier, line in repeated_keys(root):
        findings.note(earlier, f"this {earlier.name} is ignored, as the key comes again on line {line}")
    sections = findings.known_entries(root, _SECTIONS, "section")
    settings = read_settings(sections.get("GlobalParameters"), findings)
    library_names = read_library_names(sections.get("LibraryLogic"), findings)
    groups: tuple[SizeGroup, ...] = ()
    with findings.attempt():
        if "BenchmarkProblems" not in sections:
            raise root.error("the config has no BenchmarkProblems section. Add one, or check its spelling")
        groups = _read_groups(sections["BenchmarkProblems"], settings, findings)
    findings.raise_mistakes()
    return Config(file, settings, groups, library_names, "LibraryClient" in sections, findings.notes)


def _read_groups(section: Item, settings: Settings, findings: Findings) -> tuple[SizeGroup, ...]:
    read: list[tuple[Item, Forks, SizeList]] = []
    for number, (item, sections, problem_type) in enumerate(_size_groups(section, findings), 1):
        if number > MAX_GROUPS:
            raise item.error(f"the config is over the limit of {MAX_GROUPS:,} size groups. Split it")
        forks = Forks()
        with findings.attempt():
            forks = read_forks(item, sections, problem_type, findings)
        # How many numbers a size has depends on the problem type.
        if problem_type:
            with findings.attempt():
                sizes = read_sizes(sections.get(FINAL_SECTION), problem_type, findings)
                read.append((item, forks, sizes))
                # Each step that shares a list runs all of it again.
                lists = [step.sizes for step in forks.steps if step.sizes]
                findings.count_sizes(item, sum(each.count for before, each in pairwise(lists) if each is before))
    groups = []
    for item, forks, sizes in read:
        distinct = tuple(sorted(sizes.distinct())) if settings.sort_sizes else sizes.distinct()
        groups.append(SizeGroup(item.line, sizes.problem_type, forks, distinct))
        if settings.timed_data.c_equals_d:
            with findings.attempt():
                _require_c_like_d(item, groups[-1])
    return tuple(groups)


def _size_groups(section: Item, findings: Findings) -> Iterator[tuple[Item, dict[str, Item], ProblemType | None]]:
    problems = section.items(_PROBLEM_FORM)
    if not problems:
        raise section.must_be(_PROBLEM_FORM)
    for problem in problems:
        items = problem.items() if problem.is_list else []
        problem_type = None
        with findings.attempt():
            if not items:
                raise problem.must_be(_PROBLEM_FORM)
            problem_type = read_problem_type(items[0].called("a problem type"), findings)
        if len(items) == 1:
            yield problem, {}, problem_type
        for item in items[1:]:
            sections: dict[str, Item] = {}
            with findings.attempt():
                sections = findings.known_entries(item.called("a size group"), _GROUP_SECTIONS, "size group key")
                if "CustomKernels" in sections and sections["CustomKernels"].value:
                    raise sections["CustomKernels"].error(CUSTOM_KERNELS_REFUSAL)
            yield item, sections, problem_type


def _require_c_like_d(item: Item, group: SizeGroup) -> None:
    for key in group.sizes:
        if len(key) > 4 and (size := Size.of(group.problem_type, key)).c != size.d:
            raise item.error(
                f"with CEqualD, C and D share a buffer, but size {list(key)} lays them out differently. "
                "Give them the same leading dimension and strides"
            )
