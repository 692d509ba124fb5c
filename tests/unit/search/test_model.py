"""The model on a made-up space of 11 million points, of which one in 16 is admissible."""

import math
import random

import numpy as np
import pytest

from kernelfarm_server.search import Strategy, make_search
from kernelfarm_server.search.acquisition import choose_batch
from kernelfarm_server.search.evidence import Evidence
from kernelfarm_shared.spaces import Axis

SIDES = (1, 2, 4, 8, 16)
AXES = [
    Axis("tile", tuple((rows, columns) for rows in SIDES for columns in SIDES)),
    Axis("group", tuple({"depth": 8 * side, "cached": cached} for side in SIDES for cached in (False, True))),
    Axis("layout", ("row", "column", "block")),
    *(Axis(f"idle {number}", SIDES) for number in range(6)),
]
BEST = (17, 5, 2, 0, 1, 1, 1, 1, 1)


def admissible(point):
    return (point[3] + point[4]) % 4 == 1 and point[5] < 2 and point[6] < 3


def cost(point):
    (rows, columns), group, layout = (axis.values[index] for axis, index in zip(AXES[:3], point, strict=False))
    misfit = sum(math.log2(ratio) ** 2 for ratio in (rows / 8, columns / 4, group["depth"] / 32))
    return 1 + 0.2 * misfit + 0.5 * (not group["cached"]) + 0.3 * (layout != "block")


def run(evaluations, *, strategy=Strategy.MODEL, history=(), cost=cost, seed=3):
    search = make_search(strategy, AXES, seed=seed, admissible=admissible, history=history)
    costs = {}
    while len(costs) < evaluations:
        for point in search.ask(8):
            costs[point] = cost(point)
            search.tell(point, costs[point])
    return costs


def test_finds_the_best_point_where_random_search_does_not():
    def runs_that_find_it(strategy):
        return sum(min(run(48, strategy=strategy, seed=seed).values()) == cost(BEST) for seed in range(6))

    assert runs_that_find_it(Strategy.MODEL) >= 5
    assert runs_that_find_it(Strategy.RANDOM) == 0


def test_turns_away_from_failures():
    costs = run(80, cost=lambda point: None if point[2] < 2 else cost(point))
    assert list(costs.values())[40:].count(None) < 40 / 3


def test_starts_with_the_best_admissible_point_of_each_experiment():
    forbidden, other = (17, 5, 2, 0, 0, 0, 0, 0, 0), (3, 3, 0, 1, 0, 0, 0, 0, 0)
    history = [{other: 9e6, forbidden: 1e6, BEST: 2e6}, {}, {(99,): 0.1, BEST: math.nan, other: 0.5}]
    assert list(run(8, history=history))[:2] == [BEST, other]


def test_history_of_a_similar_problem_saves_most_of_the_search():
    def with_another_layout(point):
        return 1000 * cost((*point[:2], (point[2] + 1) % 3, *point[3:]))

    assert min(run(24, history=[run(96, cost=with_another_layout)]).values()) == cost(BEST)


def test_recovers_from_history_that_is_backwards():
    backwards = {point: 1 / time for point, time in run(200, strategy=Strategy.RANDOM).items()}
    assert min(run(120, history=[backwards]).values()) == cost(BEST)


def test_a_batch_avoids_twins_of_its_own_and_of_pending_points():
    twins = np.kron(np.eye(3), np.ones((2, 2)))
    rows = choose_batch(np.zeros(6), twins, [np.zeros(6)] * 2, best=0, noise=0.01, pending=1)
    assert sorted(row // 2 for row in rows) == [1, 2]


def test_a_long_search_is_sampled_without_losing_its_fastest_slow_or_latest_points():
    speeds = {(index,): index / 1000 for index in random.Random(1).sample(range(1000), 1000)}
    kept = Evidence.sample(speeds, 1).points[:, 0].tolist()
    assert len(kept) <= 200
    assert kept[:3] == [999, 998, 997]
    assert kept[-1] < 50
    assert list(speeds)[-1][0] in kept


SIZES = [Axis("threads", tuple(range(16, 257, 16))), Axis("rows", tuple(range(1, 9))), Axis("unroll", (1, 2, 3, 4, 8))]


def sizes(point):
    return [axis.values[index] for axis, index in zip(SIZES, point, strict=True)]


def test_starts_with_powers_of_two_that_differ_from_each_other():
    search = make_search(Strategy.MODEL, SIZES, seed=1, admissible=lambda _: True)
    starts = np.array([sizes(point) for _ in range(4) for point in search.ask(1)])
    assert set(starts.flat) <= {2**power for power in range(9)}
    assert min(len(set(column)) for column in starts.T) >= 3


@pytest.mark.parametrize("powers_of_two", ["slow", "failing", "inadmissible"])
def test_finds_a_best_point_without_any_power_of_two(powers_of_two):
    def is_round(point):
        return sizes(point)[0].bit_count() == 1

    def cost(point):
        if powers_of_two == "failing" and is_round(point):
            return None
        return 1 + sum(math.log2(size / best) ** 2 for size, best in zip(sizes(point), (96, 5, 3), strict=True))

    search = make_search(
        Strategy.MODEL, SIZES, seed=1, admissible=lambda point: powers_of_two != "inadmissible" or not is_round(point)
    )
    tried = []
    for _ in range(15):
        for point in search.ask(4):
            search.tell(point, cost(point))
            tried.append(sizes(point))
    assert [96, 5, 3] in tried


@pytest.mark.parametrize("batch", [1, 8])
def test_every_fourth_choice_changes_one_axis_of_the_fastest_point(batch):
    costs = run(16, strategy=Strategy.RANDOM)
    search = make_search(Strategy.MODEL, AXES, seed=1, admissible=admissible)
    for point, time in costs.items():
        search.tell(point, time)
    chosen = np.array([point for _ in range(16 // batch) for point in search.ask(batch)])
    assert (chosen[::4] != min(costs, key=costs.get)).sum(axis=1).tolist() == [1, 1, 1, 1]
