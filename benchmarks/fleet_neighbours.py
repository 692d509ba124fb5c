"""For fleet.py: what one user's small job, and the workers' claims, suffer from what other users do."""

import asyncio
import json
import statistics
import sys
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from pathlib import Path

import httpx
import numpy as np
from fleet_workers import Fleet
from prometheus_client.parser import text_string_to_metric_families

from kernelfarm_kinds.gemm_kind.submission import config_submission
from kernelfarm_server import submitting
from kernelfarm_server.access import create_token
from kernelfarm_server.farm import Farm
from kernelfarm_server.store.database import Database
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.jobs import JobOptions
from kernelfarm_shared.views import Role

Figures = dict[str, float | str]

_USUAL_RUNS = 5
_PAUSE_SECONDS = 0.3
_PLANS_AT_ONCE = 12
_QUEUED_JOBS, _QUEUEING_USERS = 1000, 10
# A large job is watched until it has had measurements for this long, and a plan is waited for as long.
_WATCH_SECONDS = 12
_OPEN_RELEASE = "import sys, kernelfarm; kernelfarm.Library.load(sys.argv[1])"


def config(sizes: list[list[int]], forks: Json, common: Json | None = None) -> str:
    problem_type = {"OperationType": "GEMM", "DataType": "s", "TransposeA": False, "TransposeB": True, "Batched": True}
    group = {
        "BenchmarkCommonParameters": [{name: [value]} for name, value in (common or {}).items()],
        "ForkParameters": [{name: values} for name, values in forks.items()],
        "BenchmarkFinalParameters": [{"ProblemSizes": [{"Exact": size} for size in sizes]}],
    }
    return json.dumps({"BenchmarkProblems": [[problem_type, group]]})


_SIX_KERNELS = {"WorkGroup": [[8, 8, 1]], "DepthU": [4, 8, 16], "PrefetchGlobalRead": [0, 1]}
_SMALL = config([[64, 64, 1, 64], [96, 32, 1, 16]], _SIX_KERNELS)
_MEDIUM = config([[16 * n, 64, 1, 64] for n in range(1, 31)], _SIX_KERNELS | {"WorkGroupMapping": list(range(1, 17))})


class Neighbourhood:
    """A farm at work, with a user who submits small jobs and another who gives it much to do."""

    def __init__(self, database: Database, fleet: Fleet, small: httpx.AsyncClient, large: httpx.AsyncClient) -> None:
        self._database, self._fleet, self._small, self._large = database, fleet, small, large
        self._usual_seconds = 0.0

    async def alone(self) -> Figures:
        await self._small_job()  # The server's processes are still loading.
        self._usual_seconds = statistics.median([await self._small_job() for _ in range(_USUAL_RUNS)])
        return {"small_job_usual_seconds": self._usual_seconds}

    async def beside_case(self, case: Path) -> Figures:
        """A file's name says what is done with it: see `fleet.py --help`."""
        if case.suffix == ".zip":
            return await self._beside(case.name, lambda: self._open_release(case))
        if case.name.startswith("plan"):
            return await self._beside(case.name, lambda: self._plan_at_once(case))
        return await self._beside(case.name, lambda: self._run_job(case))

    async def beside_queue(self) -> Figures:
        before = await self._tick_counts()
        figures = await self._beside("queue", self._queue_jobs)
        counts = {bound: count - before[bound] for bound, count in (await self._tick_counts()).items()}
        bound = min(bound for bound, count in counts.items() if count == max(counts.values()))
        return figures | {"queue ticks": max(counts.values()), "queue slowest_tick_within_seconds": bound}

    async def _beside(self, name: str, load: Callable[[], Awaitable[str]]) -> Figures:
        started, took = time.monotonic(), []
        working = asyncio.ensure_future(load())
        while not (took and working.done()):
            took.append(await self._small_job())
            await asyncio.sleep(_PAUSE_SECONDS)
        claims = self._fleet.milliseconds("claim", started, time.monotonic())
        figures = {
            "came_to": f"{working.result()}; {len(took)} small jobs and {len(claims)} claims "
            f"in {time.monotonic() - started:.0f} s",
            "worst_delay_seconds": max(took) - self._usual_seconds,
            "claim_p95_ms": np.percentile(claims, 95),
        }
        return {f"{name} {key}": value for key, value in figures.items()}

    async def _small_job(self) -> float:
        started = time.monotonic()
        job = (await self._small.post("jobs?fresh=true", content=_SMALL)).raise_for_status().json()
        while not job["finished_at"]:
            job = await _progress(self._small, job)
        if job["state"] != "done":
            raise RuntimeError(f"the small job is {job['state']}: {job['failure']}")
        return time.monotonic() - started

    async def _run_job(self, case: Path) -> str:
        path = "jobs" if case.suffix == ".yaml" else "workloads/jobs"
        job = (await self._large.post(f"{path}?fresh=true", content=case.read_bytes())).raise_for_status().json()
        while not (job["finished_at"] or job["outcomes"]["ok"]):
            job = await _progress(self._large, job, 0.5)
        deadline = time.monotonic() + _WATCH_SECONDS
        while not job["finished_at"] and time.monotonic() < deadline:
            job = await _progress(self._large, job, 0.5)
        if job["finished_at"]:
            export = await self._large.get(f"jobs/{job['id']}/exports/logic")
            # The times are made up, so a later job's are often slower.
            release = await self._large.post("releases", json={"jobs": [job["id"]], "allow_slower": True})
            return f"{job['state']}, export {export.status_code}, release {release.status_code}"
        (await self._large.post(f"jobs/{job['id']}/cancel")).raise_for_status()
        while not job["finished_at"]:
            job = await _progress(self._large, job, 0.5)
        return f"cancelled after {job['outcomes']['ok']:,} measurements"

    async def _plan_at_once(self, case: Path) -> str:
        async def plan() -> str:
            try:
                answer = await self._large.post("plans", content=case.read_bytes(), timeout=_WATCH_SECONDS)
            except httpx.ReadTimeout:
                return "left before the answer"
            return f"got {answer.status_code}"

        endings = Counter(await asyncio.gather(*(plan() for _ in range(_PLANS_AT_ONCE))))
        return ", ".join(f"{count} {ending}" for ending, count in sorted(endings.items()))

    async def _open_release(self, case: Path) -> str:
        command = sys.executable, "-c", _OPEN_RELEASE, case
        process = await asyncio.create_subprocess_exec(*command, stderr=asyncio.subprocess.PIPE)
        return "refused" if b"InputError" in (await process.communicate())[1] else f"exit {process.returncode}"

    async def _queue_jobs(self) -> str:
        """Stores the jobs directly, which is faster than any client could. Ends a while after the last is laid out."""
        submission, farm = config_submission("queued.yaml", _MEDIUM.encode(), None), Farm(self._database)
        for number in range(_QUEUED_JOBS):
            owner = f"user-{number % _QUEUEING_USERS}"
            job_id = await asyncio.to_thread(submitting.submit, farm, owner, submission, JobOptions(fresh=True))
        job = {"id": job_id, "runs": []}
        while not any(run["sizes"] for run in job["runs"]):
            job = await _progress(self._large, job, 0.5)
        await asyncio.sleep(_WATCH_SECONDS)
        counts = await self._samples("kernelfarm_jobs", "state")
        return f"{counts.get('queued', 0) + counts.get('running', 0):,.0f} jobs still unfinished"

    async def _tick_counts(self) -> dict[float, float]:
        """Returns how many ticks took no longer than each bound of the server's histogram."""
        counts = await self._samples("kernelfarm_scheduler_tick_seconds_bucket", "le")
        return {float(bound): count for bound, count in counts.items()}

    async def _samples(self, name: str, label: str) -> dict[str, float]:
        text = (await self._large.get(self._large.base_url.join("/metrics"))).raise_for_status().text
        samples = (each for family in text_string_to_metric_families(text) for each in family.samples)
        return {each.labels[label]: each.value for each in samples if each.name == name}


async def _progress(client: httpx.AsyncClient, job: Json, pause_seconds: float = 0.1) -> Json:
    await asyncio.sleep(pause_seconds)
    return (await client.get(f"jobs/{job['id']}/progress")).raise_for_status().json()


def client_of(url: str, database: Database, name: str) -> httpx.AsyncClient:
    headers = {"Authorization": f"Bearer {create_token(database, name, Role.SUBMITTER)}"}
    return httpx.AsyncClient(base_url=f"{url}/api/v1", headers=headers, timeout=300, trust_env=False)


@asynccontextmanager
async def neighbourhood(url: str, database: Database, fleet: Fleet) -> AsyncIterator[Neighbourhood]:
    await fleet.enrol()
    async with client_of(url, database, "small") as small, client_of(url, database, "large") as large, fleet.working():
        yield Neighbourhood(database, fleet, small, large)
