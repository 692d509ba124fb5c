"""Walks over every point of a space without listing them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from hashlib import blake2b

from kernelfarm_shared.spaces import Axis, Point

FEISTEL_ROUNDS = 4


@dataclass(frozen=True)
class Grid:
    # How many values each axis has.
    shape: tuple[int, ...]

    @classmethod
    def of(cls, axes: Sequence[Axis]) -> "Grid":
        return cls(tuple(len(axis.values) for axis in axes))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __contains__(self, point: Point) -> bool:
        return len(point) == len(self.shape) and all(0 <= i < n for i, n in zip(point, self.shape, strict=True))

    def in_order(self) -> Iterator[Point]:
        """Yields every point, with the last axis changing fastest."""
        return map(self._point_at, range(self.size))

    def backwards(self) -> Iterator[Point]:
        return map(self._point_at, reversed(range(self.size)))

    def shuffled(self, seed: int) -> Iterator[Point]:
        """Yields every point once, in constant memory: a Feistel network permutes the positions."""
        size = self.size
        half_bits = (size.bit_length() + 1) // 2
        mask = (1 << half_bits) - 1
        for position in range(1 << 2 * half_bits):
            left, right = position >> half_bits, position & mask
            for step in range(FEISTEL_ROUNDS):
                scrambled = int.from_bytes(blake2b(b"%d %d %d" % (seed, step, right)).digest())
                left, right = right, left ^ (scrambled & mask)
            if (permuted := left << half_bits | right) < size:
                yield self._point_at(permuted)

    def _point_at(self, position: int) -> Point:
        indices = []
        for length in reversed(self.shape):
            position, index = divmod(position, length)
            indices.append(index)
        return tuple(reversed(indices))
