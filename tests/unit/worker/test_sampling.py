import pytest

from kernelfarm_worker.timing.sampling import screen
from kernelfarm_worker.timing.stopwatch import Lap, NoUsableTime


def laps(*times):
    remaining = iter(times)
    return lambda order: Lap([next(remaining) for _ in order], throttled=False)


def test_a_kernel_far_behind_is_timed_once():
    assert screen(laps(2_000_000), 0, best_ns=1_000_000, gpu=True).samples_ns == [2_000_000]


def test_a_contender_is_timed_again_and_an_outlier_does_not_count():
    timed = screen(laps(1_200_000, 1_000_000, 9_000_000, 1_010_000), 0, best_ns=1_000_000, gpu=True)
    assert (len(timed.samples_ns), timed.time_ns) == (4, 1_010_000)


def test_a_cpu_whose_second_core_joins_late_is_screened_at_its_full_speed():
    times = [860_000] * 12 + [450_000] * 6 + [700_000] * 6
    assert screen(laps(*times), 0, best_ns=650_000, gpu=False).time_ns == 450_000


@pytest.mark.parametrize(("time_ns", "count"), [(1000, 24), (10_000_000, 4), (90_000_000, 1)])
def test_a_cpus_screen_is_short(time_ns, count):
    assert len(screen(laps(*[time_ns] * 99), 0, best_ns=1000, gpu=False).samples_ns) == count


def test_an_impossible_time_is_taken_again():
    assert screen(laps(None, 5_000_000), 0, best_ns=1_000_000, gpu=True).time_ns == 5_000_000
    with pytest.raises(NoUsableTime):
        screen(laps(None, None, None), 0, best_ns=None, gpu=True)
