"""The dimensions of a product, and how its column-major matrices lie in memory."""

from collections.abc import Sequence
from typing import NamedTuple, Self

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_shared.spaces import SizeKey


class Layout(NamedTuple):
    """One matrix in memory. Element (row, column, b) is at offset + row + column * leading + b * batch_stride."""

    rows: int
    columns: int
    batch: int
    leading: int
    batch_stride: int
    offset: int = 0

    @property
    def elements(self) -> int:
        """The number of elements from the first to the last, gaps included."""
        if 0 in (self.rows, self.columns, self.batch):
            return 0
        return self.rows + (self.columns - 1) * self.leading + (self.batch - 1) * self.batch_stride

    def overlap(self, *, may_broadcast: bool) -> str | None:
        """Returns why two elements could share an address, or None. A broadcast matrix is shared by every batch."""
        batch = 1 if may_broadcast and not self.batch_stride else self.batch
        reach = self.rows
        for stride, count in sorted([(self.leading, self.columns), (self.batch_stride, batch)]):
            if self.elements and count > 1 and stride < reach:
                return f"a stride of {stride} must be at least {reach}"
            reach += stride * (count - 1)
        return None


class Size(NamedTuple):
    m: int
    n: int
    batch: int
    k: int
    d: Layout
    c: Layout
    a: Layout
    b: Layout

    @classmethod
    def of(cls, problem_type: ProblemType, numbers: Sequence[int]) -> Self:
        """Reads M, N, batch and K; then, if given, ldd, ldc, lda and ldb; then, if given, their batch strides."""
        m, n, batch, k = numbers[:4]
        shapes = (
            (m, n),
            (m, n),
            (k, m) if problem_type.transpose_a else (m, k),
            (n, k) if problem_type.transpose_b else (k, n),
        )
        leading = numbers[4:8] or [rows for rows, _ in shapes]
        strides = numbers[8:12] or [each * columns for each, (_, columns) in zip(leading, shapes, strict=True)]
        counts = (1, 1, batch, 1) if problem_type.grouped else (batch,) * 4
        layouts = (Layout(*shape, *rest) for shape, *rest in zip(shapes, counts, leading, strides, strict=True))
        return cls(m, n, batch, k, *layouts)

    def at_offsets(self, a: int, b: int, c: int, d: int) -> Self:
        moved = zip((self.d, self.c, self.a, self.b), (d, c, a, b), strict=True)
        return type(self)(self.m, self.n, self.batch, self.k, *(each._replace(offset=to) for each, to in moved))

    @property
    def key(self) -> SizeKey:
        """The fewest numbers that give this size again."""
        layouts = self.d, self.c, self.a, self.b
        numbers = self.m, self.n, self.batch, self.k, *(each.leading for each in layouts)
        if any(each.batch_stride != each.leading * each.columns for each in layouts):
            return *numbers, *(each.batch_stride for each in layouts)
        return numbers if any(each.leading != each.rows for each in layouts) else numbers[:4]

    @property
    def multiply_adds(self) -> int:
        return self.m * self.n * self.d.batch * self.k

    @property
    def variables(self) -> dict[str, int]:
        """The size's numbers, under the names that a launch plan uses."""
        variables = {"m": self.m, "n": self.n, "batch": self.batch, "k": self.k}
        for name, layout in zip("dcab", (self.d, self.c, self.a, self.b), strict=True):
            variables |= {f"ld{name}": layout.leading, f"stride_{name}": layout.batch_stride}
            variables[f"offset_{name}"] = layout.offset
        return variables
