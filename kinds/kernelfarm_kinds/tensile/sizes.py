"""Reads the sizes of a size group."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.size import Layout, Size
from kernelfarm_kinds.tensile.findings import Findings, suggestion
from kernelfarm_kinds.tensile.item import Item
from kernelfarm_kinds.tensile.limits import MAX_BATCH_STRIDE, MAX_DIMENSION, MAX_SIZES_IN_GROUP
from kernelfarm_kinds.tensile.ranges import Range, read_range
from kernelfarm_kinds.tensile.tensilelite import LITE_KEYS
from kernelfarm_shared.spaces import SizeKey

FINAL_SECTION = "BenchmarkFinalParameters"
SIZES = "ProblemSizes"

_DEFAULT_SIZES = tuple((side, side, 1, side) for side in (64, 128, 256, 448))
_STRIDE_KEYS = ("stridesD", "stridesC", "stridesA", "stridesB")
_IGNORED_KEYS = ("count", *(f"pad{end}{matrix}" for end in ("Start", "End") for matrix in "ABCD"))
_SIZE_FORM = "a list of lines such as '- Exact: [64, 64, 1, 64]'"


@dataclass
class SizeList:
    """A group's sizes, which can be counted before their ranges are spelt out."""

    problem_type: ProblemType
    ranges: list[Range] = field(default_factory=list)
    exact: list[SizeKey] = field(default_factory=list)
    count: int = 0

    def distinct(self) -> tuple[SizeKey, ...]:
        """Returns each size once, in Tensile's order: ranges first."""
        ranged = (_size_key(self.problem_type, numbers) for each in self.ranges for numbers in each)
        return tuple(dict.fromkeys(itertools.chain(ranged, self.exact)))


def read_sizes(section: Item | None, problem_type: ProblemType, findings: Findings) -> SizeList:
    steps = section.items("a list that starts with '- ProblemSizes:'") if section else []
    if not steps:
        return SizeList(problem_type, exact=list(_DEFAULT_SIZES), count=len(_DEFAULT_SIZES))
    for step in steps[1:]:
        for key, entry in step.entries().items() if step.is_mapping else ():
            if key in LITE_KEYS:
                findings.refuse_as_lite(entry, key)
        findings.note(step, f"only the first item of {FINAL_SECTION} is read. Indent sizes under its ProblemSizes")
    listed = findings.known_entries(steps[0], [SIZES], f"{FINAL_SECTION} key", [SIZES]).get(SIZES)
    if listed is None:
        raise steps[0].must_be("a list that starts with '- ProblemSizes:'")
    sizes = read_size_list(listed, problem_type, findings)
    if not listed.items():
        findings.note(listed, "ProblemSizes is empty, so this size group tunes nothing")
    return sizes


def read_size_list(listed: Item, problem_type: ProblemType, findings: Findings) -> SizeList:
    sizes = SizeList(problem_type)
    for line in listed.items(_SIZE_FORM):
        before = sizes.count
        with findings.attempt():
            for entry in line.entries(_SIZE_FORM).values():
                _add(sizes, entry, findings)
        findings.count_sizes(line, sizes.count - before)
        if sizes.count > MAX_SIZES_IN_GROUP:
            raise line.error(f"this size group is over the limit of {MAX_SIZES_IN_GROUP:,} sizes. List fewer")
    return sizes


def _add(sizes: SizeList, entry: Item, findings: Findings) -> None:
    problem_type = sizes.problem_type
    if entry.name == "Range":
        sizes.ranges.append(read_range(entry, _dimensions(problem_type)))
        sizes.count += len(sizes.ranges[-1])
    elif entry.name == "Exact":
        key = _strided(entry, problem_type, findings) if entry.is_mapping else _exact(entry, problem_type)
        sizes.exact.append(key)
        sizes.count += 1
    elif entry.name == "MinStride":
        findings.note(entry, "MinStride has no effect here: it only enlarges Tensile's allocations")
    else:
        remedy = suggestion(entry.name, ("Exact", "Range", "MinStride"), ". Use Exact or Range")
        raise entry.error(f"unknown kind of size '{entry.name}'{remedy}")


def _dimensions(problem_type: ProblemType) -> int:
    return 4 if problem_type.batched else 3


def _exact(item: Item, problem_type: ProblemType) -> SizeKey:
    form = "[M, N, batch, K]" if problem_type.batched else "[M, N, K], as the problem type is not Batched"
    form += ", with or without ldd, ldc, lda and ldb after K"
    numbers = item.items(form)
    if len(numbers) - _dimensions(problem_type) not in (0, 4):
        raise item.must_be(form)
    return _size_key(problem_type, [each.called("a size").integer(0, MAX_DIMENSION) for each in numbers])


def _size_key(problem_type: ProblemType, numbers: Sequence[int]) -> SizeKey:
    """Makes a size of some numbers. A leading dimension that is missing or too small becomes the number of rows."""
    if not problem_type.batched:
        numbers = (*numbers[:2], 1, *numbers[2:])
    m, n, batch, k, *given = numbers
    if not given:
        return m, n, batch, k
    rows = m, m, k if problem_type.transpose_a else m, n if problem_type.transpose_b else k
    leading = tuple(max(pair) for pair in itertools.zip_longest(rows, given, fillvalue=0))
    return (m, n, batch, k) if leading == rows else (m, n, batch, k, *leading)


def _strided(item: Item, problem_type: ProblemType, findings: Findings) -> SizeKey:
    entries = item.entries()
    for key, entry in entries.items():
        if key in _IGNORED_KEYS:
            findings.note(entry, f"the {key} of a size has no effect here")
        elif key not in ("sizes", *_STRIDE_KEYS):
            remedy = suggestion(entry.name, ("sizes", *_STRIDE_KEYS, *_IGNORED_KEYS), ". Remove it")
            raise entry.error(f"unknown key '{entry.name}' in a size{remedy}")
    if "sizes" not in entries:
        raise item.error("this Exact has no sizes. Add them, such as 'sizes: [64, 64, 1, 64]'")
    packed = Size.of(problem_type, _exact(entries["sizes"], problem_type))
    d, c, a, b = (
        _with_strides(layout, entries.get(key), problem_type)
        for key, layout in zip(_STRIDE_KEYS, (packed.d, packed.c, packed.a, packed.b), strict=True)
    )
    for name, layout in zip("ABCD", (a, b, c, d), strict=True):
        if why := layout.overlap(may_broadcast=name != "D"):
            findings.note(item, f"this size will be skipped, as the elements of {name} overlap: {why}")
    return packed._replace(d=d, c=c, a=a, b=b).key


def _with_strides(layout: Layout, item: Item | None, problem_type: ProblemType) -> Layout:
    if item is None:
        return layout
    strides = item.items()
    highest = (MAX_DIMENSION, MAX_DIMENSION, MAX_BATCH_STRIDE)[: _dimensions(problem_type) - 1]
    if len(strides) > len(highest):
        raise item.must_be(f"at most {len(highest)} strides, with -1 for a default")
    given = [each.integer(-1, high) for each, high in zip(strides, highest, strict=False)]
    row_stride, leading, batch_stride = (*given, -1, -1, -1)[:3]
    if row_stride not in (-1, 1):
        raise item.error(f"the elements of a column must be adjacent. Start {item.name} with 1 or -1")
    leading = layout.leading if leading < 0 else leading
    return layout._replace(leading=leading, batch_stride=leading * layout.columns if batch_stride < 0 else batch_stride)
