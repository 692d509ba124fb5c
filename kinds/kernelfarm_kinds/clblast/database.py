"""Puts tuned devices into CLBlast's database, and fills in the default rows that it lacks."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence

from kernelfarm_kinds.clblast.families import FAMILIES
from kernelfarm_kinds.clblast.header_writing import empty_entry, in_layout, index_files, with_row
from kernelfarm_kinds.clblast.headers import DEFAULT, DEVICE_TYPES, NAME_BYTES, Entry, Layout, Place, Row, stored_name
from kernelfarm_kinds.clblast.precisions import PRECISIONS
from kernelfarm_kinds.clblast.sections import Section, Values, one_for_each_device
from kernelfarm_shared.architectures import ClblastDevice
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.spaces import Export

# Entries by family and precision.
Database = Mapping[str, Mapping[int, Entry]]

_EVERYWHERE = Place(DEFAULT, DEFAULT, DEFAULT, None)
_SINGLE = 32


def merged(
    base: Database,
    sections: Sequence[Section],
    layout: Layout | None = None,
    indexes: Mapping[str, bytes] | None = None,
) -> Export:
    """Puts the sections into a database's headers. Without a layout, a family keeps the one that it was read in.

    `indexes` are the base's other files, FAMILY.hpp and FAMILY.cpp, by their paths in the result.
    """
    sections, notes = one_for_each_device(sections)
    tuned: defaultdict[str, defaultdict[int, list[Section]]] = defaultdict(lambda: defaultdict(list))
    for section in sections:
        tuned[section.family][section.precision].append(section)
    usual = Counter(entry.layout for each in base.values() for entry in each.values()).most_common(1)
    files: dict[str, bytes] = {}
    for family_id in sorted({*base, *tuned}):
        read = base.get(family_id, {})
        layouts = [*(entry.layout for entry in read.values()), *(each for each, _ in usual), Layout.CURRENT]
        wanted = layout or layouts[0]
        entries = {bits: in_layout(family_id, entry, layout or entry.layout) for bits, entry in read.items()}
        if family_id in tuned:
            entries = _with_results(family_id, entries, tuned[family_id], wanted)
        files |= {f"{family_id}/{family_id}_{bits}.hpp": entry.content for bits, entry in entries.items()}
        is_reshaped = entries.keys() != read.keys() or wanted is not layouts[0]
        files |= index_files(family_id, entries, wanted, indexes or {}, rewrite=is_reshaped)
    return Export(files, list(dict.fromkeys([*notes, *(note for each in sections for note in _notes(each.device))])))


def with_earlier_devices(new: Entry, earlier: Entry) -> Entry:
    """Puts an export's rows into the header that lay in its folder, where every other device keeps its row."""
    tuned = {row.place for row in new.rows if row.place.name is not None}
    others = [row.place for row in earlier.rows if row.place.name is not None and row.place not in tuned]
    # A default row that another device had a part in stays, as in a merge.
    kept = {default for place in others for default in defaults_of(place)} & {row.place for row in earlier.rows}
    for row in new.rows:
        if row.place not in kept:
            earlier = with_row(earlier, row)
    return earlier


def _with_results(
    family_id: str, base: Mapping[int, Entry], results: Mapping[int, Sequence[Section]], layout: Layout
) -> dict[int, Entry]:
    family, entries = FAMILIES[family_id], dict(base)
    for bits, sections in results.items():
        entry = entries.get(bits) or empty_entry(family, bits, layout)
        if entry.names != family.names:
            raise InputError(
                f"{family_id}_{bits}.hpp has the parameters {', '.join(entry.names)}, but the results are for "
                f"{', '.join(family.names)}. Give the headers of the CLBlast that was tuned"
            )
        entries[bits] = _with_sections(entry, sections)
    # CLBlast needs all five precisions. As in its script, a missing one gets the default of single precision.
    model = entries.get(_SINGLE) or entries[next(iter(results))]
    for bits in PRECISIONS.keys() - entries.keys():
        entries[bits] = empty_entry(family, bits, layout)
        for row in (each for each in model.rows if each.place == _EVERYWHERE):
            entries[bits] = with_row(entries[bits], row)
    return {bits: entries[bits] for bits in PRECISIONS}


def _with_sections(entry: Entry, sections: Sequence[Section]) -> Entry:
    sharing: defaultdict[Place, list[Section]] = defaultdict(list)
    for section in sections:
        has_row = section.device.type in DEVICE_TYPES
        if has_row:
            entry = with_row(entry, Row(section.place, section.winner))
        for place in defaults_of(section.place) if has_row else [_EVERYWHERE]:
            sharing[place].append(section)
    for place, group in sharing.items():
        if all(row.place != place for row in entry.rows):
            entry = with_row(entry, Row(place, default_values(group)))
    return entry


def defaults_of(place: Place) -> list[Place]:
    """Lists the default rows that a device has a part in: its architecture's, its vendor's and everyone's."""
    own = place._replace(name=None)
    return list(dict.fromkeys([own, own._replace(architecture=DEFAULT), _EVERYWHERE]))


def default_values(sections: Sequence[Section]) -> Values:
    """Picks a default as CLBlast does: of the sets that most devices timed, the least sum of relative times."""
    relative: defaultdict[Values, list[float]] = defaultdict(list)
    for section in sections:
        best = 1 if section.family == "gemm_routine" else min(time for _, time in section.times)
        for values, time in dict(section.times).items():
            relative[values].append(time / best)
    most = max(map(len, relative.values()))
    if len(sections) == 1:
        return sections[0].winner
    if most == 1:
        return tuple(map(min, zip(*(section.winner for section in sections), strict=True)))
    shared, nearly = ([each for each, times in relative.items() if len(times) == count] for count in (most, most - 1))
    candidates = nearly if 2 < most < len(sections) and len(nearly) > len(shared) else shared
    return min(candidates, key=lambda values: sum(relative[values]))


def _notes(device: ClblastDevice) -> Iterator[str]:
    if device.type not in DEVICE_TYPES:
        yield f"CLBlast has no rows for a device of the type of {device.name!r}; use the override header for it"
    elif stored_name(device.name).encode(errors="surrogateescape") != device.name.encode()[:NAME_BYTES]:
        yield f"CLBlast never matches {device.name!r}, because of the spaces in it; use the override header for it"
