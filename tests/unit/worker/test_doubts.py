from dataclasses import replace

import pytest

from kernelfarm_shared.protocol import Outcome, Standing
from kernelfarm_worker.sandbox.doubts import IMPOSSIBLE, believed
from kernelfarm_worker.timing.sampling import Timed
from kernelfarm_worker.verdict import Verdict

PLACE = Standing(place=1, tied_with_winner=True, low_ns=4, high_ns=6)
HONEST = Verdict(Outcome.OK, timed=Timed([4, 5, 6], 5), yardstick_ns=7, clock_mhz=1000, standing=PLACE)


@pytest.mark.parametrize(
    "forged",
    [
        {"outcome": Outcome.REJECTED},
        {"timed": None},
        {"timed": Timed([], 5)},
        {"timed": Timed([5], 0)},
        {"timed": Timed([1 << 60], 5)},
        {"yardstick_ns": -1},
        {"clock_mhz": 1 << 40},
    ],
)
def test_a_verdict_that_the_server_would_refuse_is_a_crash(forged):
    assert believed(replace(HONEST, **forged), 1, timed=True) is IMPOSSIBLE


def test_a_verdict_keeps_only_what_its_process_can_know():
    standing = PLACE.model_copy(update={"baseline": "\0"})
    forged = replace(HONEST, timing_seconds=1e30, baseline_start_seconds=1e30, standing=standing)
    verdict = believed(forged, 2, timed=True)
    assert (verdict, verdict.timing_seconds, verdict.baseline_start_seconds) == (HONEST, 2, 0)
    assert believed(replace(HONEST, outcome=Outcome.CRASH), 2, timed=True) == Verdict(Outcome.CRASH)
