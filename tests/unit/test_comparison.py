from uuid import uuid4

import pytest

from kernelfarm_shared.comparison import compare
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.spaces import Timing
from kernelfarm_shared.views import WinnerView

OLD, NEW = "card-00000000", "card-11111111"


def winner(job, environment, side, time_ns, noise=10, method=2, data=None, **timing):
    return WinnerView.model_construct(
        job=job,
        environment=environment,
        problem_type="S",
        size=(side, side, 1, side),
        time_ns=time_ns,
        low_ns=time_ns - noise,
        high_ns=time_ns + noise,
        measurement=uuid4(),
        doubt=None,
        timing=Timing(**timing),
        conditions=Timing(**timing).conditions(environment, data or {}, method),
    )


def among(*winners):
    """The last is the newest."""

    def find(wanted):
        of_job = (each for each in reversed(winners) if wanted.job in (None, each.job))
        return (each for each in of_job if wanted.environment in (None, each.environment))

    return find


def test_ratios_come_worst_first_and_noise_is_no_regression():
    first = (winner(1, OLD, side, 1000) for side in (1, 2, 3, 4))
    second = winner(2, NEW, 1, 500), winner(2, NEW, 2, 2000), winner(2, NEW, 3, 1250, noise=300)
    compared = compare("1", "2", among(*first, *second))
    assert [(each.ratio, each.is_worse_by(0.05)) for each in compared.sizes] == [(0.5, True), (0.8, False), (2, False)]
    assert (compared.sizes[0].low, compared.sizes[0].high) == (990 / 2010, 1010 / 1990)
    assert compared.geometric_mean.ratio == pytest.approx(0.8 ** (1 / 3))
    assert [each.size[0] for each in compared.only_in_a] == [4]


@pytest.mark.parametrize(("a", "b", "interval"), [("1", "2", (990 / 7500, 1)), ("2", "1", (1, 7500 / 990))])
def test_a_time_that_is_noise_is_neither_faster_nor_slower_and_counts_as_not_measured(a, b, interval):
    compared = compare(a, b, among(winner(1, OLD, 1, 1000), winner(2, OLD, 1, 5000, noise=2500)))
    assert [(each.low, each.high) for each in compared.sizes] == [interval]
    assert "too busy to time on, so neither side is faster. Run 'kernelfarm retime 2'" in compared.gaps[0]


def test_environments_are_paired_with_themselves_or_must_be_named():
    times = {(1, OLD): 100, (1, NEW): 200, (2, OLD): 400, (2, NEW): 200, (3, "other-22222222"): 50}
    find = among(*(winner(*place, 1, time_ns) for place, time_ns in times.items()))

    def ratios(a, b):
        return [each.ratio for each in compare(a, b, find).sizes]

    assert (ratios("1", "2"), ratios(OLD, NEW), ratios(f"1@{NEW}", "3")) == ([0.25, 1], [2], [4])
    for a, message in {"1": f"Choose from 1@{OLD}", "9": "has no winners", "-1": "not a job"}.items():
        with pytest.raises(InputError, match=message):
            compare(a, "3", find)


def test_times_that_were_taken_alike_are_paired():
    cold, once = winner(2, OLD, 1, 300, cache="cold"), winner(4, NEW, 1, 100, noise=0, protocol="config")
    find = among(winner(1, OLD, 1, 100), cold, winner(3, NEW, 1, 100), once)
    assert (compare(OLD, NEW, find).geometric_mean.ratio, compare(OLD, NEW, find).notes) == (1, [])
    assert "one sample" in compare("4", "4", find).notes[-1]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"cache": "cold"}, "a cold cache against a warm cache"),
        ({"data": {"a": "zero"}}, "data with A zero against the usual data"),
        (
            {"protocol": "config", "launches_per_sync": 4},
            r"as the config says \(EnqueuesPerSync 4\) against kernels timed in turns",
        ),
        ({"method": 1}, "one by one by version 0.1.0 against launches timed back to back.*kernelfarm retime 1"),
    ],
)
def test_unlike_conditions_get_no_ratio(other, message):
    unlike = winner(1, OLD, 1, 100, **other), winner(2, OLD, 1, 900)
    with pytest.raises(InputError, match=message):
        compare("1", "2", among(*unlike))
    compared = compare("1", "2", among(*unlike, winner(1, OLD, 2, 100), winner(2, OLD, 2, 200)))
    assert ([each.ratio for each in compared.sizes], [each.a.size[0] for each in compared.unlike]) == ([0.5], [1])
