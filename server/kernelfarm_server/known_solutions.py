"""Remembers the definitions of solutions for claims, as every batch of a round asks for the same ones."""

from collections.abc import Set

import sqlalchemy as sa

from kernelfarm_server.store import runs
from kernelfarm_shared.canonical import Json

_MOST_SOLUTIONS = 5000


class KnownSolutions:
    """A solution's id is the hash of its definition, so nothing here goes out of date."""

    def __init__(self) -> None:
        self._definitions: dict[str, Json] = {}

    def definitions(self, connection: sa.Connection, solution_ids: Set[str]) -> dict[str, Json]:
        if len(self._definitions) > _MOST_SOLUTIONS:
            self._definitions = {}
        # Another thread may start afresh meanwhile.
        known = self._definitions
        if missing := [each for each in solution_ids if each not in known]:
            known |= runs.solution_definitions(connection, missing)
        return {each: known[each] for each in solution_ids}
