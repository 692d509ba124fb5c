import time

import pytest

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.registry import kind_named
from kernelfarm_shared.protocol import LeaseLost, Receipt
from kernelfarm_shared.spaces import Timing
from tests.integration.worker.plain_kernels import faulty
from tests.integration.worker.scripted import ScriptedCoordinator, measure, solution, task

SMALL = 9, 7, 1, 33


@pytest.mark.parametrize(("letters", "transposes"), [("D", "TN"), ("BBS", "NT"), ("F8B8B8S", "TT")])
def test_generated_kernels_pass_the_gate_on_awkward_layouts(cpu, binaries, letters, transposes):
    parameters = solution(cpu, letters, transposes, WorkGroup=[4, 4, 1], ThreadTile=[2, 2], DepthU=4)
    sizes = [
        (13, 9, 2, 21, 15, 15, 30, 25),
        (1100, 70, 1, 5),
        (5, 4, 1, 0),
        # A is shared by the batch, and the matrices of C and D are interleaved.
        (8, 8, 3, 8, 24, 24, 8, 8, 8, 8, 0, 64),
    ]
    data = {"c_equals_d": True, "beta": 1}
    tasks = [task("race", letters, transposes, size, (parameters,), data=data) for size in sizes]
    measurements = measure(cpu, binaries, *tasks, time_limit_seconds=0)
    assert [(each.outcome, each.detail) for each in measurements] == [("ok", "")] * len(sizes)
    problem = ProblemType.from_letters(letters, transposes).to_problem()
    kernel = kind_named("gemm").kernel(problem, parameters, cpu.environment.architecture)
    assert {each.kernel_hash for each in measurements} == {kernel.hash}


@pytest.mark.parametrize(
    ("letters", "transposes"), [("Z", "CN"), ("I8", "NT"), ("4xi8", "TN"), ("X", "NN"), ("F8HS+bias+scales", "TN")]
)
def test_other_types_pass_the_gate_at_odd_offsets(cpu, binaries, letters, transposes):
    parameters = solution(cpu, letters, transposes, WorkGroup=[4, 2, 1], ThreadTile=[2, 2], DepthU=4)
    data = {"offsets": [1, 2, 3, 5]}
    tasks = [
        task("race", letters, transposes, size, (parameters,), data=data) for size in ((13, 9, 2, 21), (0, 9, 1, 4))
    ]
    assert [each.outcome for each in measure(cpu, binaries, *tasks, time_limit_seconds=0)] == ["ok", "skipped"]


@pytest.mark.usefixtures("plain_kernels")
class TestWithPlainKernels:
    def test_a_screen_and_a_race(self, cpu, binaries):
        solutions, size = faulty("slow", "none"), (30, 30, 1, 200)
        coordinator = ScriptedCoordinator()
        screened, _, slow, fast = measure(
            cpu,
            binaries,
            task("screen", "H", "NN", size, solutions, yardstick=solutions[1]),
            task("race", "H", "NN", size, solutions, timing=Timing(syncs=20, cache="cold")),
            coordinator=coordinator,
        )
        assert screened.yardstick_ns > 0
        assert (fast.standing.place, slow.standing.place) == (1, 2)
        assert min(len(fast.samples_ns), len(slow.samples_ns)) >= 20
        assert fast.standing.low_ns <= fast.time_ns <= fast.standing.high_ns
        assert [each.final for each in coordinator.reports].index(True) == len(coordinator.reports) - 1
        assert min(coordinator.reports[-1].spent.validating, coordinator.reports[-1].spent.timing) > 0

    def test_the_config_protocol_takes_exactly_its_samples(self, cpu, binaries):
        timing = Timing(protocol="config", warmups=2, launches_per_sync=3, syncs=2, repeats=2, sleep_percent=100)
        tasks = [task(purpose, "H", "NN", SMALL, faulty("none"), timing=timing) for purpose in ("screen", "race")]
        assert [len(each.samples_ns) for each in measure(cpu, binaries, *tasks)] == [12, 12]

    def test_past_the_time_limit_only_races_run(self, cpu, binaries):
        tasks = [task(purpose, "H", "NN", SMALL, faulty("none")) for purpose in ("screen", "race")]
        assert [each.task for each in measure(cpu, binaries, *tasks, time_limit_seconds=0)] == [1]

    def test_a_cached_binary_is_not_compiled_again(self, cpu, binaries, monkeypatch):
        screen = task("screen", "H", "NN", SMALL, faulty("none"))
        measure(cpu, binaries, screen)
        monkeypatch.setattr(cpu.pool, "submit", lambda kernel: pytest.fail("compiled again"))
        assert measure(cpu, binaries, screen)[0].outcome == "ok"

    def test_the_lease_is_renewed_while_nothing_is_finished(self, cpu, binaries, monkeypatch):
        screen = cpu.sandbox.screen
        monkeypatch.setattr(cpu.sandbox, "screen", lambda *arguments: time.sleep(1) or screen(*arguments))
        coordinator = ScriptedCoordinator()
        only = task("screen", "H", "NN", SMALL, faulty("none"))
        measure(cpu, binaries, only, coordinator=coordinator, lease_seconds=0.3)
        assert sum(not each.measurements for each in coordinator.reports) >= 3

    @pytest.mark.parametrize("lease_lost", [False, True])
    def test_a_batch_that_is_no_longer_wanted_ends(self, cpu, binaries, lease_lost):
        class Cancelling(ScriptedCoordinator):
            def report(self, batch_id, report):
                super().report(batch_id, report)
                if lease_lost:
                    raise LeaseLost
                return Receipt(proceed=False)

        coordinator = Cancelling()
        endless = task("screen", "H", "NN", SMALL, faulty("none") * 20_000)
        assert len(measure(cpu, binaries, endless, coordinator=coordinator)) < 20_000
        assert coordinator.reports[-1].final is not lease_lost
