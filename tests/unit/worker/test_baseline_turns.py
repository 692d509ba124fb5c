from collections import Counter

import numpy as np

from kernelfarm_worker.benches.gemm.baselines.choice import agrees
from kernelfarm_worker.timing.baseline_turns import FIRST_CHOICE, Baseline, BaselineTurns, strongest_algorithms
from tests.unit.worker.simulated_backend import Device


def turns_after(laps, baseline_ns):
    device = Device({0: 100, 1: 100, FIRST_CHOICE: baseline_ns})
    turns = BaselineTurns(device.stopwatch.lap, device.stopwatch.products, [FIRST_CHOICE])
    for _ in range(laps):
        assert turns.lap([0, 1] * 2).times_ns == [100] * 4
    return turns, device


def test_a_baseline_runs_as_often_as_an_entrant_unless_it_is_slower():
    (fast, with_fast), (slow, with_slow) = turns_after(100, 90), turns_after(100, 1000)
    assert (fast.times_ns(), slow.times_ns()) == ({FIRST_CHOICE: 90}, {FIRST_CHOICE: 1000})
    assert (Counter(with_fast.trains)[FIRST_CHOICE], Counter(with_slow.trains)[FIRST_CHOICE]) == (197, 19)


def test_the_samples_of_a_warm_up_race_do_not_count():
    turns, device = turns_after(100, 50)
    turns.start_over()
    device.times_ns[FIRST_CHOICE] = 70
    turns.lap([0])
    assert turns.times_ns() == {FIRST_CHOICE: 70}


def test_the_first_choice_and_the_fastest_other_algorithm_race():
    device = Device({-1: 5000, -2: 4800, -3: 4000, -4: 4100, -5: 90_000}, start_ns=3000)
    baseline = Baseline("vendor", [device.run(number) for number in device.times_ns])
    assert strongest_algorithms(device.stopwatch, baseline, 200_000) == [FIRST_CHOICE, -3]


def test_a_library_that_computes_something_else_is_no_baseline():
    ours = np.array([1, -2, 3, np.inf], np.float16)
    assert agrees(ours, ours * np.float16(1.01))
    assert not agrees(ours, ours[[1, 0, 2, 3]])
    assert not agrees(ours, np.zeros(4))
    assert not agrees(ours, np.full(4, np.nan))
