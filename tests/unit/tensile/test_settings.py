import pytest

from kernelfarm_kinds.gemm.timed_data import Fill, TimedData
from kernelfarm_kinds.tensile.candidates import group_space
from kernelfarm_shared.architectures import GENERIC
from kernelfarm_shared.spaces import Timing
from tests.unit.tensile.configs import mistake_with, read


def test_a_config_starts_from_the_defaults_of_tensile():
    settings = read().settings
    assert settings.timing == Timing(sleep_percent=300)
    assert settings.timed_data == TimedData(a=Fill.RANDOM, b=Fill.RANDOM, c=Fill.RANDOM, alpha=Fill.TWO, beta=Fill.TWO)


def test_timing_follows_the_globals():
    given = "NumWarmups: 2, EnqueuesPerSync: 3, SyncsPerBenchmark: 4, NumBenchmarks: 0, SleepPercent: 5, FlushCount: 9"
    expected = Timing(cache="cold", warmups=2, launches_per_sync=3, syncs=4, repeats=1, sleep_percent=5)
    assert read(settings=given).settings.timing == expected


def test_an_operand_without_a_fill_of_its_own_takes_the_shared_one():
    data = read(settings="DataInitTypeA: 12, DataInitTypeAB: 1").settings.timed_data
    assert (data.a, data.b) == (Fill.SINE, Fill.ONE)


def test_a_type_without_beta_is_timed_with_beta_zero():
    config = read(problem="DataType: s, Batched: True, UseBeta: False")
    assert group_space(config, config.groups[0], GENERIC).timed_data.beta is Fill.ZERO


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("PinClocks: True, Device: 1", "PinClocks, Device (the farm never changes a card's settings"),
        ("NumElementsToValidate: 0", "every kernel is validated"),
        ("DataInitTypeA: 5", "times kernels on infinities"),
        ("numWarmups: 3", "Did you mean 'NumWarmups'?"),
        ("MinimumRequiredVersion: 5.0.0", "read as Tensile 4.44"),
    ],
)
def test_a_setting_that_does_not_do_what_it_says_gets_a_note(settings, expected):
    (note,) = read(settings=settings).notes
    assert note.startswith("a.yaml:1: ")
    assert expected in note


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ("DataInitTypeA: 21", "a fill code from -1 to 20"),
        ("DataInitTypeC: -1", "a fill code from 0 to 20"),
        ("DataInitTypeBeta: 11", "a pattern for a matrix"),
        ("NumWarmups: -1", "a whole number from 0"),
        ("MinimumRequiredVersion: 4.2", "three numbers"),
    ],
)
def test_a_bad_setting_is_refused(settings, expected):
    assert expected in mistake_with(settings=settings)
