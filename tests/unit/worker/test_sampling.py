import pytest

from kernelfarm_shared.spaces import Timing
from kernelfarm_worker.timing.sampling import as_configured, screen
from kernelfarm_worker.timing.stopwatch import Lap, NoUsableTime


def laps(*times):
    remaining = iter(times)
    return lambda order: Lap([next(remaining) for _ in order], throttled=False)


def test_a_kernel_far_behind_is_timed_once():
    assert screen(laps(2_000_000), 0, best_ns=1_000_000).samples_ns == [2_000_000]


def test_a_contender_is_timed_again_and_an_outlier_does_not_count():
    timed = screen(laps(1_200_000, 1_000_000, 9_000_000, 1_010_000), 0, best_ns=1_000_000)
    assert (len(timed.samples_ns), timed.time_ns) == (4, 1_010_000)


def test_an_impossible_time_is_taken_again():
    assert screen(laps(None, 5_000_000), 0, best_ns=1_000_000).time_ns == 5_000_000
    with pytest.raises(NoUsableTime):
        screen(laps(None, None, None), 0, best_ns=None)


def test_the_config_protocol_keeps_the_best_mean_and_no_warm_up():
    timing = Timing(protocol="config", warmups=1, launches_per_sync=2, syncs=2, repeats=2)
    timed = as_configured(laps(1, 10, 20, 30, 100, 1, 50, 50, 50, 50), 0, timing)
    assert timed.samples_ns == [10, 20, 30, 100, 50, 50, 50, 50]
    assert timed.time_ns == 40
