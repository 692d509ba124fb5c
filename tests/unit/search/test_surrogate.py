import numpy as np
from scipy.optimize import approx_fprime

from kernelfarm_server.search.features import Encoded
from kernelfarm_server.search.surrogate import Settings, Surrogate, learn_settings, misfit


def random_points(count, seed):
    random = np.random.default_rng(seed)
    return Encoded(random.random((count, 3)), random.normal(size=count))


def wave(points):
    return np.sin(5 * points.features[:, 0])


def test_the_gradient_of_the_misfit_matches_its_differences():
    points = random_points(20, seed=1)
    logarithms = np.log([0.7, 0.3, 1.0, 2.0, 0.05])
    differences = approx_fprime(logarithms, lambda at: misfit(points, wave(points), Settings.from_logarithms(at))[0])
    gradient = misfit(points, wave(points), Settings.from_logarithms(logarithms))[1]
    np.testing.assert_allclose(gradient, differences, rtol=1e-4)


def test_learns_which_feature_matters_and_predicts_new_points():
    known, new = random_points(60, seed=1), random_points(30, seed=2)
    settings = learn_settings(known, wave(known), None)
    assert 2 * settings.length_scales[0] < settings.length_scales[1:].min()
    np.testing.assert_allclose(Surrogate(known, wave(known), settings).mean(new), wave(new), atol=0.1)


def test_is_surer_of_timed_points_than_of_distant_ones():
    known = random_points(10, seed=1)
    surrogate = Surrogate(known, wave(known))
    distant = Encoded(known.features + 10, known.magnitudes)
    assert surrogate.mean_and_variance(known)[1].max() < surrogate.noise
    variance = surrogate.mean_and_variance(distant)[1]
    assert variance.min() > 1
    np.testing.assert_allclose(surrogate.mean_and_covariance(distant)[1].diagonal(), variance)


def test_a_trend_in_magnitude_carries_over_to_distant_points_in_either_direction():
    known = random_points(30, seed=1)
    distant = Encoded(np.full((2, 3), 10.0), np.array([-2.0, 2.0]))
    for slope in (-1, 1):
        small, large = Surrogate(known, slope * known.magnitudes).mean(distant)
        assert abs((large - small) / 4 - slope) < 0.05
