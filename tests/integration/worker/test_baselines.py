import os
import signal
import time

import pytest

from kernelfarm_shared.spaces import Timing
from kernelfarm_worker.processes import announce
from kernelfarm_worker.sandbox import runner as runner_module
from kernelfarm_worker.sandbox.runner import Runner
from kernelfarm_worker.timing.baseline_turns import FIRST_CHOICE
from kernelfarm_worker.verdict import Verdict
from tests.integration.worker.scripted import ScriptedCoordinator, measure, solution, task

PLAIN = {"WorkGroup": [4, 2, 1], "ThreadTile": [2, 2], "DepthU": 4}


@pytest.fixture
def device(cpu, monkeypatch):
    monkeypatch.setattr(cpu.sandbox, "_with_baselines", True)
    return cpu


def race(device, letters, size, **options):
    return task("race", letters, "TN", size, (solution(device, letters, "TN", **PLAIN),), **options)


def had_clblast(standing):
    """A machine that runs tests is often too busy for the baseline to get a time."""
    return standing.baseline == "CLBlast" or standing.baseline_was_noise


def test_clblast_joins_the_races_of_the_types_that_it_has(device, binaries):
    tasks = [
        race(device, "S", (13, 9, 1, 21)),
        race(device, "S", (13, 9, 3, 21), data={"beta": 2, "offsets": [1, 2, 3, 3]}, timing=Timing(cache="cold")),
        race(device, "S", (13, 9, 1, 21), data={"beta": 1, "c_equals_d": True}),
        race(device, "BBS", (13, 9, 1, 21)),
    ]
    standings = [each.standing for each in measure(device, binaries, *tasks)]
    assert list(map(had_clblast, standings)) == [True, True, True, False]
    assert {each.baseline_version for each in standings} == {device.sandbox.baseline_version()} != {None}
    assert all(each.first_choice_ns == each.baseline_ns > 0 for each in standings if each.baseline)


def race_beside_a_dying_library(runner, trial, entrants, *, with_baseline, **options) -> dict[int, Verdict]:
    if with_baseline and trial.setup.size[0] == 13:
        announce(FIRST_CHOICE, 10)
        os.kill(os.getpid(), signal.SIGKILL)
    return runner.race(trial, entrants, with_baseline=with_baseline, **options)


def test_a_library_that_crashes_costs_only_that_races_baseline(device, binaries, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath), prepend=os.pathsep)
    device.sandbox.close()
    monkeypatch.setattr(Runner, "race", race_beside_a_dying_library)
    tasks = [race(device, "S", (m, 9, 1, 21)) for m in (13, 14)]
    first, second = measure(device, binaries, *tasks)
    assert (first.outcome, had_clblast(first.standing), had_clblast(second.standing)) == ("ok", False, True)
    assert first.standing.baseline_version is None


def race_beside_a_slow_library(runner, trial, entrants, **options) -> dict[int, Verdict]:
    runner._bench(trial.setup).baseline = lambda *_, **__: time.sleep(1)
    return runner.race(trial, entrants, **options)


def test_the_start_of_a_library_counts_as_compiling(device, binaries, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath), prepend=os.pathsep)
    device.sandbox.close()
    monkeypatch.setattr(Runner, "race", race_beside_a_slow_library)
    # The second batch has nothing of its own to compile.
    for _ in range(2):
        measure(device, binaries, race(device, "S", (15, 9, 1, 21)), coordinator=(coordinator := ScriptedCoordinator()))
    assert coordinator.reports[-1].spent.compiling >= 1


def race_beside_a_hanging_library(runner, trial, entrants, **options) -> dict[int, Verdict]:
    runner_module._BASELINE_START_SECONDS = 0.5, 120
    runner._bench(trial.setup).baseline = lambda *_, **__: time.sleep(600)
    return runner.race(trial, entrants, **options)


@pytest.mark.timeout(100)
def test_under_a_budget_a_library_that_hangs_is_given_up_once(device, binaries, monkeypatch, request, caplog):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath), prepend=os.pathsep)
    device.sandbox.close()
    monkeypatch.setattr(Runner, "race", race_beside_a_hanging_library)
    monkeypatch.setattr(device.sandbox, "_baseline_rests_until", 0)
    raced = measure(device, binaries, *[race(device, "S", (13, 9, 1, 21))] * 2, time_limit_seconds=1)
    assert [(each.outcome, had_clblast(each.standing)) for each in raced] == [("ok", False)] * 2
    assert caplog.text.count("goes on without a baseline") == 1
