"""Reads a Tensile benchmark config."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple, Self

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.tensile.constant_strides import ConstantStride, read_constant_strides, with_constant_strides
from kernelfarm_kinds.tensile.document import read_document, repeated_keys
from kernelfarm_kinds.tensile.findings import Findings
from kernelfarm_kinds.tensile.forks import CUSTOM_KERNELS_REFUSAL, PARAMETER_SECTIONS, Forks, read_forks
from kernelfarm_kinds.tensile.item import Item
from kernelfarm_kinds.tensile.library_names import LibraryNames, read_library_names
from kernelfarm_kinds.tensile.limits import MAX_GROUPS
from kernelfarm_kinds.tensile.problem_types import PRODUCT_KEYS, read_problem_type, refuse_other_products
from kernelfarm_kinds.tensile.settings import Settings, read_settings
from kernelfarm_kinds.tensile.sizes import FINAL_SECTION, SIZES, SizeList, read_size_list, read_sizes
from kernelfarm_shared.errors import InputError, Mistake
from kernelfarm_shared.spaces import SizeKey

_PROBLEMS, _PROBLEM_TYPE = "BenchmarkProblems", "ProblemType"
_SECTIONS = ("GlobalParameters", _PROBLEMS, "LibraryLogic", "LibraryClient", "TestParameters")
_GROUP_SECTIONS = (*PARAMETER_SECTIONS, FINAL_SECTION, "CustomKernels")
# Tensile's alternate format has one problem type and one size group, at the top level.
_ALTERNATE_SECTIONS = (*_SECTIONS, _PROBLEM_TYPE, *PARAMETER_SECTIONS, FINAL_SECTION, SIZES)
_SHAPING_SECTIONS = ("GlobalParameters", _PROBLEMS, "LibraryClient", *PARAMETER_SECTIONS, FINAL_SECTION, SIZES)
_PROBLEM_FORM = "a list of problems, each itself a list: a problem type, then its size groups"


@dataclass(frozen=True)
class SizeGroup:
    line: int
    problem_type: ProblemType
    forks: Forks
    sizes: tuple[SizeKey, ...]
    # By --sizes. Its steps then use these too.
    sizes_replaced: bool = False
    constant_strides: tuple[ConstantStride, ...] = ()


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
    # Why no new job takes it: keys that are misspelt or misplaced, or that ask for another product.
    refusals: tuple[Mistake, ...] = ()

    def with_constant_strides(self) -> Self:
        """Gives each size the strides that its problem type fixes."""
        groups = (
            replace(each, sizes=with_constant_strides(each.problem_type, each.sizes, each.constant_strides))
            for each in self.groups
        )
        return replace(self, groups=tuple(groups))


class _ListedGroup(NamedTuple):
    item: Item
    sections: dict[str, Item]
    problem_type: ProblemType | None
    constant_strides: tuple[ConstantStride, ...]


def read_config(file: str, text: str) -> Config:
    """Reads a config, or raises one InputError with all the mistakes of the file."""
    config = read_stored_config(file, text)
    if config.refusals:
        raise InputError(*config.refusals)
    return config.with_constant_strides()


def read_stored_config(file: str, text: str) -> Config:
    """Reads the config of a job that exists. What a new job would be refused for is left in `refusals`."""
    root = read_document(file, text)
    if not root.is_mapping:
        raise root.error(_why_no_config(root))
    findings = Findings(file)
    for earlier, line in repeated_keys(root):
        findings.note(earlier, f"this {earlier.name} is ignored, as the key comes again on line {line}")
    is_alternate = _PROBLEM_TYPE in root.entries() and _PROBLEMS not in root.entries()
    known = _ALTERNATE_SECTIONS if is_alternate else _SECTIONS
    sections = findings.known_entries(root, known, "section", (*_SHAPING_SECTIONS, *PRODUCT_KEYS))
    settings = read_settings(sections.get("GlobalParameters"), findings)
    library_names = read_library_names(sections.get("LibraryLogic"), findings)
    groups: tuple[SizeGroup, ...] = ()
    with findings.attempt():
        if is_alternate and "Solutions" in root.entries():
            raise root.error("this is library logic in the mapping form of hipBLASLt's TensileLite, and no config")
        if is_alternate:
            groups = _read_groups([_alternate_group(sections, findings)], settings, findings)
        elif _PROBLEMS in sections:
            groups = _read_groups(_size_groups(sections[_PROBLEMS], findings), settings, findings)
        else:
            raise root.error(f"the config has no {_PROBLEMS} section. Add one, or check its spelling")
    findings.raise_mistakes()
    wants_client = "LibraryClient" in sections
    return Config(file, settings, groups, library_names, wants_client, findings.notes, findings.refusals)


def _why_no_config(root: Item) -> str:
    first = root.items()[:1] if root.is_list else []
    if any(each.is_mapping and each.entries().keys() & {"Exact", "Range"} for each in first):
        return f"this is the size list of Tensile's --alternate-format. Put it at the end of its config, under {SIZES}"
    return f"this is not a benchmark config, which is a mapping with a {_PROBLEMS} section"


def _read_groups(listed: Iterable[_ListedGroup], settings: Settings, findings: Findings) -> tuple[SizeGroup, ...]:
    read: list[tuple[Item, Forks, SizeList, tuple[ConstantStride, ...]]] = []
    for number, (item, sections, problem_type, strides) in enumerate(listed, 1):
        if number > MAX_GROUPS:
            raise item.error(f"the config is over the limit of {MAX_GROUPS:,} size groups. Split it")
        forks = Forks()
        with findings.attempt():
            forks = read_forks(item, sections, problem_type, findings)
        # How many numbers a size has depends on the problem type.
        if problem_type:
            with findings.attempt():
                if SIZES in sections:
                    sizes = read_size_list(sections[SIZES], problem_type, findings)
                else:
                    sizes = read_sizes(sections.get(FINAL_SECTION), problem_type, findings)
                read.append((item, forks, sizes, strides))
                # Each step that shares a list runs all of it again.
                lists = [step.sizes for step in forks.steps if step.sizes]
                findings.count_sizes(item, sum(each.count for before, each in pairwise(lists) if each is before))
    groups = []
    for item, forks, sizes, strides in read:
        distinct = tuple(sorted(sizes.distinct())) if settings.sort_sizes else sizes.distinct()
        groups.append(SizeGroup(item.line, sizes.problem_type, forks, distinct, constant_strides=strides))
        if settings.timed_data.c_equals_d:
            with findings.attempt():
                _require_c_like_d(item, groups[-1])
    return tuple(groups)


def _alternate_group(sections: dict[str, Item], findings: Findings) -> _ListedGroup:
    item = sections[_PROBLEM_TYPE]
    if SIZES in sections and FINAL_SECTION in sections:
        raise sections[SIZES].error(f"sizes stand both here and under {FINAL_SECTION}. Keep one of the two")
    if SIZES not in sections and FINAL_SECTION not in sections:
        findings.note(
            item,
            "this config is in Tensile's --alternate-format, whose sizes are in a second file. "
            f"Give --sizes, or add that file's lines under {SIZES}. Otherwise the default sizes are tuned",
        )
    return _ListedGroup(item, sections, *_problem(item, findings))


def _size_groups(section: Item, findings: Findings) -> Iterator[_ListedGroup]:
    problems = section.items(_PROBLEM_FORM)
    if not problems:
        raise section.must_be(_PROBLEM_FORM)
    for problem in problems:
        items = problem.items() if problem.is_list else []
        with findings.attempt():
            if not items:
                raise problem.must_be(_PROBLEM_FORM)
        problem_type, strides = _problem(items[0], findings) if items else (None, ())
        if len(items) == 1:
            yield _ListedGroup(problem, {}, problem_type, strides)
        for item in items[1:]:
            sections: dict[str, Item] = {}
            with findings.attempt():
                sections = _group_sections(item.called("a size group"), findings)
                if "CustomKernels" in sections and sections["CustomKernels"].value:
                    raise sections["CustomKernels"].error(CUSTOM_KERNELS_REFUSAL)
            yield _ListedGroup(item, sections, problem_type, strides)


def _problem(item: Item, findings: Findings) -> tuple[ProblemType | None, tuple[ConstantStride, ...]]:
    problem_type = None
    with findings.attempt():
        if problem_type := read_problem_type(item.called("a problem type"), findings):
            refuse_other_products(item, problem_type, findings)
            return problem_type, read_constant_strides(item, problem_type, findings)
    return problem_type, ()


def _group_sections(group: Item, findings: Findings) -> dict[str, Item]:
    # One of Tensile's own configs has a whole problem type in the place of a group, and runs it as an empty group.
    is_problem_type = {"OperationType", "DataType"} <= group.entries().keys()
    shaping = (*_SHAPING_SECTIONS, *(() if is_problem_type else PRODUCT_KEYS))
    return findings.known_entries(group, _GROUP_SECTIONS, "size group key", shaping)


def _require_c_like_d(item: Item, group: SizeGroup) -> None:
    for key in group.sizes:
        if len(key) > 4 and (size := Size.of(group.problem_type, key)).c != size.d:
            raise item.error(
                f"with CEqualD, C and D share a buffer, but size {list(key)} lays them out differently. "
                "Give them the same leading dimension and strides"
            )
