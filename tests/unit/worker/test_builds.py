from concurrent.futures import Future

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.resolve import resolve
from kernelfarm_runtime.binary_cache import BinaryCache
from kernelfarm_shared.architectures import GENERIC
from kernelfarm_worker.building.builds import Builds
from tests.integration.worker.scripted import task


class SlowPool(list):
    def submit(self, kernel, size):
        self.append(Future())
        return self[-1]


def screen(*depths):
    solutions = [resolve(ProblemType.from_letters("S", "NN"), {"DepthU": each}, GENERIC).to_json() for each in depths]
    return task("screen", "S", "NN", (8, 8, 1, 8), solutions)


def test_a_batch_takes_over_the_builds_that_were_started_for_it_and_calls_off_the_others(tmp_path):
    pool = SlowPool()
    early, own = (Builds(GENERIC, pool, BinaryCache(tmp_path, "environment")) for _ in range(2))
    early.start_all([screen(4, 8)])
    own.start_all([screen(8, 16), screen(8, 16)], early)
    assert [each.cancelled() for each in pool] == [True, False, False]
    assert own.unfinished() == pool[1:]
