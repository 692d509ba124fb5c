"""Kernels broken on purpose each get their outcome, and the batch goes on."""

import pytest

from kernelfarm_shared.protocol import Outcome, Receipt
from kernelfarm_shared.spaces import Timing
from kernelfarm_worker.host.calibration import calibrate
from kernelfarm_worker.verdict import Verdict
from tests.integration.worker.plain_kernels import faulty
from tests.integration.worker.scripted import ScriptedCoordinator, measure, task

pytestmark = pytest.mark.usefixtures("plain_kernels")

SMALL = 9, 7, 1, 33
WITH_GAPS = 9, 7, 1, 5503, 12, 10, 11, 5505
PROJECTED = 301, 259, 1, 3, 304, 301, 301, 3


def screen(size, *faults, **options):
    return task("screen", "H", "NN", size, faulty(*faults), **options)


def race(*faults, **options):
    return task("race", "H", "NN", SMALL, faulty(*faults), **options)


@pytest.mark.parametrize("size", [WITH_GAPS, PROJECTED])
def test_wrong_kernels(cpu, binaries, size):
    expected = {
        "last term dropped": "exact check",
        "wrong edge": "is nan",
        "reads a partial sum too early": "is nan",
        "read past the end": "is nan",
        "write past the end": "wrote outside D",
        "write before the start": "wrote outside D",
        "write between columns": "wrote outside D",
    }
    *wrong, sound = measure(cpu, binaries, screen(size, *expected, "none"))
    for measurement, detail in zip(wrong, expected.values(), strict=True):
        assert (measurement.outcome, measurement.time_ns) == ("wrong_result", None)
        assert detail in measurement.detail
    assert sound.outcome == "ok"


def test_kernels_that_never_give_an_answer(cpu, binaries, monkeypatch):
    monkeypatch.setattr(cpu.sandbox, "deadline_seconds", lambda operations: 8)
    expected = {
        "endless loop": "timeout",
        "crash": "crash",
        "syntax error": "compile_error",
        "unknown to the generator": "compile_error",
        "too many threads": "launch_error",
        "none": "ok",
    }
    measurements = measure(cpu, binaries, screen(SMALL, *expected))
    assert [each.outcome for each in measurements] == list(expected.values())
    assert "Segmentation fault" in measurements[1].detail


def test_timed_data_does_not_weaken_the_check(cpu, binaries):
    data = {"a": 0, "b": 0, "c": 0, "alpha": 0, "beta": 0}
    measurements = measure(cpu, binaries, screen(SMALL, "last term dropped", "none", data=data))
    assert [each.outcome for each in measurements] == ["wrong_result", "ok"]


def test_the_finalist_checks_stop_what_a_screen_lets_through_and_the_runner_up_wins(cpu, binaries):
    faults = "reads C when beta is 0", "overflows on large inputs", "slow"
    measurements = measure(cpu, binaries, screen(SMALL, *faults), race(*faults))
    assert [each.outcome for each in measurements] == ["ok"] * 3 + ["wrong_result"] * 2 + ["ok"]
    assert "NaN in C" in measurements[3].detail
    assert "2^" in measurements[4].detail
    assert measurements[5].standing.place == 1


def test_a_crash_in_a_race_costs_one_entrant(cpu, binaries):
    crashed, winner = measure(cpu, binaries, race("crashes on zeros", "none", data={"a": 0, "b": 0}))
    assert (crashed.outcome, winner.standing.place) == ("crash", 1)


def test_a_crash_of_the_yardstick_is_not_the_candidates(cpu, binaries):
    [measurement] = measure(cpu, binaries, screen(SMALL, "none", yardstick=faulty("crash")[0]))
    assert (measurement.outcome, measurement.yardstick_ns) == ("ok", None)


def test_sizes_that_cannot_run_are_skipped(cpu, binaries):
    overlapping = 9, 7, 1, 33, 5, 9, 9, 33
    too_large, overlap = measure(cpu, binaries, screen((2 * 10**5, 10**5, 1, 8), "none"), screen(overlapping, "none"))
    assert too_large.outcome == overlap.outcome == "skipped"
    assert "need 76,29" in too_large.detail
    assert f"{cpu.memory_bytes >> 20:,} MiB" in too_large.detail
    assert "D overlap" in overlap.detail


def test_a_card_that_gets_a_good_kernel_wrong_blames_no_candidate(cpu, binaries, monkeypatch):
    monkeypatch.setattr(cpu.sandbox, "screen", lambda *_: Verdict(Outcome.WRONG_RESULT))
    assert measure(cpu, binaries, screen(SMALL, "none", "slow"), screen(WITH_GAPS, "none")) == []
    assert calibrate(cpu).calibration.time_ns is None


def test_a_card_whose_memory_is_taken_is_only_busy(cpu, monkeypatch):
    monkeypatch.setattr(cpu.sandbox, "screen", lambda *_: Verdict(Outcome.LAUNCH_ERROR, "out of memory"))
    heartbeat = calibrate(cpu)
    assert (heartbeat.state, heartbeat.calibration) == ("busy", None)


def test_a_race_that_is_no_longer_wanted_is_broken_off(cpu, binaries):
    class Cancelling(ScriptedCoordinator):
        def report(self, batch_id, report):
            super().report(batch_id, report)
            return Receipt(proceed=len(self.reports) < 3)

    endless = Timing(protocol="config", syncs=100_000, sleep_percent=10**6)
    assert measure(cpu, binaries, race("none", timing=endless), coordinator=Cancelling()) == []
    assert measure(cpu, binaries, screen(SMALL, "none"))[0].outcome == "ok"
