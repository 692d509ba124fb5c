import pytest

from kernelfarm_worker.timing.sampling import screen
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
