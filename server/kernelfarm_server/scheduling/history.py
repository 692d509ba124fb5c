"""Chooses the earlier experiments that a search learns from, and restates them in its own axes."""

import math
from collections.abc import Sequence

from kernelfarm_server.scheduling.target import Target
from kernelfarm_server.store import history
from kernelfarm_server.store.database import Database, Row
from kernelfarm_shared.canonical import Json, canonical_json, digest
from kernelfarm_shared.spaces import Axis, Point

_EXPERIMENTS_CONSIDERED = 500
_EXPERIMENTS_USED = 4
_POINTS_USED = 2000


def describe_axes(axes: Sequence[Axis]) -> list[Json]:
    return [{"name": axis.name, "values": [canonical_json(value) for value in axis.values]} for axis in axes]


def axis_names_digest(axes: Sequence[Axis]) -> str:
    return digest([axis.name for axis in axes])


def earlier_experiments(
    database: Database, run_id: int, environment_id: str, axes: Sequence[Axis], target: Target
) -> list[dict[Point, float]]:
    def distance(other: Row) -> float:
        sizes = sum(abs(math.log2((a + 1) / (b + 1))) for a, b in zip(target.size, other.size, strict=False))
        return sizes + 4 * int(other.problem_id != target.problem_id) + 2 * int(other.environment_id != environment_id)

    with database.read() as connection:
        similar = history.similar_experiments(connection, axis_names_digest(axes), run_id, _EXPERIMENTS_CONSIDERED)
        latest_of_each = {other.experiment: other for other in reversed(similar)}
        experiments = [
            restate(
                history.timed_points(connection, other.sweep_id, other.target_id, _POINTS_USED),
                history.axes_of(connection, other.sweep_id),
                describe_axes(axes),
            )
            for other in sorted(latest_of_each.values(), key=distance)[:_EXPERIMENTS_USED]
        ]
    return [each for each in experiments if each]


def restate(timed: Sequence[Row], old_axes: list[Json], new_axes: list[Json]) -> dict[Point, float]:
    """Restates timed points in new axes.

    A point with a value that the new axes lack is left out, unless that axis offers no choice anyway.
    """
    moves = []
    for old, new in zip(old_axes, new_axes, strict=True):
        index_of = {value: index for index, value in enumerate(new["values"])}
        moves.append([index_of.get(value, 0 if len(index_of) == 1 else -1) for value in old["values"]])
    restated: dict[Point, float] = {}
    for old_point, time in timed:
        point = tuple(move[index] for move, index in zip(moves, old_point, strict=True))
        if -1 not in point:
            restated.setdefault(point, time)
    return restated
