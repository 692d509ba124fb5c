"""What every strategy promises to the scheduler."""

import itertools
import subprocess
import sys

import pytest

from kernelfarm_server.search import Strategy, make_search
from kernelfarm_shared.spaces import Axis

AXES = [Axis("tile", (1, 2, 4, 8, 16)), Axis("layout", ("row", "column", "block")), Axis("depth", (0, 1, 2, 3, 4, 5))]
POINTS = list(itertools.product(range(5), range(3), range(6)))

every_strategy = pytest.mark.parametrize("strategy", Strategy)


def admissible(point):
    return sum(point) % 3 != 0


def cost(point):
    return None if point[2] == 5 else 1.0 + sum(point)


def drain(search, count=7):
    """Tells each batch only after the next has been asked for, as a busy farm does."""
    asked, untold = [], []
    while points := search.ask(count):
        for point in untold:
            search.tell(point, cost(point))
        asked += points
        untold = points
    return asked


@every_strategy
@pytest.mark.parametrize("history", [[], [{point: 20.0 - sum(point) for point in POINTS[::2]}]])
def test_proposes_each_admissible_point_once(strategy, history):
    search = make_search(strategy, AXES, seed=1, admissible=admissible, history=history)
    assert sorted(drain(search)) == list(filter(admissible, POINTS))
    assert search.ask(1) == []


@every_strategy
def test_first_points_lead_unless_they_are_repeats_inadmissible_or_outside(strategy):
    first_points = [(4, 2, 1), (0, 0, 0), (4, 2, 1), (9, 0, 1), (1, 0), (1, 1, 0), (2, 0, 0)]
    search = make_search(
        strategy, AXES, seed=1, admissible=admissible, first_points=first_points, history=[{(0, 0, 1): 1.0}]
    )
    assert search.ask(2) == [(4, 2, 1), (1, 1, 0)]
    assert search.ask(5)[0] == (2, 0, 0)


@every_strategy
def test_resumes_from_points_that_it_never_asked_for(strategy):
    told = list(filter(admissible, POINTS))[::2]
    search = make_search(strategy, AXES, seed=1, admissible=admissible, first_points=told[:3])
    for point in told:
        search.tell(point, cost(point))
    assert sorted(drain(search) + told) == list(filter(admissible, POINTS))


@pytest.mark.parametrize("strategy", [Strategy.RANDOM, Strategy.MODEL])
def test_the_seed_decides_the_order(strategy):
    first, again, other = (drain(make_search(strategy, AXES, seed=seed, admissible=admissible)) for seed in (1, 1, -2))
    assert first == again != other


def test_exhaustive_follows_the_axes():
    assert drain(make_search(Strategy.EXHAUSTIVE, AXES, seed=1, admissible=lambda _: True)) == POINTS
    whole = make_search(Strategy.EXHAUSTIVE, AXES, seed=1, admissible=lambda _: True, to_the_end=True)
    assert drain(whole) == POINTS[::-1]


@every_strategy
@pytest.mark.parametrize(("axes", "points"), [([], [()]), ([Axis("one", (7,))], [(0,)]), ([Axis("none", ())], [])])
def test_tiny_spaces(strategy, axes, points):
    search = make_search(strategy, axes, seed=1, admissible=lambda _: True, history=[dict.fromkeys(points, 1.0)])
    assert search.ask(0) == []
    assert search.ask(5) == points
    assert search.ask(5) == []


@every_strategy
def test_a_space_with_nothing_admissible_is_used_up(strategy):
    assert make_search(strategy, AXES, seed=1, admissible=lambda _: False, history=[{(0, 0, 1): 1.0}]).ask(5) == []


@every_strategy
@pytest.mark.parametrize("outcome", [None, 3.0, 0.0, float("nan"), float("inf")])
def test_goes_on_when_costs_say_nothing(strategy, outcome):
    search = make_search(strategy, AXES, seed=1, admissible=admissible, history=[{(0, 0, 1): 1.0}])
    for _ in range(3):
        points = search.ask(10)
        assert len(points) == 10
        for point in points:
            search.tell(point, outcome)


@every_strategy
def test_a_vast_space_is_neither_listed_nor_touched_until_asked(strategy):
    checked = []

    def one_in_twenty(point):
        checked.append(point)
        return hash(point) % 20 == 0

    axes = [Axis(str(number), tuple(range(10))) for number in range(25)]
    search = make_search(strategy, axes, seed=1, admissible=one_in_twenty)
    assert not checked
    for _ in range(3):
        points = search.ask(10)
        assert len(points) == 10
        for point in points:
            search.tell(point, 1.0 + sum(point))
    assert len(checked) < 3000


@every_strategy
def test_refuses_a_cost_for_a_point_outside_the_space(strategy):
    with pytest.raises(ValueError, match=r"\(5, 0, 0\) is not a point"):
        make_search(strategy, AXES, seed=1, admissible=admissible).tell((5, 0, 0), 1.0)


def test_scipy_is_not_imported_before_a_model_is_fitted():
    script = """
import sys
from kernelfarm_server.search import Strategy, make_search
from kernelfarm_shared.spaces import Axis
points = make_search(Strategy.MODEL, [Axis("a", tuple(range(99)))], seed=1, admissible=bool).ask(8)
print(len(points), "scipy" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["8", "False"]
