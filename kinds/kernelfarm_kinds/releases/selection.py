"""Chooses a table's kernel for a call. The same library and call always give the same choice."""

import math
from collections import defaultdict
from collections.abc import Collection
from functools import cached_property
from typing import NamedTuple

from kernelfarm_kinds.gemm.experts import as_batch
from kernelfarm_kinds.gemm.promises import broken_promise
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.releases.estimates import Estimate
from kernelfarm_kinds.releases.tables import Row, StoredKernel, Table


class Call(NamedTuple):
    size: Size
    alpha: complex = 1
    beta: complex = 0
    # Whether C and D are the same memory.
    in_place: bool = False


class Choice(NamedTuple):
    table: Table
    kernel: str
    # Only where this kernel won these dimensions. Its leading dimensions may differ from the call's.
    row: Row | None
    expected_ns: float

    @property
    def stored(self) -> StoredKernel:
        return self.table.kernels[self.kernel]

    @property
    def reason(self) -> str:
        return "tuned" if self.row else "general" if math.isinf(self.expected_ns) else "estimated"


class Selector:
    def __init__(self, table: Table) -> None:
        self.table = table
        self._rows: defaultdict[tuple[int, ...], list[Row]] = defaultdict(list)
        for row in table.rows:
            self._rows[row.size[:4]].append(row)

    def choose(self, call: Call, without: Collection[str] = ()) -> Choice | None:
        table, size = self.table, call.size

        def allowed(kernel: str) -> bool:
            return kernel not in without and self.can_run(kernel, call)

        rows = self._rows.get((size.m, size.n, size.batch, size.k), [])
        for row in sorted(rows, key=lambda row: row.size != size.key):
            if allowed(row.kernel):
                return Choice(table, row.kernel, row, row.time_ns)
        units, alike = table.environment.compute_units, as_batch(table.problem_type, size)
        if times := [(each.predict(alike, units), key) for key, each in self.estimates.items() if allowed(key)]:
            time, kernel = min(times)
            return Choice(table, kernel, None, time)
        return Choice(table, table.general, None, math.inf) if table.general and allowed(table.general) else None

    def can_run(self, kernel: str, call: Call) -> bool:
        problem_type, solution = self.table.problem_type, self.table.kernels[kernel].parameters
        return (
            (problem_type.batched or call.size.batch == 1)
            and (problem_type.use_beta or call.beta == 0)
            and solution.alpha_value in (0, call.alpha)
            and solution.beta_value in (0, call.beta)
            and (call.in_place or not solution.c_equals_d)
            and (not call.size.d.elements or not broken_promise(problem_type, solution, call.size))
        )

    @cached_property
    def estimates(self) -> dict[str, Estimate]:
        table = self.table
        timed: defaultdict[str, list[tuple[Size, int]]] = defaultdict(list)
        for row in self._comparable_rows():
            size = as_batch(table.problem_type, Size.of(table.problem_type, row.size))
            for kernel, time in row.times_ns.items():
                timed[kernel].append((size, time))
        units = table.environment.compute_units
        return {key: Estimate.fit(table.kernels[key].parameters, timed[key], units) for key in sorted(timed)}

    def _comparable_rows(self) -> list[Row]:
        """Returns the rows of the conditions that most rows have. Of equally common ones, the newer method's win."""
        alike: defaultdict[tuple[int, str], list[Row]] = defaultdict(list)
        # A size with no result to compute says nothing about a kernel's speed.
        for row in (each for each in self.table.rows if 0 not in each.size[:3]):
            conditions = self.table.conditions_of(row)
            alike[conditions.method, conditions.text].append(row)
        return alike[max(alike, key=lambda key: (len(alike[key]), key))] if alike else []
