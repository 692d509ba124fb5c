"""Turns a product of strided arrays into a call of one of a library's column-major kernels."""

import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, Self

from kernelfarm_kinds.gemm.datatypes import DataType
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.size import Layout, Size
from kernelfarm_kinds.releases.selection import Call, Choice, Selector
from kernelfarm_kinds.releases.tables import Table
from kernelfarm_shared.errors import InputError

_REASONS = "tuned", "estimated", "general"


class Matrices(NamedTuple):
    """An array of two or three dimensions. Steps and the offset are in elements, and the type has NumPy's name."""

    dtype: str
    batch: int
    rows: int
    columns: int
    batch_step: int
    row_step: int
    column_step: int
    offset: int = 0

    @classmethod
    def of(cls, dtype: str, shape: Sequence[int], steps: Sequence[int], offset: int = 0) -> Self:
        batch, rows, columns = (1, *shape)[-3:]
        batch_step, row_step, column_step = (0, *steps)[-3:]
        return cls(dtype, batch, rows, columns, batch_step * (batch > 1), row_step, column_step, offset)

    def layout(self, batch: int, *, transposed: bool) -> Layout | None:
        """Returns the layout of this array or its transpose as a column-major matrix, or None if it has none."""
        sides = (self.rows, self.row_step), (self.columns, self.column_step)
        (rows, step), (columns, leading) = sides[::-1] if transposed else sides
        if columns <= 1 or not rows:
            leading = rows
        if (rows > 1 and columns and step != 1) or leading < rows or self.batch_step < 0:
            return None
        return Layout(rows, columns, batch, leading, self.batch_step if batch > 1 else leading * columns, self.offset)


class Request(NamedTuple):
    """A product to compute: out = alpha a b + beta c + bias. With no `out`, the catalogue picks its order and type."""

    a: Matrices
    b: Matrices
    c: Matrices | None = None
    out: Matrices | None = None
    alpha: complex = 1
    beta: complex = 0
    in_place: bool = False
    # The axis of the result along which a bias runs: 0 or 1.
    bias_axis: int | None = None
    # The values of `ProblemType.scaling` that its scales fit. Small sizes can fit several, which then mean the same.
    scalings: tuple[str, ...] = ("",)
    conjugates: tuple[bool, bool] = False, False
    # Tensile's letters, where the arrays' types leave a choice.
    letters: str | None = None


class Arrangement(NamedTuple):
    choice: Choice
    size: Size
    # The kernel computes the transpose of the result, from b and a. So the result is row-major.
    swapped: bool

    @property
    def rank(self) -> int:
        return _REASONS.index(self.choice.reason)


def type_letters(problem_type: ProblemType) -> str:
    return "X" if problem_type.xfloat32 else problem_type.letters


class Catalogue:
    """The tables of one environment."""

    def __init__(self, tables: Sequence[Table]) -> None:
        self.tables = tables
        self.environment = tables[0].environment
        self._selectors = [Selector(table) for table in tables if table.problem_type.strided_batched]

    def dtypes(self, problem_type: ProblemType) -> list[str]:
        """Returns NumPy's names for the types of A, B and D."""
        return [each.dtype_name(self.environment.architecture.float8_encoding) for each in problem_type.scalars[:3]]

    def arrange(self, request: Request, without: Collection[str] = ()) -> Arrangement | None:
        """Finds how a kernel can compute the request, or returns None if none takes the arrays as they lie.

        Types that the library lacks raise InputError.
        """
        matching = [(swapped, each) for swapped in (True, False) for each in self._matching(request, swapped)]
        if not matching:
            raise InputError(self._lacking(request))
        # One type serves every size, so that the precision never depends on which sizes were tuned.
        best = min(_preference(each.table.problem_type) for _, each in matching)
        found = []
        for swapped, selector in matching:
            problem_type = selector.table.problem_type
            if _preference(problem_type) == best and (size := size_in(request, problem_type, swapped)):
                call = Call(size, request.alpha, request.beta, request.in_place)
                if choice := selector.choose(call, without):
                    found.append(Arrangement(choice, size, swapped))
        return min(found, key=lambda each: (each.rank, each.choice.expected_ns), default=None)

    def _matching(self, request: Request, swapped: bool) -> Iterator[Selector]:
        step = -1 if swapped else 1
        results = {each.dtype for each in (request.out, request.c) if each}
        for selector in self._selectors:
            each = selector.table.problem_type
            *inputs, result = self.dtypes(each)
            if (
                inputs[::step] == [request.a.dtype, request.b.dtype]
                and results <= {result}
                and (each.conjugate_a, each.conjugate_b)[::step] == request.conjugates
                and request.bias_axis == (int(swapped) if each.bias else None)
                and each.scaling in request.scalings
                # Weights are the kernel's A.
                and (swapped or not (each.is_quantised or each.grouped))
                and (request.letters or "").upper() in (type_letters(each).upper(), *_implied(each))
            ):
                yield selector

    def _lacking(self, request: Request) -> str:
        held = (each.table.problem_type for each in self._selectors)
        names = sorted({each.spelling[0] for each in held})
        result = request.out or request.c
        features = {
            f" into {result and result.dtype}": result,
            " with a bias": request.bias_axis is not None,
            f" with {request.scalings[0].removeprefix('+')}": request.scalings[0],
            " with conjugates": any(request.conjugates),
            f" as {request.letters}": request.letters,
        }
        asked = f"{request.a.dtype} by {request.b.dtype}{''.join(itertools.compress(features, features.values()))}"
        return f"the library has no kernel for {asked}. It holds {', '.join(names)}. Convert the arrays, or tune that"


def _implied(problem_type: ProblemType) -> tuple[str, ...]:
    """Returns the empty name if arrays alone may select this type. Packed bytes must be asked for by name."""
    return () if problem_type.data_type is DataType.I8X4 else ("",)


def _preference(problem_type: ProblemType) -> tuple[bool, int, int, bool]:
    """Ranks a type: a result of the inputs' type first, else the widest, and then the most precise accumulator."""
    a, _, dest, compute = problem_type.scalars
    return dest is not a, -dest.precision, -compute.precision, problem_type.xfloat32


def size_in(request: Request, problem_type: ProblemType, swapped: bool) -> Size | None:
    """Returns the request's size under a problem type, or None if the arrays do not lie as its transposes say."""
    first, second = (request.b, request.a) if swapped else (request.a, request.b)
    batch, k = max(first.batch, second.batch), request.a.columns
    m, n = (request.b.columns, request.a.rows) if swapped else (request.a.rows, request.b.columns)
    a = first.layout(batch, transposed=swapped != problem_type.transpose_a)
    results = 1 if problem_type.grouped else batch
    b = second.layout(results, transposed=swapped != problem_type.transpose_b)
    d = request.out.layout(results, transposed=swapped) if request.out else Layout(m, n, results, m, m * n)
    c = request.c.layout(results, transposed=swapped) if request.c else d
    return Size(m, n, batch, k, d, c, a, b) if a and b and c and d else None
