"""A bench program prints a row for each solution that it times, which repeats its command. That is one call in all."""

from collections.abc import Hashable

from kernelfarm_kinds.workloads.calls import Call, Fields
from kernelfarm_kinds.workloads.workload import MAX_PRODUCTS


class BenchRuns:
    """Remembers the commands and result rows of one log, by their hashes."""

    def __init__(self) -> None:
        self._seen: set[int] = set()

    def add_command(self, call: Call) -> None:
        self._add(_shape(call))
        self._add((_shape(call), call.problem_type.name))

    def add_ignored_command(self, fields: Fields) -> None:
        """Its results are left out too, because their table may not show what cannot be tuned."""
        self._add(tuple(fields.get(name) for name in "mnk"))

    def is_repeat(self, row: Call, *, has_types: bool) -> bool:
        """Returns whether a row of results belongs to an earlier command or row, and remembers it if not."""
        m, n, _, k = row.size[:4]
        command = (_shape(row), row.problem_type.name) if has_types else _shape(row)
        if any(hash(each) in self._seen for each in (command, (str(m), str(n), str(k)), row)):
            return True
        self._add(row)
        return False

    def _add(self, key: Hashable) -> None:
        # Only ignored commands can be so many.
        if len(self._seen) >= 4 * MAX_PRODUCTS:
            self._seen.clear()
        self._seen.add(hash(key))


def _shape(call: Call) -> Hashable:
    return call.size[:4], call.problem_type.transpose_a, call.problem_type.transpose_b
