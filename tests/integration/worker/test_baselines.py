import os
import signal

import pytest

from kernelfarm_shared.spaces import Timing
from kernelfarm_worker.processes import announce
from kernelfarm_worker.sandbox.runner import Rig
from kernelfarm_worker.timing.baseline_turns import BASELINE
from tests.integration.worker.stage import measure, solution, task

PLAIN = {"WorkGroup": [4, 2, 1], "ThreadTile": [2, 2], "DepthU": 4}


@pytest.fixture
def escorted(cpu, monkeypatch):
    monkeypatch.setattr(cpu.sandbox, "_escorted", True)
    return cpu


def race(device, letters, size, **options):
    return task("race", letters, "TN", size, (solution(device, letters, "TN", **PLAIN),), **options)


def test_clblast_joins_the_races_of_the_types_that_it_has(escorted, binaries):
    tasks = [
        race(escorted, "S", (13, 9, 1, 21)),
        race(escorted, "S", (13, 9, 3, 21), data={"beta": 2, "offsets": [1, 2, 3, 3]}, timing=Timing(cache="cold")),
        race(escorted, "S", (13, 9, 1, 21), data={"beta": 1, "c_equals_d": True}),
        race(escorted, "BBS", (13, 9, 1, 21)),
    ]
    standings = [each.standing for each in measure(escorted, binaries, *tasks, time_limit_seconds=0)]
    assert [each.baseline for each in standings] == ["CLBlast", "CLBlast", "CLBlast", None]
    assert all(each.baseline_ns for each in standings[:3])


def race_beside_a_dying_library(rig, *arguments, escorted, **options):
    if escorted:
        announce(BASELINE, 10)
        os.kill(os.getpid(), signal.SIGKILL)
    return rig.race(*arguments, escorted=False, **options)


def test_a_library_that_crashes_costs_no_kernel(escorted, binaries, monkeypatch, request):
    monkeypatch.setenv("PYTHONPATH", str(request.config.rootpath))
    escorted.sandbox.close()
    monkeypatch.setattr(Rig, "race", race_beside_a_dying_library)
    [measurement] = measure(escorted, binaries, race(escorted, "S", (13, 9, 1, 21)), time_limit_seconds=0)
    assert (measurement.outcome, measurement.standing.baseline) == ("ok", None)
    assert not escorted.sandbox._escorted
