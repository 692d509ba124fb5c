"""Who races, and who wins: on one size, or on several that one solution must serve."""

import statistics
from collections.abc import Mapping, Sequence
from typing import TypeVar

import sqlalchemy as sa

from kernelfarm_server.scheduling.target import Target
from kernelfarm_server.store import measurements
from kernelfarm_server.store.database import Row
from kernelfarm_shared.spaces import GAIN_OVER_BASELINE

# A screen is too brief to order kernels that are closer together than this.
_GPU_REACH = 1.25
# Other work on the host can halve a CPU's speed for a whole screen.
_CPU_REACH = 2.5
_MOST_COMPARED = 100_000

# The measurements of those who passed a race, by solution.
Race = Mapping[str, Row]
Result = TypeVar("Result")


def finalists(connection: sa.Connection, peers: Sequence[Target], count: int, baseline: str, *, gpu: bool) -> list[str]:
    if len(peers) > 1:
        screens = (measurements.fastest_unraced(connection, each.id, _MOST_COMPARED, scaled=True) for each in peers)
        scores = [{row.solution_id: row.score_ns for row in rows} for rows in screens if rows]
        slowness = _mean_relative_times(_contested(scores, baseline))
        # Each size's own fastest races too, so that the winner's loss on it is known.
        return [*sorted(slowness, key=slowness.__getitem__)[:count], *(next(iter(each)) for each in scores)]
    scaled = measurements.fastest_unraced(connection, peers[0].id, count, scaled=True)
    # One bad timing of the yardstick must not keep a fast kernel out.
    unscaled = measurements.fastest_unraced(connection, peers[0].id, count // 3, scaled=False)
    reach = _GPU_REACH if gpu else _CPU_REACH
    near = [row for at, row in enumerate(scaled) if at < 2 or row.score_ns <= reach * scaled[0].score_ns]
    near += [row for row in unscaled if row.time_ns <= reach * unscaled[0].time_ns]
    return [row.solution_id for row in near]


def winner(races: Sequence[Race], baseline: str) -> str | None:
    races = _contested(races, baseline)
    slowness = _mean_relative_times([{key: row.time_ns for key, row in race.items()} for race in races])
    best = min(slowness, key=slowness.__getitem__, default=None)
    if len(races) == 1 and _has_places(races[0]):
        best = min(races[0].values(), key=lambda row: row.standing["place"]).solution_id
    if best and baseline in slowness:
        tied = all(_has_places(race) and race[baseline].standing["tied_with_winner"] for race in races)
        if tied or slowness[baseline] < GAIN_OVER_BASELINE * slowness[best]:
            return baseline
    return best


def ties(first: Row, race: Race) -> int:
    if not (_has_places(race) and first.standing["tied_with_winner"]):
        return 0
    return sum(row.standing["tied_with_winner"] for row in race.values() if row is not first)


def _contested(sizes: Sequence[Mapping[str, Result]], baseline: str) -> list[Mapping[str, Result]]:
    """Leaves out the sizes on which only the baseline ran, unless that is so on all of them."""
    return [each for each in sizes if each.keys() - {baseline}] or [each for each in sizes if each]


def _has_places(race: Race) -> bool:
    """Says whether all ran in one batch, so that their places compare. A lost worker may cut a race in parts."""
    return len({row.batch_id for row in race.values()}) == 1 and all(row.standing for row in race.values())


def _mean_relative_times(sizes: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Returns each solution's mean time relative to each size's best, if it has a time on every size."""
    bests = [min(times.values()) for times in sizes]
    common = sorted(set.intersection(*map(set, sizes))) if sizes else []
    return {
        key: statistics.fmean(times[key] / best for times, best in zip(sizes, bests, strict=True)) for key in common
    }
