import numpy as np

from kernelfarm_worker.benches.gemm.baselines.choice import agrees
from kernelfarm_worker.timing.baseline_turns import Escort
from kernelfarm_worker.timing.stopwatch import Lap


class Steady:
    name = "vendor"

    def __init__(self, time_ns):
        self.time_ns, self.runs = time_ns, 0

    def times_ns(self, runs):
        self.runs += runs
        return [self.time_ns] * runs


def after_laps(baseline, count):
    escort = Escort(lambda order: Lap([100] * len(order), False), baseline, 10)
    for _ in range(count):
        escort.lap([0, 1] * 2)
    return escort


def test_a_baseline_runs_as_often_as_an_entrant_unless_it_is_slower():
    fast, slow = Steady(90), Steady(1000)
    assert (after_laps(fast, 100).time_ns, after_laps(slow, 100).time_ns) == (90, 1000)
    assert (fast.runs, slow.runs) == (200, 20)


def test_the_samples_of_a_warm_up_race_do_not_count():
    escort = after_laps(baseline := Steady(50), 100)
    escort.start_over()
    baseline.time_ns = 70
    escort.lap([0])
    assert escort.time_ns == 70


def test_a_library_that_computes_something_else_is_no_baseline():
    ours = np.array([1, -2, 3, np.inf], np.float16)
    assert agrees(ours, ours * np.float16(1.01))
    assert not agrees(ours, ours[[1, 0, 2, 3]])
    assert not agrees(ours, np.zeros(4))
    assert not agrees(ours, np.full(4, np.nan))
