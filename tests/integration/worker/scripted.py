"""A coordinator that hands out given batches, and ways to make them."""

import queue
import threading
import time

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.resolve import resolve
from kernelfarm_runtime.binary_cache import BinaryCache
from kernelfarm_shared.protocol import Batch, DeviceStatus, Receipt, Task
from kernelfarm_shared.spaces import Timing
from kernelfarm_worker.host.batches import BatchRun
from kernelfarm_worker.host.data_cache import DataCache


class ScriptedCoordinator:
    def __init__(self, *batches):
        self.batches = queue.SimpleQueue()
        for batch in batches:
            self.batches.put(batch)
        self.state = "ready"
        self.heartbeats, self.claims, self.reports = [], [], []

    def enrol(self, enrolment):
        self.enrolment = enrolment
        return DeviceStatus(id=1, state=self.state)

    def heartbeat(self, device_id, heartbeat):
        self.heartbeats.append(heartbeat)
        return DeviceStatus(id=1, state=self.state)

    def claim(self, device_id, claim):
        try:
            return self.batches.get(timeout=min(claim.wait_seconds, 0.2))
        except queue.Empty:
            return None
        finally:
            self.claims.append(claim)

    def report(self, batch_id, report):
        self.reports.append(report)
        return Receipt()

    @property
    def measurements(self):
        return [each for report in self.reports for each in report.measurements]


def task(purpose, letters, transposes, size, solutions, **options):
    problem = ProblemType.from_letters(letters, transposes).to_problem()
    options = {"timing": Timing(), "data": {}} | options
    return Task(purpose=purpose, problem=problem, size=size, solutions=solutions, **options)


def batch_of(*tasks, **options):
    return Batch(id=7, fencing_token=3, tasks=tasks, **{"lease_seconds": 30} | options)


def solution(device, letters, transposes, **parameters):
    return resolve(ProblemType.from_letters(letters, transposes), parameters, device.environment.architecture).to_json()


def measure(device, folder, *tasks, coordinator=None, **options):
    coordinator = coordinator or ScriptedCoordinator()
    cache = BinaryCache(folder, device.environment.id)
    BatchRun(
        batch_of(*tasks, **options), device, coordinator, cache, DataCache(folder, coordinator), threading.Event()
    ).run()
    return sorted(coordinator.measurements, key=lambda each: (each.task, each.solution))


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
