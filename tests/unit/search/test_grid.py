from collections import Counter
from itertools import islice

import pytest

from kernelfarm_server.search.grid import Grid


@pytest.mark.parametrize("shape", [(1,), (2,), (4, 4), (17,), (3, 1, 5, 7)])
def test_a_shuffle_is_a_permutation(shape):
    assert sorted(Grid(shape).shuffled(5)) == list(Grid(shape).in_order())


def test_the_start_of_a_shuffle_covers_every_axis_evenly():
    points = list(islice(Grid((4,) * 12).shuffled(5), 2000))
    for indices in zip(*points, strict=True):
        assert all(400 < count < 600 for count in Counter(indices).values())
