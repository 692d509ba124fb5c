import numpy as np
from scipy.spatial.distance import pdist

from kernelfarm_server.search.features import Features, roundest_values
from kernelfarm_shared.spaces import Axis


def columns(*values):
    return Features([Axis("axis", values)]).encode(np.arange(len(values))[:, None]).features.T


def test_numbers_are_spaced_by_ratio_in_whatever_order_they_are_listed():
    np.testing.assert_allclose(columns(16, 1, 2), [[1, 0, 0.25]])


def test_numbers_without_a_logarithm_are_spaced_by_rank():
    np.testing.assert_allclose(columns(-1, 0, 64), [[0, 0.5, 1]])
    np.testing.assert_allclose(columns(False, True), [[0, 1]])


def test_strings_are_equally_far_apart():
    assert len(set(pdist(columns("a", "b", "c", "d").T))) == 1


def test_many_strings_stay_distinct_in_few_columns():
    encoded = columns(*map(str, range(500)))
    assert len(encoded) == 9
    assert pdist(encoded.T).min() > 0


def test_a_shape_gives_its_sides_and_its_area():
    np.testing.assert_allclose(columns((2, 8), [8, 2], (8, 8)), [[0, 1, 1], [1, 0, 1], [0, 0, 1]])


def test_a_mapping_gives_each_parameter_that_varies_once():
    values = [{"depth": depth, "twice": 2 * depth, "fixed": 1, "tile": [4, 4]} for depth in (8, 16, 32)]
    np.testing.assert_allclose(columns(*values), [[0, 0.5, 1]])


def test_values_of_mixed_kinds_stay_distinct():
    encoded = columns(1, 4, "auto", None, [], [4, 4], [4, 4, 2], {"a": 1}, {"a": 1, "b": "x"})
    assert np.isfinite(encoded).all()
    assert pdist(encoded.T).min() > 0


def test_sizes_that_are_not_powers_of_two_are_set_apart():
    np.testing.assert_allclose(columns(0, 32, 48, 64, 96)[1], [0, 0, 1, 0, 1])
    assert len(columns(0.5, 1.5, 3.0)) == 1


def test_the_roundest_values_hold_the_most_powers_of_two():
    assert roundest_values([-1, 0, 1, 3, 64, 96, "auto"]) == [0, 1, 2, 4, 6]
    assert roundest_values([(3, 6), (3, 4), (5, 5)]) == [1]
    assert roundest_values([3, 5]) == [0, 1]


def test_magnitude_grows_with_the_product_of_the_numbers_and_ignores_names():
    axes = [Axis("x", (1, 2, 4)), Axis("y", (32, 16, 8)), Axis("layout", ("row", "column"))]
    points = np.array(list(np.ndindex(3, 3, 2)))
    products = np.log([axes[0].values[x] * axes[1].values[y] for x, y, _ in points])
    expected = (products - products.mean()) / products.std()
    np.testing.assert_allclose(Features(axes).encode(points).magnitudes, expected, atol=1e-12)
