"""Times every page of the dashboard, over HTTP on loopback, with 200,000 made-up measurements in one job.

python benchmarks/dashboard.py [--database sqlite|postgres] [--measurements N]

The job comes in three shapes, from a few sizes with many kernels to many sizes with a few. Exits with 1 if any request,
the first after the server's start included, takes a second or more.
"""

import argparse
import itertools
import json
import random
import re
import statistics
import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import httpx

from kernelfarm_kinds.gemm_kind.submission import config_submission
from kernelfarm_kinds.registry import kind_named
from kernelfarm_server import access, dispatch, submitting
from kernelfarm_server.farm import Farm
from kernelfarm_server.scheduling.layout import lay_out
from kernelfarm_server.store import jobs, measurements, runs, winners
from kernelfarm_server.store.database import Database, Row
from kernelfarm_server.store.migration import migrate
from kernelfarm_shared.architectures import GENERIC
from kernelfarm_shared.canonical import Json, digest
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.jobs import JobOptions, JobState
from kernelfarm_shared.protocol import Enrolment, Outcome
from kernelfarm_shared.spaces import Rejection, Space
from kernelfarm_shared.views import Role

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests import servers

_SIZE_COUNTS = 4, 200, 4000
_REPEATS = 5
_FINALISTS = 6
_ROUND = 100
_ENVIRONMENT = Environment(
    device_model="Made-up card",
    device_type="gpu",
    compute_units=8,
    os="",
    driver="1",
    compiler="",
    architecture=GENERIC,
)
_FORKS: Json = {
    "DepthU": [8, 16, 32, 4],
    "WorkGroupMapping": list(range(1, 21)),
    "LdsPadA": [0, 1, 2, 4],
    "LdsPadB": [0, 1, 2, 4],
    "PrefetchGlobalRead": [0, 1],
    "ThreadTile": [[m, n] for m in (2, 4, 8) for n in (2, 4, 8)],
    "WorkGroup": [[8, 8, 1], [16, 8, 1], [16, 16, 1]],
}


def config(size_count: int) -> bytes:
    sizes = [{"Exact": [64 * (1 + at % 64), 64 * (1 + at // 64), 1, 512]} for at in range(size_count)]
    group = {
        "ForkParameters": [{name: values} for name, values in _FORKS.items()],
        "BenchmarkFinalParameters": [{"ProblemSizes": sizes}],
    }
    problem_type = {"OperationType": "GEMM", "DataType": "s", "TransposeB": True, "Batched": True}
    return json.dumps({"BenchmarkProblems": [[problem_type, group]]}).encode()


def some_solutions(space: Space, count: int) -> dict[str, Json]:
    points = list(itertools.product(*(range(len(axis.values)) for axis in space.axes)))
    random.shuffle(points)
    found: dict[str, Json] = {}
    for solution in map(space.solution, points):
        if not isinstance(solution, Rejection):
            found[digest(solution)] = solution
        if len(found) == count:
            return found
    raise SystemExit(f"the space has only {len(found):,} kernels. Ask for fewer measurements")


def fill(database: Database, size_count: int, kernel_count: int) -> None:
    """As a finished job leaves it: rounds of kernels on every size, one in 50 failing, and then the races."""
    farm, kind, options = Farm(database), kind_named("gemm"), JobOptions()
    card = Enrolment(
        versions=dispatch.VERSIONS, host="host", slot="0", environments=(_ENVIRONMENT,), memory_bytes=1 << 30
    )
    device_id = dispatch.enrol(farm, "worker", card).id
    submission = config_submission("large.yaml", config(size_count), None)
    job_id = submitting.submit(farm, "benchmark", submission, options)
    [space] = kind.spaces(submission, GENERIC)
    with database.write() as connection:
        runs.add(connection, job_id, _ENVIRONMENT.id)
        [run] = runs.of_jobs(connection, [job_id])
    lay_out(database.write, run, _ENVIRONMENT, kind, [space], options)
    solutions = some_solutions(space, kernel_count)
    ids, clock = list(solutions), itertools.count(time.time() - 3000, 3000 / size_count / kernel_count / 1.2)
    kernel = kind.kernel(space.problem, solutions[ids[0]], GENERIC)
    kernel_hash = kernel.hash

    def place(target: Row, at: int) -> Json:
        where = {"job_id": job_id, "environment_id": _ENVIRONMENT.id, "device_id": device_id, "target_id": target.id}
        what = {"problem_id": target.problem_id, "size": target.size, "solution_id": ids[at]}
        return where | what | {"kernel_hash": kernel_hash, "created_at": next(clock)}

    def measured(target: Row, at: int, purpose: str) -> Json:
        time_ns = 100_000 if at == 0 else random.randrange(101_000, 900_000)
        result: Json = {"outcome": "ok", "time_ns": time_ns, "score_ns": time_ns, "samples_ns": [time_ns] * 9}
        if at % 50 == 49:
            result = {"outcome": "compile_error", "detail": "out of registers"}
        return measurements.new_row(purpose=purpose, build_log="ptxas info\n" * 40, **place(target, at), **result)

    outcomes: Counter[Outcome] = Counter(dict.fromkeys(Outcome, 0))
    with database.write() as connection:
        [sweep], targets = runs.sweeps_of(connection, run.id), list(runs.targets_of(connection, run.id))
        runs.add_candidates(
            connection, solutions, [{"sweep_id": sweep.id, "solution_id": key, "point": []} for key in ids]
        )
        for first, target in itertools.product(range(0, kernel_count, _ROUND), targets):
            rows = [measured(target, at, "screen") for at in range(first, min(first + _ROUND, kernel_count))]
            outcomes.update(row["outcome"] for row in rows)
            measurements.add(connection, rows)
        measurements.add(connection, [measured(target, at, "race") for target in targets for at in range(_FINALISTS)])
        race = {"time_ns": 100_000, "low_ns": 99_000, "high_ns": 101_000, "fastest_ns": 100_000, "ties": 0}
        race |= {"incumbent": False, "reused": False}
        crowned = [place(target, 0) | race for target in targets]
        winners.add(connection, {kernel_hash: kernel}, crowned)
        best = {"state": "won", "best_solution_id": ids[0], "best_time_ns": 100_000, "entrants": ids[:_FINALISTS]}
        runs.save_targets(connection, {target.id: best for target in targets})
        tally = runs.Tally(outcomes=outcomes, sizes=size_count, sizes_decided=size_count, sizes_won=size_count)
        runs.update(connection, run.id, state="done", tally=tally.model_dump(mode="json"))
        jobs.finish(connection, job_id, JobState.DONE, None)
        if connection.dialect.name == "postgresql":
            connection.exec_driver_sql("ANALYZE")


def time_pages(url: str, token: str, size_count: int) -> dict[str, list[float]]:
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as browser:

        def found(pattern: str, path: str) -> str:
            return str(re.findall(pattern, browser.get(path).text)[0])

        def seconds(path: str, form: Json | None = None) -> list[float]:
            answers = (browser.request("POST" if form else "GET", path, data=form) for _ in range(_REPEATS))
            return [answer.raise_for_status().elapsed.total_seconds() for answer in answers]

        csrf = r'name="csrf" value="(\w+)"'
        browser.post("/sign-in", data={"token": token, "csrf": found(csrf, "/sign-in")})
        return {
            "Overview": seconds("/"),
            "Jobs": seconds("/jobs"),
            "Job": seconds("/jobs/1"),
            "Job: its plan": seconds("/jobs/1/plan"),
            "Failures of a job": seconds("/jobs/1/measurements?outcome=compile_error"),
            "Kernel": seconds(found(r'href="(/kernels/[\w-]+)"', "/jobs/1")),
            "Winners": seconds("/winners"),
            "Explore": seconds("/explore?job=1"),
            "Explore, filtered": seconds("/explore?job=1&size=64x64x512&where=DepthU%3D8"),
            "Explore, no match": seconds("/explore?job=1&size=64x64x512&where=DepthU%3D3"),
            "Compare": seconds("/compare?a=1&b=1"),
            "Submit, with a plan": seconds(
                "/submit", {"csrf": found(csrf, "/"), "config": config(size_count).decode()}
            ),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--database", choices=("sqlite", "postgres"), default="sqlite")
    parser.add_argument("--measurements", type=int, default=200_000)
    arguments = parser.parse_args()
    random.seed(0)
    slowest = 0.0
    for size_count in _SIZE_COUNTS:
        kernel_count = max(arguments.measurements // size_count, _FINALISTS)
        with ExitStack() as stack:
            url = stack.enter_context(servers.Postgres()).new_database() if arguments.database == "postgres" else None
            api = servers.Api(database_url=url)
            database = Database(url) if url else Database.in_folder(api.folder)
            migrate(database)
            fill(database, size_count, kernel_count)
            token = access.create_token(database, "benchmark", Role.SUBMITTER)
            database.close()
            times = time_pages(stack.enter_context(api).url, token, size_count)
        print(
            f"{size_count:,} sizes x {kernel_count:,} kernels on {arguments.database}: median and slowest of {_REPEATS}"
        )
        for page, seconds in times.items():
            print(f"  {page:22}{statistics.median(seconds):6.2f} s{max(seconds):6.2f} s", flush=True)
        slowest = max(slowest, *map(max, times.values()))
    sys.exit(slowest >= 1)


if __name__ == "__main__":
    main()
