"""Races on a simulated card, whose clock falls and swings, and whose samples have noise and outliers."""

import itertools
import math
import random
import statistics

import pytest

from kernelfarm_worker.timing.race import (
    BRIEF,
    COOL,
    HEATING,
    HURRIED,
    hurried,
    kept_samples,
    length_after_warm_up,
    length_for,
    race,
    steady_race,
)
from kernelfarm_worker.timing.sampling import screen
from kernelfarm_worker.timing.standings import standings
from kernelfarm_worker.timing.stopwatch import Lap, NoUsableTime

TRIALS = 200
MILLISECOND = 1_000_000


class SimulatedCard:
    def __init__(self, true_ns, seed, noise=0.015):
        self.true_ns = true_ns
        self.random = random.Random(seed)
        self.noise = noise
        self.now = 0.0
        self.orders = []

    def lap(self, order):
        self.orders.append(list(order))
        return Lap([self._run(number) for number in order], throttled=False)

    def drift(self):
        return 1 + 0.3 * min(self.now / 0.5, 1) + 0.03 * math.sin(60 * self.now)

    def _run(self, number):
        outlier = self.random.uniform(1.2, 3) if self.random.random() < 0.05 else 1
        time_ns = round(self.true_ns[number] * self.drift() * outlier * self.random.gauss(1, self.noise))
        self.now += time_ns / 1e9
        return time_ns

    def race(self, length=HEATING, fewest_rounds=1, lap=None):
        entrants = range(len(self.true_ns))
        return race(
            lap or self.lap, entrants, length, fewest_rounds, clock=lambda: self.now, shuffle=self.random.shuffle
        )

    def standings(self):
        return standings(steady_race(self.race, HEATING).samples, dict(enumerate("abcdefgh")))


def test_equal_kernels_are_tied():
    results = [SimulatedCard([MILLISECOND] * 3, seed).standings() for seed in range(TRIALS)]
    assert sum(all(each.tied_with_winner for each in result.values()) for result in results) >= 0.95 * TRIALS


def test_a_kernel_three_percent_faster_wins_outright():
    # It has the last name, so the rule for ties is against it.
    results = [
        SimulatedCard([MILLISECOND, MILLISECOND, 0.97 * MILLISECOND], seed).standings() for seed in range(TRIALS)
    ]
    outright = [
        result[2].place == 1 and sum(each.tied_with_winner for each in result.values()) == 1 for result in results
    ]
    assert sum(outright) >= 0.95 * TRIALS


def test_a_tie_goes_to_the_same_kernel_every_time():
    true_ns = [1.002 * MILLISECOND, MILLISECOND]
    assert all(SimulatedCard(true_ns, seed, noise=0.003).standings()[0].place == 1 for seed in range(30))


def test_the_reported_time_does_not_depend_on_where_in_its_swing_the_clock_starts():
    def reported(phase):
        card = SimulatedCard([MILLISECOND // 5] * 2, seed=1)
        card.drift = lambda: 1 if card.now < 0.8 else 1.15 + 0.08 * math.sin(2 * math.pi * (card.now + phase))
        return statistics.median(steady_race(card.race, HEATING).samples[0]) / (MILLISECOND // 5)

    assert [reported(phase / 5) for phase in range(5)] == pytest.approx([1.15] * 5, rel=0.015)


def test_a_heating_race_seldom_lets_the_card_rest():
    card = SimulatedCard([MILLISECOND // 5] * 2, seed=1)
    card.race(HEATING)
    assert len(card.orders) < 25


def test_a_steady_card_races_once():
    card = SimulatedCard([MILLISECOND] * 2, seed=1, noise=0.005)
    card.drift = lambda: 1
    steady_race(card.race, HEATING)
    assert card.now < 1.1


def test_only_busy_kernels_heat_a_card_and_short_ones_only_on_matrix_units():
    cases = (200_000, 10**9), (200_000, 10**6), (10_000, 10**6), (25_000, 130 * 10**6)
    assert [length_for([time_ns, None], operations, gpu=True) for time_ns, operations in cases] == [
        HEATING,
        COOL,
        BRIEF,
        HEATING,
    ]


def test_a_long_race_keeps_samples_from_end_to_end_and_as_many_as_the_config_asked_for():
    assert kept_samples(range(20_000), 1) == range(0, 20_000, 20)
    assert len(kept_samples(range(20_000), 15_000)) >= 15_000


def test_a_clear_loser_is_dropped_early_and_the_order_varies():
    card = SimulatedCard([MILLISECOND, MILLISECOND, 2 * MILLISECOND], seed=1)
    samples = card.race().samples
    assert len(samples[2]) < len(samples[0]) / 4
    assert len({tuple(order[:2]) for order in card.orders}) > 1


def test_a_budget_comes_before_a_configs_count_of_samples():
    card = SimulatedCard([MILLISECOND] * 2, seed=1)
    race(card.lap, [0, 1], BRIEF, 20_000, seconds_left=1, clock=lambda: card.now)
    assert 1 <= card.now < 1.1


@pytest.mark.parametrize("length", [BRIEF, hurried(BRIEF, gpu=True)])
def test_one_disturbed_lap_does_not_decide_the_time_of_a_short_kernel(length):
    card = SimulatedCard([MILLISECOND] * 2, seed=1)

    def lap(order):
        card.lap(order)
        return Lap([3500 if len(card.orders) == 2 else 3860] * len(order), throttled=False)

    assert [statistics.median(each) for each in card.race(length, lap=lap).samples.values()] == [3860, 3860]


def test_a_race_after_the_budget_still_reports_the_sustained_speed():
    card, length = SimulatedCard([MILLISECOND] * 2, seed=1), hurried(HEATING, gpu=True)
    card.now = length.warm_up
    assert statistics.median(card.race(length).samples[0]) == pytest.approx(1.3 * MILLISECOND, rel=0.05)
    assert card.now < 0.7


def test_a_config_gets_its_samples_however_brief_the_pace():
    samples = SimulatedCard([MILLISECOND, 2 * MILLISECOND], seed=1).race(HURRIED, fewest_rounds=50).samples
    assert min(map(len, samples.values())) >= 50


def test_throttled_and_impossible_samples_are_left_out():
    card = SimulatedCard([MILLISECOND] * 2, seed=1)

    def troubled(order):
        times = card.lap(order).times_ns
        if len(card.orders) % 3 == 0:
            return Lap([100 * each for each in times], throttled=True)
        return Lap([None, *times[1:]], throttled=False) if len(card.orders) % 2 else Lap(times, throttled=False)

    result = card.race(lap=troubled)
    assert not result.throttled
    assert all(MILLISECOND / 2 < each < 10 * MILLISECOND for times in result.samples.values() for each in times)


def test_a_card_that_is_always_throttled_still_finishes_and_says_so():
    card = SimulatedCard([MILLISECOND] * 2, seed=1)
    assert card.race(lap=lambda order: Lap(card.lap(order).times_ns, throttled=True)).throttled


def test_a_broken_timer_ends_the_race():
    with pytest.raises(NoUsableTime):
        SimulatedCard([MILLISECOND], seed=1).race(lap=lambda order: Lap([None] * len(order), throttled=False))


def test_slow_evictions_do_not_lengthen_a_race():
    card = SimulatedCard([20_000] * 2, seed=0)

    def lap(order):
        card.now += 0.06 * len(order)
        return Lap(card.lap(order).times_ns, throttled=False, overhead_ns=60 * MILLISECOND)

    assert [len(each) for each in card.race(BRIEF, lap=lap).samples.values()] == [3, 3]
    assert len(screen(lap, 0, None, gpu=True).samples_ns) == 2


@pytest.mark.parametrize(("power_share", "length"), [(0.6, COOL), (0.97, HEATING), (None, HEATING)])
def test_only_a_card_that_is_known_to_be_far_from_its_power_limit_is_spared_the_long_race(power_share, length):
    assert length_after_warm_up(HEATING, lambda: power_share) is length


def test_one_outlier_does_not_make_a_hurried_race_look_like_noise_and_real_noise_ends_it_soon():
    def hurried(times):
        now = itertools.count(step=0.01)
        return race(lambda order: Lap([next(times) for _ in order], False), [0], HURRIED, clock=lambda: next(now))

    disturbed = hurried(itertools.chain([4 * MILLISECOND, 8 * MILLISECOND], itertools.repeat(4 * MILLISECOND)))
    assert standings(disturbed.samples, {0: "a"})[0].high_ns == 4 * MILLISECOND
    assert len(hurried(itertools.cycle([4 * MILLISECOND, 12 * MILLISECOND])).samples[0]) < 40


def test_a_loser_stays_until_an_outlier_has_left_its_interval():
    times = {
        0: itertools.repeat(9 * MILLISECOND),
        1: itertools.chain([90 * MILLISECOND], itertools.repeat(30 * MILLISECOND)),
    }
    now = itertools.count(step=0.01)
    result = race(lambda order: Lap([next(times[x]) for x in order], False), [0, 1], COOL, clock=lambda: next(now))
    assert standings(result.samples, {0: "a", 1: "b"})[1].high_ns == 30 * MILLISECOND


def test_a_cpu_warms_up_only_for_short_kernels():
    assert [length_for([time_ns], 1, gpu=False).warm_up for time_ns in (MILLISECOND, 500 * MILLISECOND)] == [0.03, 0]
