"""Tensile's `Range`: one descriptor for each position of a size, and every combination of their values."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kernelfarm_kinds.tensile.item import Item
from kernelfarm_kinds.tensile.limits import MAX_DIMENSION, MAX_SIZES_IN_GROUP

_DESCRIPTOR_FORM = "[size], [step, last], [first, step, last] or [first, step, growth, last] in each position"


@dataclass(frozen=True)
class Range:
    # The values of a position, or the earlier position that it copies.
    descriptors: tuple[Sequence[int] | int, ...]

    def __len__(self) -> int:
        return math.prod(len(each) for each in self.descriptors if not isinstance(each, int))

    def __iter__(self) -> Iterator[list[int]]:
        """Yields every size of the range, with the first position changing fastest."""
        choices = [(0,) if isinstance(each, int) else each for each in reversed(self.descriptors)]
        copies = [(position, each) for position, each in enumerate(self.descriptors) if isinstance(each, int)]
        for backwards in itertools.product(*choices):
            numbers = list(reversed(backwards))
            for position, source in copies:
                numbers[position] = numbers[source]
            yield numbers


def read_range(item: Item, dimensions: int) -> Range:
    positions = item.items()
    if not 1 <= len(positions) <= dimensions + 4:
        raise item.must_be(f"a list of 1 to {dimensions + 4} descriptors, such as [[64, 64, 256], 0, [1], 0]")
    descriptors: list[Sequence[int] | int] = []
    for position in positions:
        descriptors.append(_values(position) if position.is_list else _copied_position(position, descriptors))
        if len(Range(tuple(descriptors))) > MAX_SIZES_IN_GROUP:
            raise item.error(f"this Range is over the limit of {MAX_SIZES_IN_GROUP:,} sizes. Take larger steps")
    return Range((*descriptors, *[0] * (dimensions - len(descriptors))))


def _copied_position(item: Item, before: Sequence[Sequence[int] | int]) -> int:
    position = item.integer(0, MAX_DIMENSION)
    if position >= sum(not isinstance(each, int) for each in before):
        raise item.error(
            f"a bare number in a Range copies an earlier position, and there is no position {position} to copy. "
            f"For the size {position}, write [{position}]"
        )
    return position


def _values(item: Item) -> Sequence[int]:
    match [each.called("a number in a Range").integer(0, MAX_DIMENSION) for each in item.items()]:
        case [only]:
            return (only,)
        case [first, last]:
            step, growth = first, 0
        case [first, step, last]:
            growth = 0
        case [first, step, growth, last]:
            pass
        case _:
            raise item.must_be(_DESCRIPTOR_FORM)
    if first > last:
        return (first,)
    if growth:
        values = itertools.accumulate(itertools.count(step, growth), initial=first)
        return tuple(itertools.takewhile(last.__ge__, values))
    if not step:
        raise item.error(
            f"{item.shown} has a step of 0, so it never ends, and the limit is {MAX_SIZES_IN_GROUP:,} sizes. "
            "Give it a step of 1 or more"
        )
    return range(first, last + 1, step)
