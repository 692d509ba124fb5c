"""What only an NVIDIA card can show."""

import subprocess
import sys

import pytest

from kernelfarm_shared.spaces import Timing
from kernelfarm_worker.host.calibration import calibrate
from kernelfarm_worker.host.devices import NoDeviceError, devices_to_tune_on
from kernelfarm_worker.host.occupancy import Occupancy
from kernelfarm_worker.timing.sensors import Sensors
from tests.integration.worker.plain_kernels import faulty
from tests.integration.worker.scripted import measure, solution, task, wait_until

pytestmark = pytest.mark.gpu

VECTOR = {"WorkGroup": [16, 16, 1], "ThreadTile": [8, 8], "DepthU": 8}
MMA = {"MatrixInstruction": [8, 16, 16, 1, 1, 2, 1, 2, 2], "DepthU": 64}
WGMMA = {"MatrixInstruction": [64, 64, 16, 1, 1, 1, 1, 1, 1], "DepthU": 128}

OTHER_USER = """
import time, pyopencl as cl
device = cl.get_platforms()[%d].get_devices()[%d]
queue = cl.CommandQueue(cl.Context([device]))
source = "kernel void spin(global volatile int *x) { for (int i = 0; i < 100000; i++) *x += 1; }"
spin, cell = cl.Program(queue.context, source).build().spin, cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 4)
end = time.monotonic() + 8
while time.monotonic() < end:
    spin(queue, (1,), (1,), cell).wait()
"""


@pytest.fixture(scope="module")
def card():
    try:
        cards = devices_to_tune_on("nvidia")
    except NoDeviceError:
        pytest.skip("needs an NVIDIA card")
    yield cards[0]
    for each in cards:
        each.close()


def test_every_path_of_the_card_is_proved(card):
    assert card.environment.architecture == card.listing.claimed_architecture()
    assert calibrate(card).calibration.clock_mhz > 0


@pytest.mark.parametrize("letters", ["H", "HSS", "BBS", "F8B8SS", "F8F8S"])
def test_every_path_passes_the_finalist_checks_at_its_true_precision(card, binaries, letters):
    solutions = tuple(solution(card, letters, "TN", **each) for each in (VECTOR, MMA, WGMMA))
    tasks = [task("race", letters, "TN", size, solutions) for size in [(2048, 2048, 1, 16384), (24, 16, 1, 8192)]]
    measurements = measure(card, binaries, *tasks, time_limit_seconds=0)
    assert [(each.outcome, each.detail) for each in measurements] == [("ok", "")] * 6


def test_a_kernel_ties_with_itself(card, binaries):
    twins = (solution(card, "S", "NT", **VECTOR),) * 2
    measurements = measure(card, binaries, task("race", "S", "NT", (4096, 4096, 1, 4096), twins))
    assert all(each.standing.tied_with_winner and each.clock_mhz for each in measurements)


@pytest.mark.usefixtures("plain_kernels")
def test_a_write_into_a_guard_band_shows(card, binaries):
    measurements = measure(
        card, binaries, task("screen", "H", "NN", (9, 7, 1, 33), faulty("write past the end", "none"))
    )
    assert [each.outcome for each in measurements] == ["wrong_result", "ok"]


def test_another_user_is_noticed_and_so_is_its_leaving(card):
    card.sandbox.start()
    occupancy = Occupancy(Sensors(card.slot), lambda: 1 + card.pool.processes)
    assert occupancy.other_user() is None
    with subprocess.Popen(
        [sys.executable, "-c", OTHER_USER % (card.listing.platform_index, card.listing.device_index)]
    ):
        wait_until(occupancy.other_user, seconds=10)
    wait_until(lambda: occupancy.other_user() is None, seconds=10)


@pytest.mark.parametrize(
    ("letters", "transposes", "batch"),
    [("BBS+bias", "TN", 1), ("F8HS+scales", "TN", 1), ("S", "NT", 3), ("D", "NN", 1), ("H", "TT", 1), ("C", "CN", 1)],
)
@pytest.mark.parametrize("cache", ["warm", "cold"])
def test_cublas_joins_the_race(card, binaries, monkeypatch, letters, transposes, batch, cache):
    monkeypatch.setattr(card.sandbox, "_with_baselines", True)
    solutions = (solution(card, letters, transposes),)
    race = task("race", letters, transposes, (512, 256, batch, 384), solutions, timing=Timing(cache=cache))
    [measurement] = measure(card, binaries, race)
    assert measurement.standing.baseline == "cuBLAS"
    assert measurement.standing.baseline_version
    assert measurement.standing.baseline_ns <= measurement.standing.first_choice_ns
