"""A train's start costs a few microseconds, which no application pays for each product."""

import itertools
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from kernelfarm_shared.spaces import Timing, is_noise
from kernelfarm_worker.sandbox.racing import interleaved_race
from kernelfarm_worker.timing.baseline_turns import Baseline
from kernelfarm_worker.timing.crowding import Crowding
from kernelfarm_worker.timing.sampling import as_configured, fit_screen_train, screen
from kernelfarm_worker.timing.stopwatch import Runnable
from tests.unit.worker.simulated_backend import Device

START_NS = 4400


def test_a_race_reports_the_time_of_one_product_among_many_and_both_times_of_the_baseline():
    device = Device({0: 3100, 1: 3300, -1: 4900, -2: 4500, -3: 6000}, START_NS)
    baseline = Baseline("cuBLAS", [device.run(number) for number in (-1, -2, -3)])
    verdicts = interleaved_race(device.stopwatch, {0: "b", 1: "a"}, baseline, Timing(), seconds_left=0, gpu=True)
    standing = verdicts[0].standing
    assert (standing.place, standing.baseline) == (1, "cuBLAS")
    times = verdicts[0].timed.time_ns, standing.baseline_ns, standing.first_choice_ns
    assert times == pytest.approx((3100, 4500, 4900), rel=0.01)


def raced(times_ns, baseline_ns, *, gpu=True):
    """Races two kernels beside a baseline whose trains take these times in turn."""
    device = Device(times_ns | {-1: 0})
    queue_lap = device.queue_lap

    def changing(trains, before_each):
        device.times_ns[-1] = next(baseline_ns) if [-1] in trains else 0
        return queue_lap(trains, before_each)

    device.queue_lap = changing
    baseline = Baseline("library", [device.run(-1)])
    verdicts = interleaved_race(device.stopwatch, {0: "a", 1: "b"}, baseline, Timing(), seconds_left=0, gpu=gpu)
    return verdicts[0].standing, verdicts[1].standing


def test_a_baseline_that_is_noise_has_no_time_but_one_outlier_does_no_harm():
    slow, times = 50_000_000, {0: 4_000_000, 1: 5_000_000}
    noisy, _ = raced(times, itertools.cycle([slow, 3 * slow]))
    assert (noisy.baseline_was_noise, noisy.baseline_ns, noisy.high_ns) == (True, None, 4_000_000)
    disturbed, _ = raced(times, itertools.chain([slow, slow, 3 * slow], itertools.repeat(slow)))
    assert (disturbed.baseline_was_noise, disturbed.baseline_ns) == (False, slow)


@pytest.mark.parametrize(("gpu", "doubted"), [(False, True), (True, False)])
def test_on_a_crowded_cpu_long_kernels_are_noise_however_even_their_samples(monkeypatch, gpu, doubted):
    monkeypatch.setattr(Crowding, "running_share", lambda _: 0.5)
    short, long = raced({0: 1_000_000, 1: 30_000_000}, itertools.repeat(50_000_000), gpu=gpu)
    assert [is_noise(each.low_ns, each.high_ns) for each in (short, long)] == [False, doubted]
    assert short.baseline_was_noise == doubted


def test_another_process_on_the_same_core_is_noticed():
    cores = os.sched_getaffinity(0)
    spin = "import time; print(flush=True)\nwhile time.process_time() < 2: pass"
    os.sched_setaffinity(0, [min(cores)])
    try:
        with subprocess.Popen([sys.executable, "-c", spin], stdout=subprocess.PIPE) as other:
            other.stdout.readline()
            crowding, end = Crowding(), time.thread_time() + 0.1
            while time.thread_time() < end:
                pass
            other.kill()
    finally:
        os.sched_setaffinity(0, cores)
    assert crowding.running_share() < 0.66


@pytest.mark.parametrize(("cores", "share"), [(1, 1), (2, 0.5)])
def test_threads_that_wait_only_for_each_other_are_not_crowded(monkeypatch, cores, share):
    readings = iter([{}, {"first": (500, 500), "second": (500, 500)}])
    monkeypatch.setattr("kernelfarm_worker.timing.crowding._ran_and_waited_ns", readings.__next__)
    monkeypatch.setattr("kernelfarm_worker.timing.crowding.usable_cores", lambda: cores)
    monkeypatch.setattr("kernelfarm_worker.timing.crowding.time", SimpleNamespace(monotonic_ns=[1000, 0].pop))
    assert Crowding().running_share() == share


@pytest.mark.parametrize("best_ns", [None, 3000])
def test_screens_rank_close_kernels_as_a_race_does(best_ns):
    device, screened = Device({0: 3100, 1: 3200, 2: 3050}, START_NS), {}
    for number in device.times_ns:
        fit_screen_train(device.stopwatch, number, best_ns)
        screened[number] = screen(device.stopwatch.lap, number, best_ns, gpu=True).time_ns
    assert sorted(screened, key=screened.get) == [2, 0, 1]
    assert screened[0] == pytest.approx(3100, rel=0.06)


class DeviceWithCache(Device):
    """Run 0 has evict-first loads: it is fast only if run 1 has filled the cache since that was emptied."""

    def __init__(self):
        super().__init__({0: 7000, 1: 7800}, evict=self.evict)
        self.is_filled = False

    def evict(self):
        self.is_filled = False

    def queue_lap(self, trains, before_each):
        times = []
        for place, train in enumerate(trains):
            if before_each:
                before_each(place)
            misses = 0 if self.is_filled else len(train) if train[0] == 0 else 1
            self.is_filled |= train[0] == 1
            times.append(self.times_ns[train[0]] * len(train) + 4000 * misses)
        self.now_ns += sum(times)
        return lambda: times


def test_a_warm_kernel_finds_in_the_cache_only_what_it_keeps_there_itself():
    stopwatch = DeviceWithCache().stopwatch
    verdicts = interleaved_race(stopwatch, {0: "a", 1: "b"}, None, Timing(), seconds_left=0, gpu=True)
    assert [each.timed.time_ns for each in verdicts.values()] == [11_000, 7800]


def test_a_long_kernel_is_screened_with_no_extra_run():
    device = Device({0: 9_000_000})
    fit_screen_train(device.stopwatch, 0, 1_000_000)
    assert screen(device.stopwatch.lap, 0, 1_000_000, gpu=True).time_ns == 9_000_000
    assert device.lengths == [1]


def test_the_config_protocol_launches_exactly_as_it_says_and_keeps_no_warm_up():
    device = Device({0: 1000}, start_ns=600)
    device.stopwatch.add(0, Runnable(lambda place: [0], longest_train=4))
    timing = Timing(protocol="config", warmups=1, launches_per_sync=6, syncs=2, repeats=2)
    timed = as_configured(device.stopwatch, 0, timing)
    assert device.lengths == [1, 4, 2, 4, 2] * 2
    assert timed.samples_ns == ([1150] * 4 + [1300] * 2) * 4
    assert timed.time_ns == 1200
