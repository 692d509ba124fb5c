"""A device's results for one entry of CLBlast's database, and the choice among several of them."""

from collections import defaultdict
from collections.abc import Sequence

from pydantic import NonNegativeInt, PositiveFloat

from kernelfarm_kinds.clblast.headers import DEFAULT, Place, stored_name
from kernelfarm_kinds.clblast.subject import Subject
from kernelfarm_shared.architectures import ClblastDevice
from kernelfarm_shared.canonical import Value

Values = tuple[NonNegativeInt, ...]


class Section(Value):
    """What one device measured for one family and precision, all under the same conditions.

    Values are in the order of the headers.
    """

    device: ClblastDevice
    family: str
    precision: int
    winner: Values
    # In milliseconds; for several sizes, their geometric mean.
    times: list[tuple[Values, PositiveFloat]]
    # Its job or file and its sizes, as a note gives them.
    origin: str = ""
    on_default_size: bool = True

    @property
    def place(self) -> Place:
        device = self.device
        return Place(device.vendor, device.type, device.architecture or DEFAULT, stored_name(device.name))


def one_for_each_device(sections: Sequence[Section]) -> tuple[list[Section], list[str]]:
    """Chooses the section that gives each row, and returns notes on those that it leaves out.

    The times of two sections never compete. The last one on CLBlast's default size counts, or else the last of all.
    """
    rivals: defaultdict[tuple[str, int, Place], list[Section]] = defaultdict(list)
    for section in sections:
        rivals[section.family, section.precision, section.place].append(section)
    chosen, notes = [], []
    for group in rivals.values():
        *others, taken = sorted(group, key=lambda each: each.on_default_size)
        chosen.append(taken)
        if others:
            notes.append(
                f"{Subject.of(taken.family, taken.precision).name} on {taken.device.name!r} has results whose times "
                f"do not compare. Its row is from {taken.origin}. To use another, give only that: "
                + "; ".join(each.origin for each in others)
            )
    return chosen, notes
