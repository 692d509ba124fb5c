"""Earlier winners: which of them races again, and which is only mentioned."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

from kernelfarm_kinds.registry import solution_text
from kernelfarm_server.scheduling.sweep import Sweep
from kernelfarm_server.scheduling.target import Target
from kernelfarm_server.store import winners
from kernelfarm_server.store.conditions import conditions_of
from kernelfarm_server.store.database import Database, Row
from kernelfarm_shared.canonical import Json, canonical_json, digest
from kernelfarm_shared.phrases import figure
from kernelfarm_shared.spaces import Axis, Space, beats_baseline

# An axis whose value a solution does not show has to be tried out.
_MOST_POINTS_TRIED = 512


class Incumbents:
    """Looks up the trusted winners of earlier jobs. In a `confined` run, only those in its own spaces may race."""

    def __init__(self, database: Database, environment_id: str, sweeps: Mapping[int, Sweep], *, confined: bool) -> None:
        self._database = database
        self._environment_id = environment_id
        self._sweeps = sweeps
        self._confined = confined
        self._membership: dict[tuple[int, str], bool] = {}

    def nominee(self, target: Target) -> str | None:
        """Returns the fastest earlier winner under the target's conditions, or else the latest under any."""
        alike, unlike = self._earlier(target)
        return next((row.solution_id for row in (*alike, *unlike) if self._may_race(target, row)), None)

    def better_outside(self, target: Target, time_ns: int) -> str | None:
        """Returns a note if an earlier winner that was not allowed to race beats this time."""
        for row in self._earlier(target)[0] if self._confined else ():
            if beats_baseline(row.time_ns, row.high_ns, time_ns) and not self._may_race(target, row):
                return (
                    f"{target.text}: job {row.job_id} found a faster kernel outside of "
                    f"this config's space ({solution_text(row.kind, row.solution)}: {figure(row.time_ns / 1000)} us "
                    f"against {figure(time_ns / 1000)} us)"
                )
        return None

    def _earlier(self, target: Target) -> tuple[list[Row], list[Row]]:
        """Returns the winners under the target's conditions, the fastest first, and the others, the latest first."""
        with self._database.read() as connection:
            rows = winners.trusted_at(connection, self._environment_id, target.problem_id, target.size)
            if not rows:
                return [], []
            own = conditions_of(winners.setting_of(connection, target.id))
        alike = [row for row in rows if own.is_like(conditions_of(row))]
        # A kernel's latest time counts.
        latest = {row.solution_id: row for row in reversed(alike)}
        return sorted(latest.values(), key=lambda row: row.time_ns), [x for x in rows if x.solution_id not in latest]

    def _may_race(self, target: Target, earlier: Row) -> bool:
        sweeps = (self._sweeps[each] for each in target.sweep_ids)
        deciding = (each for each in sweeps if not each.proposer.contest.is_qualifier)
        return not self._confined or any(self._lies_in(each, earlier) for each in deciding)

    def _lies_in(self, sweep: Sweep, earlier: Row) -> bool:
        if earlier.solution_id in sweep.proposer.points:
            return True
        if (key := (sweep.id, earlier.solution_id)) not in self._membership:
            self._membership[key] = _has(sweep.proposer.space, earlier.solution)
        return self._membership[key]


def _has(space: Space, solution: Json) -> bool:
    """Says whether a point of the space was found that gives the solution."""
    choices = [list(_agreeing(axis, solution)) or range(len(axis.values)) for axis in space.axes]
    found = map(space.solution, itertools.islice(itertools.product(*choices), _MOST_POINTS_TRIED))
    wanted = digest(solution)
    return any(isinstance(each, dict) and digest(each) == wanted for each in found)


def _agreeing(axis: Axis, solution: Json) -> Iterator[int]:
    """Yields the positions of the axis's values that the solution shows."""
    values: Sequence[Json] = [each if isinstance(each, dict) else {axis.name: each} for each in axis.values]
    for position, parameters in enumerate(values):
        if all(canonical_json(solution.get(name)) == canonical_json(value) for name, value in parameters.items()):
            yield position
