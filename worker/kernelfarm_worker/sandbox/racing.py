"""Runs one final race on a stopwatch, from the first lap to the verdicts."""

import math
import statistics
from collections.abc import Mapping, Sequence

from kernelfarm_shared.protocol import Outcome, Standing
from kernelfarm_shared.spaces import Timing, is_noise
from kernelfarm_worker.timing import race, sampling
from kernelfarm_worker.timing.baseline_turns import FIRST_CHOICE, Baseline, BaselineTurns, strongest_algorithms
from kernelfarm_worker.timing.crowding import Crowding, undisturbed_ns
from kernelfarm_worker.timing.sampling import SCREEN_TRAIN_NS, Timed
from kernelfarm_worker.timing.standings import median_interval, standing, standings
from kernelfarm_worker.timing.stopwatch import Stopwatch
from kernelfarm_worker.verdict import Verdict

# The start of a train costs a GPU a few microseconds, which is then under half a percent of a sample.
_RACE_TRAIN_NS = 1_000_000
_THROTTLED = "the card was throttled in every attempt, so these samples were kept; check its cooling and power"


def timed_verdict(timed: Timed, stopwatch: Stopwatch, place: Standing | None = None) -> Verdict:
    detail = _THROTTLED if timed.throttled else ""
    return Verdict(Outcome.OK, detail, timed, clock_mhz=stopwatch.clock_mhz, standing=place)


def interleaved_race(
    stopwatch: Stopwatch,
    names: Mapping[int, str],
    baseline: Baseline | None,
    timing: Timing,
    *,
    seconds_left: float,
    gpu: bool,
) -> dict[int, Verdict]:
    entrants = list(names)
    algorithms = strongest_algorithms(stopwatch, baseline, SCREEN_TRAIN_NS) if baseline else []
    times = _fit_trains(stopwatch, entrants + algorithms)
    times = {number: times[number] for number in entrants if number in times}
    length = race.length_for(list(times.values()), stopwatch.operations_per_unit, gpu=gpu)
    if seconds_left <= 0:
        length = race.hurried(length, gpu=gpu)
    if times:
        race.warm_up(stopwatch.lap, times, length.warm_up)
        length = race.length_after_warm_up(length, stopwatch.sensors.power_share)
    launches = timing.launches_per_sync * timing.syncs * timing.repeats
    fewest = math.ceil(launches / min(stopwatch.products[number] for number in entrants))
    turns = BaselineTurns(stopwatch.lap, stopwatch.products, algorithms)

    def run() -> race.RaceResult:
        stopwatch.forget_clocks()
        turns.start_over()
        return race.race(turns.lap, entrants, length, fewest, seconds_left, baseline_is_noise=turns.is_noise)

    crowding = Crowding()
    result = race.steady_race(run, length)
    running_share = 1 if gpu else crowding.running_share()

    def ends(number: int, samples: Sequence[int]) -> dict[str, int]:
        interval = median_interval(samples)
        low_ns = undisturbed_ns(int(interval.low), stopwatch.products[number], running_share)
        return {"low_ns": low_ns, "high_ns": int(interval.high)}

    beside: dict[str, object] = {}
    if any(is_noise(**ends(*each)) for each in turns.samples().items()):
        beside = {"baseline_was_noise": True}
    elif baseline and FIRST_CHOICE in (baseline_times := turns.times_ns()):
        beside = {
            "baseline": baseline.name,
            "baseline_ns": min(baseline_times.values()),
            "first_choice_ns": baseline_times[FIRST_CHOICE],
        }
    places = {
        number: place.model_copy(update=ends(number, result.samples[number]) | beside)
        for number, place in standings(result.samples, names).items()
    }
    timed = {
        number: Timed(race.kept_samples(samples, fewest), statistics.median_low(samples), result.throttled)
        for number, samples in result.samples.items()
    }
    return {number: timed_verdict(each, stopwatch, places[number]) for number, each in timed.items()}


def configured_race(stopwatch: Stopwatch, names: Mapping[int, str], timing: Timing) -> dict[int, Verdict]:
    timed = {number: sampling.as_configured(stopwatch, number, timing) for number in names}
    order = sorted(names, key=lambda number: (timed[number].time_ns, names[number]))
    return {
        number: timed_verdict(timed[number], stopwatch, standing(place, place == 1, timed[number].samples_ns))
        for place, number in enumerate(order, 1)
    }


def _fit_trains(stopwatch: Stopwatch, numbers: list[int]) -> dict[int, int]:
    """Returns a first time for each run. A lone product's time is mostly its start, so short ones take two steps."""
    times = stopwatch.times(numbers)
    if times and min(times.values()) < SCREEN_TRAIN_NS:
        stopwatch.fit_trains(times, SCREEN_TRAIN_NS)
        # A disturbed sample would make its train short for the whole race, so the lowest time counts.
        for _ in range(2):
            times |= {number: min(each, times.get(number, each)) for number, each in stopwatch.times(numbers).items()}
    stopwatch.fit_trains(times, _RACE_TRAIN_NS)
    return times
