"""Puts tuned devices into CLBlast's database, and fills in the default rows that it lacks."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from pydantic import NonNegativeInt, PositiveFloat

from kernelfarm_kinds.clblast.families import FAMILIES
from kernelfarm_kinds.clblast.headers import (
    DEFAULT,
    DEVICE_TYPES,
    NAME_BYTES,
    Entry,
    Layout,
    Place,
    Row,
    family_files,
    stored_name,
)
from kernelfarm_kinds.clblast.precisions import PRECISIONS
from kernelfarm_shared.architectures import ClblastDevice
from kernelfarm_shared.canonical import Value
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.spaces import Export

Values = tuple[NonNegativeInt, ...]
# Entries by family and precision.
Database = Mapping[str, Mapping[int, Entry]]

_EVERYWHERE = Place(DEFAULT, DEFAULT, DEFAULT, None)
_SINGLE = 32


class Section(Value):
    """What one device measured for one family and precision. Values are in the order of the headers."""

    device: ClblastDevice
    family: str
    precision: int
    winner: Values
    # In milliseconds; for several sizes, their geometric mean.
    winner_time: PositiveFloat
    times: list[tuple[Values, PositiveFloat]]

    @property
    def place(self) -> Place:
        device = self.device
        return Place(device.vendor, device.type, device.architecture or DEFAULT, stored_name(device.name))


def merged(base: Database, sections: Sequence[Section], layout: Layout | None = None) -> Export:
    """Puts the sections into a database's headers. Without a layout, a family keeps the one that it was read in."""
    database = {
        family: {bits: replace(e, rows=list(e.rows)) for bits, e in each.items()} for family, each in base.items()
    }
    groups: defaultdict[tuple[str, int], list[Section]] = defaultdict(list)
    for section in sections:
        groups[section.family, section.precision].append(section)
    for (family_id, bits), group in groups.items():
        family = FAMILIES[family_id]
        entry = database.setdefault(family_id, {}).setdefault(bits, Entry(family.camel, bits, family.names, []))
        if entry.names != family.names:
            raise InputError(
                f"{family_id}_{bits}.hpp has the parameters {', '.join(entry.names)}, but the results are for "
                f"{', '.join(family.names)}. Give the headers of the CLBlast that was tuned"
            )
        _add(entry, group)
    usual = Counter(entry.layout for each in base.values() for entry in each.values()).most_common(1)
    files: dict[str, bytes] = {}
    for family_id, entries in sorted(database.items()):
        if any(family_id == each for each, _ in groups):
            _fill_in_precisions(entries)
        own = [entry.layout for entry in base.get(family_id, {}).values()] + [each for each, _ in usual]
        files |= family_files(family_id, entries, layout or next(iter(own), Layout.CURRENT))
    return Export(files, list(dict.fromkeys(note for each in sections for note in _notes(each.device))))


def _add(entry: Entry, sections: Sequence[Section]) -> None:
    named = [each for each in sections if each.device.type in DEVICE_TYPES]
    for section in sorted(named, key=lambda each: -each.winner_time):
        _put(entry, Row(section.place, section.winner))
    sharing: defaultdict[Place, list[Section]] = defaultdict(list, {_EVERYWHERE: list(sections)})
    for section in named:
        for architecture in dict.fromkeys((section.place.architecture, DEFAULT)):
            sharing[section.place._replace(architecture=architecture, name=None)].append(section)
    for place, group in sharing.items():
        if all(row.place != place for row in entry.rows):
            _put(entry, Row(place, default_values(group)))


def _put(entry: Entry, new: Row) -> None:
    """Adds or replaces a row, and moves no other."""
    rows = entry.rows
    if any(row.place == new.place for row in rows):
        entry.rows = [new if row.place == new.place else row for row in rows]
        return
    # It joins the narrowest block that exists for it, wherever that block stands.
    blocks = ([at for at, row in enumerate(rows) if row.place[:depth] == new.place[:depth]] for depth in (3, 2, 0))
    block = next(filter(None, blocks), [-1])
    rows.insert(next((at for at in block if rows and rows[at].place.order > new.place.order), block[-1] + 1), new)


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


def _fill_in_precisions(entries: dict[int, Entry]) -> None:
    """Adds missing precisions, as CLBlast needs all five. Like its script, it uses single's default."""
    model = entries.get(_SINGLE) or next(iter(entries.values()))
    for bits in PRECISIONS:
        entries.setdefault(bits, replace(model, bits=bits, rows=[r for r in model.rows if r.place == _EVERYWHERE]))


def _notes(device: ClblastDevice) -> Iterator[str]:
    if device.type not in DEVICE_TYPES:
        yield f"CLBlast has no rows for a device of the type of {device.name!r}; use the override header for it"
    elif stored_name(device.name).encode(errors="surrogateescape") != device.name.encode()[:NAME_BYTES]:
        yield f"CLBlast never matches {device.name!r}, because of the spaces in it; use the override header for it"
