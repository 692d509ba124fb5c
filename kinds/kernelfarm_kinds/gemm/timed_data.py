"""The data that a kernel is timed on, and where it lies. Its values have no say in validation."""

from enum import IntEnum

from pydantic import NonNegativeInt

from kernelfarm_shared.canonical import Value


class Fill(IntEnum):
    """Tensile's `DataInitType` codes, and one of our own."""

    ZERO = 0
    ONE = 1
    TWO = 2
    RANDOM = 3
    NAN = 4
    INFINITY = 5
    BAD_INPUT = 6
    BAD_OUTPUT = 7
    SERIAL = 8
    ROW = 9
    COLUMN = 10
    IDENTITY = 11
    SINE = 12
    COSINE = 13
    ABSOLUTE_SINE = 14
    ABSOLUTE_COSINE = 15
    RANDOM_NARROW = 16
    MINUS_ONE = 17
    LARGEST = 18
    SMALLEST_DENORMAL = 19
    LARGEST_DENORMAL = 20
    # Tensile's random values are small integers, which draw less power than real data and can run faster.
    NORMAL = 100


class TimedData(Value):
    """The fills and offsets of a timed product. Without a config they are normal values, alpha = 1 and beta = 0."""

    a: Fill = Fill.NORMAL
    b: Fill = Fill.NORMAL
    c: Fill = Fill.NORMAL
    alpha: Fill = Fill.ONE
    beta: Fill = Fill.ZERO
    c_equals_d: bool = False
    # Where A, B, C and D begin in their buffers, in elements. Validation keeps to these too.
    offsets: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt, NonNegativeInt] = (0, 0, 0, 0)
    # The most that split-K may use.
    workspace_bytes: NonNegativeInt | None = None
