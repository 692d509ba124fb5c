"""A kind that is defined wholly in this file: it doubles a vector. It has no count of operations, and no M, N or K."""

import json
import re
from dataclasses import dataclass

import httpx
import numpy as np

from kernelfarm import Client
from kernelfarm_kinds.registry import KINDS
from kernelfarm_runtime.backend import upload
from kernelfarm_shared.kernel import Argument, Kernel, Launch, LaunchPlan
from kernelfarm_shared.kind import Kind
from kernelfarm_shared.spaces import Axis, Contest, Problem, Submission, Timing
from kernelfarm_worker.benches.bench import WrongResult
from kernelfarm_worker.benches.registry import BENCHES
from kernelfarm_worker.timing.stopwatch import Runnable
from tests import servers

PROBLEM = Problem(kind="toy", name="doubling", definition={})
THREADS = 16
# With this many elements for each thread, the kernel triples them.
FAULTY = 4
SOURCE = """kernel void twice(global const float *x, global float *y, int length) {
  const int first = get_global_id(0) * %d;
  for (int at = first; at < min(first + %d, length); at++) y[at] = %d * x[at];
}"""


@dataclass
class ToySpace:
    sizes: list
    problem, timing, contest, exhaustive = PROBLEM, Timing(), Contest(), True
    axes = (Axis("PerThread", (1, 2, FAULTY)),)

    @property
    def data(self):
        return {}

    def solution(self, point):
        return {"PerThread": self.axes[0].values[point[0]]}

    def first_points(self, size, compute_units):
        return []


class ToyKind(Kind):
    def submission(self, name, content, sizes):
        return Submission(kind="toy", name=name, definition=json.loads(content))

    def runs_in(self, environment):
        return environment.architecture.is_plain

    def spaces(self, submission, architecture, *, sample=False):
        return [ToySpace([(length,) for length in submission.definition["lengths"]])]

    def kernel(self, problem, solution, architecture):
        count = solution["PerThread"]
        types = {"x": "buffer", "y": "buffer", "length": "int32"}
        arguments = tuple(Argument(name=name, type=kind) for name, kind in types.items())
        groups = "ceil_div", "length", count * THREADS
        plan = LaunchPlan(launches=(Launch(function="twice", groups=groups, threads=THREADS, arguments=arguments),))
        return Kernel(source=SOURCE % (count, count, 3 if count == FAULTY else 2), plan=plan)


class ToyBench:
    def __init__(self, backend, length):
        self.backend, self.x = backend, np.arange(length, dtype=np.float32)
        self.buffers = {"x": upload(backend, self.x), "y": backend.allocate(self.x.nbytes)}

    def timed_run(self, candidate, *, cold):
        program = self.backend.load(candidate.kernel, candidate.code)
        launcher = self.backend.bind(program, candidate.kernel.plan, {"length": len(self.x)})
        return Runnable(lambda place: launcher.launch(self.buffers, {}))

    def validate(self, candidate, before_launch):
        self.backend.fill(self.buffers["y"], bytes(4))
        before_launch()
        self.timed_run(candidate, cold=False).queue_product(0)
        self.backend.read(self.buffers["y"], seen := np.empty_like(self.x))
        if not np.array_equal(seen, 2 * self.x):
            raise WrongResult("it does not double")

    validate_finalist = validate

    def load_timed_data(self):
        self.backend.write(self.buffers["x"], self.x)

    def baseline(self, correct, *, cold):
        return None


class ToyBenches:
    def __init__(self, backends):
        self.backend = backends.preferred

    def prepare(self, setup, *, finalists):
        """There is nothing to make ahead."""

    def bench(self, setup):
        return ToyBench(self.backend, *setup.size)


def register():
    KINDS["toy"], BENCHES["toy"] = ToyKind(), ToyBenches


def test_a_toy_kind_goes_from_rest_through_a_worker_to_a_winner_and_its_pages(monkeypatch, request, tmp_path):
    # Every process of the farm then knows the kind, the scheduler's own too.
    (tmp_path / "sitecustomize.py").write_text("from tests.acceptance.test_toy_kind import register; register()")
    monkeypatch.setenv("PYTHONPATH", f"{tmp_path}:{request.config.rootpath}", prepend=":")
    with (
        servers.Api() as api,
        servers.Worker(api, api.token("host", "worker")),
        Client(api.url, token := api.token("user", "submitter")) as client,
        httpx.Client(base_url=api.url, follow_redirects=True) as browser,
    ):
        sent = {"json": {"lengths": [1000, 77]}, "headers": {"Authorization": f"Bearer {token}"}}
        job = client.wait(httpx.post(f"{api.url}/api/v1/jobs?kind=toy", **sent).json()["id"])
        assert (job.kind, job.state, job.outcomes["ok"], job.outcomes["wrong_result"]) == ("toy", "done", 4, 2)
        assert sorted(tuple(each.size) for each in job.winners) == [(77,), (1000,)]
        assert all(each.time_ns > 0 and each.gflops is None for each in job.winners)

        csrf = re.search(r'name="csrf" value="(.+?)"', browser.get("/sign-in").text)[1]
        browser.post("/sign-in", data={"token": token, "csrf": csrf}).raise_for_status()
        report = browser.get(f"/jobs/{job.id}/report.html").raise_for_status().text
        assert ("doubling" in report, "1000" in report) == (True, True)
        link = re.search(r'href="(/kernels/.+?)"', browser.get(f"/jobs/{job.id}").text)[1]
        page = browser.get(link).raise_for_status().text
        assert ("twice" in page, "PerThread" in page) == (True, True)
