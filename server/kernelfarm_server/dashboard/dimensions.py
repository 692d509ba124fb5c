"""What the numbers of a size are called."""

from collections.abc import Sequence

import sqlalchemy as sa

from kernelfarm_kinds.registry import kind_named, size_text
from kernelfarm_server.store import runs
from kernelfarm_server.store.database import Row
from kernelfarm_shared.spaces import Problem


def names(connection: sa.Connection, targets: Sequence[Row]) -> Sequence[str]:
    """Names each number of the longest size among these targets, which share a problem type."""
    longest = max(targets, key=lambda each: len(each.size))
    row = runs.targets_with_problems(connection, [longest.id])[longest.id]
    problem = Problem(kind=row.kind, name=row.name, definition=row.definition)
    return kind_named(row.kind).size_names(problem, row.size)


def legend(connection: sa.Connection, targets: Sequence[Row]) -> str | None:
    """Says how to read these targets' sizes, as in `width x height`, if they are all plain lists of such numbers."""
    is_plain = all(size_text(each.kind, each.size) == "x".join(map(str, each.size)) for each in targets)
    if not is_plain or len({each.problem_id for each in targets}) != 1:
        return None
    return " x ".join(names(connection, targets))
