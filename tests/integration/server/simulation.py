"""A real store and scheduler, stepped by hand, with cards that make their timings up."""

import json
from functools import cache

from kernelfarm_kinds.gemm_kind.submission import config_submission
from kernelfarm_kinds.registry import kind_named
from kernelfarm_kinds.releases.archive import unpack
from kernelfarm_kinds.releases.views import ReleaseRequest
from kernelfarm_server import dispatch, queries, submitting
from kernelfarm_server.farm import Farm
from kernelfarm_server.releasing import Releases
from kernelfarm_server.scheduling.loop import Scheduler
from kernelfarm_server.store import schema
from kernelfarm_shared.architectures import GENERIC
from kernelfarm_shared.canonical import canonical_json
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.jobs import JobOptions
from kernelfarm_shared.protocol import Calibration, Enrolment, Heartbeat, Measurement, Report, Standing
from kernelfarm_shared.spaces import Problem
from kernelfarm_shared.views import MeasurementFilter


def config(sizes=((64, 64, 1, 64), (96, 32, 1, 16)), data_type="s", **forks):
    """By default 6 kernels on 2 sizes."""
    forks = forks or {"DepthU": [4, 8, 16], "PrefetchGlobalRead": [0, 1]}
    group = {
        "ForkParameters": [{name: values} for name, values in ({"WorkGroup": [[8, 8, 1]]} | forks).items()],
        "BenchmarkFinalParameters": [{"ProblemSizes": [{"Exact": size} for size in sizes]}],
    }
    problem_type = {"OperationType": "GEMM", "DataType": data_type, "TransposeB": True, "Batched": True}
    return json.dumps({"BenchmarkProblems": [[problem_type, group]]}).encode()


LARGE = config(
    [(16 * n, 64, 1, 64) for n in range(1, 30)], DepthU=[4, 8, 16], WorkGroupMapping=[1, 2, 4, 8], LdsPadA=[0, 1, 2, 4]
)


def enrolment(slot="0", model="Card A", driver="1", device_type="gpu", clblast=None, baseline_version=None, units=8):
    facts = {"compute_units": units, "os": "none", "compiler": "1", "architecture": GENERIC}
    environment = Environment(device_model=model, device_type=device_type, driver=driver, **facts)
    environments = [environment, *([environment.model_copy(update={"architecture": clblast})] if clblast else [])]
    return Enrolment(
        versions=dispatch.VERSIONS,
        host="host",
        slot=slot,
        memory_bytes=1 << 30,
        environments=environments,
        baseline_version=baseline_version,
    )


def usual_time(solution):
    """DepthU 8 with a prefetch is the fastest, and all are close."""
    return 1000 + 10 * abs(solution["DepthU"] - 8) - 5 * solution["PrefetchGlobalRead"]


@cache
def _kernel_hash(problem, solution, architecture):
    problem = Problem.model_validate_json(problem)
    return kind_named(problem.kind).kernel(problem, json.loads(solution), architecture).hash


class Card:
    """`judge` gives a solution's time, or the name of a bad outcome."""

    def __init__(self, farm, judge=lambda task, solution: usual_time(solution), **facts):
        self.farm, self.judge = farm, judge
        self.id = dispatch.enrol(farm, "worker", enrolment(**facts)).id
        self.architectures = {"gemm": GENERIC, "clblast": facts.get("clblast")}
        self.batches = []
        self.baseline = {}
        if version := facts.get("baseline_version"):
            times = {"baseline_ns": 900, "first_choice_ns": 1990}
            self.baseline = {"baseline": "cuBLAS", "baseline_version": version, **times}

    def claim(self):
        batch, _ = dispatch.claim(self.farm, "worker", self.id, dispatch.VERSIONS)
        if batch:
            self.batches.append(batch := batch.model_copy(update={"tasks": batch.full_tasks()}))
        return batch

    def measure(self, batch):
        measurements = []
        for number, task in enumerate(batch.tasks):
            verdicts = [self.judge(task, each) for each in task.solutions]
            order = sorted((each, at) for at, each in enumerate(verdicts) if isinstance(each, int))
            for at, (solution, verdict) in enumerate(zip(task.solutions, verdicts, strict=True)):
                found = {"outcome": verdict}
                if isinstance(verdict, int):
                    found = {"outcome": "ok", "time_ns": verdict, "samples_ns": [verdict]}
                    if task.yardstick and isinstance(yardstick_ns := self.judge(task, task.yardstick), int):
                        found["yardstick_ns"] = yardstick_ns
                    if task.purpose == "race":
                        place, ends = order.index((verdict, at)) + 1, {"low_ns": verdict, "high_ns": verdict}
                        found["standing"] = Standing(place=place, tied_with_winner=place == 1, **ends, **self.baseline)
                architecture = self.architectures[task.problem.kind]
                kernel_hash = _kernel_hash(task.problem.model_dump_json(), canonical_json(solution), architecture)
                measurements.append(Measurement(task=number, solution=at, kernel_hash=kernel_hash, **found))
        return measurements

    def report(self, batch, measurements, final=True):
        spent = {"timing": 0.02 * len(measurements), "compiling": 0.5} if final else None
        report = Report(fencing_token=batch.fencing_token, measurements=measurements, final=final, spent=spent)
        return dispatch.report(self.farm, "worker", batch.id, report)

    def work(self):
        if batch := self.claim():
            self.report(batch, self.measure(batch))

    def quarantine(self):
        dispatch.heartbeat(self.farm, "worker", self.id, Heartbeat(calibration=Calibration(time_ns=None)))

    def pairs(self, purpose):
        return sum(len(task.solutions) for batch in self.batches for task in batch.tasks if task.purpose == purpose)


class Simulation:
    def __init__(self, database):
        self.farm = Farm(database)
        self.database = database
        self.now = 0.0
        self.restart()

    def restart(self):
        """A new scheduler, as after a crash, once the old one's locks and its own time of grace have run out."""
        self._set(schema.jobs, scheduler_until=0)
        self.scheduler = Scheduler(self.farm, clock=lambda: self.now)
        self.now += self.farm.lease_seconds + 1

    def card(self, *judge, **facts):
        return Card(self.farm, *judge, **facts)

    def submit(self, content=None, owner="first", **options):
        submission = config_submission("config.yaml", content or config(), None)
        return submitting.submit(self.farm, owner, submission, JobOptions(**options))

    def tick(self, seconds=0):
        self.now += seconds
        while self.scheduler.tick():
            pass

    def lose_leases(self):
        self._set(schema.batches, lease_until=0)
        self.tick()

    def finish(self, job_id, *cards, seconds_per_round=0):
        for _ in range(300):
            self.tick(seconds_per_round)
            if (job := self.job(job_id)).finished_at:
                return job
            for card in cards:
                card.work()
        raise AssertionError(f"the job does not end: {job}")

    def job(self, job_id):
        return queries.job(self.database, job_id)

    def release(self, **asked):
        """Makes a release, and returns its tables."""
        releases = Releases(self.database)
        return unpack("", releases.archive(releases.create(ReleaseRequest(**asked)).number)).tables

    def measurements(self, **wanted):
        return queries.measurement_page(self.database, MeasurementFilter(limit=1000, **wanted)).items

    def _set(self, table, **values):
        with self.database.write() as connection:
            connection.execute(table.update().values(values))


def counted(job):
    return {outcome.value: count for outcome, count in job.outcomes.items() if count}


def winning_depths(job):
    return [winner.solution["DepthU"] for winner in job.winners]
