"""Takes parameters that are no longer trusted out of an earlier export's headers."""

from collections.abc import Iterator

from kernelfarm_kinds.clblast.database import defaults_of
from kernelfarm_kinds.clblast.families import FAMILIES
from kernelfarm_kinds.clblast.header_writing import empty_entry, with_row
from kernelfarm_kinds.clblast.headers import Entry, Row
from kernelfarm_kinds.clblast.override_header import without_overrides
from kernelfarm_kinds.clblast.sections import Section
from kernelfarm_kinds.clblast.subject import Subject
from kernelfarm_shared.distrust import Distrust


def trusted_overrides(header: bytes, distrust: Distrust) -> tuple[bytes, int]:
    """Returns an override header without the untrusted parameters of its environment, and how many sets that were."""
    sets = {(FAMILIES[each.family].camel, each.precision, each.winner) for each in _sections(distrust)}
    return without_overrides(header, sets)


def trusted_entry(entry: Entry, distrust: Distrust) -> tuple[Entry, int]:
    """Returns a header without the devices' untrusted rows and the defaults that repeat them, and their count."""
    own = [x for x in _sections(distrust) if (FAMILIES[x.family].camel, x.precision) == (entry.camel, entry.bits)]
    held = [each for each in own if Row(each.place, each.winner) in entry.rows]
    if not held:
        return entry, 0
    dropped = {Row(place, each.winner) for each in held for place in (each.place, *defaults_of(each.place))}
    trusted = empty_entry(FAMILIES[held[0].family], entry.bits, entry.layout)
    for row in (each for each in entry.rows if each not in dropped):
        trusted = with_row(trusted, row)
    return trusted, len({each.place for each in held})


def _sections(distrust: Distrust) -> Iterator[Section]:
    """Yields each untrusted kernel as the section that it would have won."""
    for each in distrust.kernels:
        family, precision = Subject.from_problem(each.problem)
        if family.id in FAMILIES and (clblast := each.environment.architecture.clblast):
            values = tuple(each.solution[name] for name in family.names)
            yield Section(
                device=clblast.device,
                family=family.id,
                precision=precision.bits,
                winner=values,
                times=[],
            )
