"""Drives a real `kernelfarm serve` and Postgres with simulated workers, all on loopback, and prints what they bore.

    python benchmarks/fleet.py [PART...] [--cases FOLDER] [--json]

queries     Times the lists on a database that holds a month of jobs.
throughput  On that database, submits a job of 26 million pairs. Idle workers all claim at once, and work on it.
queue       Times one user's small jobs, the claims and the ticks while ten others queue 1,000 jobs.
cases       Times the small jobs and the claims while another user has each file of a folder worked on. A `plan*.yaml`
            is planned 12 times at once, and a zip is opened as a release. Any other YAML is submitted as a config,
            and anything else as a workload. A job that ends is exported and released.

Linux only. Exits with 1 if a figure misses its goal.
"""

import argparse
import asyncio
import gc
import json
import os
import random
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import fleet_history
import httpx
import numpy as np
import sqlalchemy as sa
import uvloop
from fleet_neighbours import Figures, client_of, config, neighbourhood
from fleet_workers import Fleet

from kernelfarm_server.store import schema
from kernelfarm_server.store.database import Database
from kernelfarm_server.store.migration import migrate

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests import servers

PARTS = ("queries", "throughput", "queue", "cases")
AT_LEAST = {"measurements_per_second": 10_000}
AT_MOST = {
    "claim_p95_ms": 250,
    "slowest_first_batch_ms": 1000,
    "worst_delay_seconds": 2,
    "slowest_tick_within_seconds": 1,
    "slowest_query_p95_ms": 300,
    "submit_seconds": 2,
    "server_mb": 500,
    "lost": 0,
    "leases_lost": 0,
}

FORKS = {
    "WorkGroup": [[8, 8, 1], [16, 8, 1], [8, 16, 1], [16, 16, 1], [32, 8, 1]],
    "ThreadTile": [[m, n] for m in (2, 4, 6, 8) for n in (2, 4, 6, 8)],
    "DepthU": [4, 8, 16, 32],
    "PrefetchGlobalRead": [0, 1],
    "PrefetchLocalRead": [0, 1],
    "WorkGroupMapping": [1, 2, 4, 8, 16],
}
SIZES = [[64 * m, 64 * n, 1, 1024] for m in range(1, 65) for n in range(1, 65)]


async def time_queries(client: httpx.AsyncClient, measurements: int, rounds: int) -> Figures:
    """A query is a route with a set of filters. Each round gives the filters other values."""
    times = defaultdict(list)
    choose = random.Random(0)
    for _ in range(rounds):
        for path, filters in fleet_history.queries(measurements, choose):
            response = (await client.get(path, params=filters)).raise_for_status()
            times[" ".join([re.sub("[0-9]+", "ID", path), *filters])].append(response.elapsed.total_seconds() * 1000)
    slowest = max(times, key=lambda name: np.percentile(times[name], 95))
    return {
        "queries": len(times),
        "all_queries_p95_ms": np.percentile(np.concatenate(list(times.values())), 95),
        "slowest_query": slowest,
        "slowest_query_p95_ms": np.percentile(times[slowest], 95),
        "load_after_queries": os.getloadavg()[0],
    }


async def submit(client: httpx.AsyncClient) -> Figures:
    large = config(SIZES, FORKS, {"EdgeType": "ShiftPtr", "VectorWidth": 2})
    response = (await client.post("jobs", content=large)).raise_for_status()
    pairs = len(SIZES) * int(np.prod([len(values) for values in FORKS.values()]))
    return {"pairs_in_job": pairs, "submit_seconds": response.elapsed.total_seconds()}


async def drive(
    api: servers.Api, postgres: servers.Postgres, database: Database, options: argparse.Namespace
) -> Figures:
    fleet = Fleet(database, api.port, options.workers, options.rate)
    processes = {"server": api.process.pid, "postgres": postgres.process.pid}

    def sample() -> dict[str, float]:
        spent = {name: cpu_seconds(pid) for name, pid in processes.items()} | {"simulation": time.process_time()}
        return spent | {"clock": time.monotonic(), "stored": fleet.acknowledged}

    gc.freeze()
    before, started = stored(database), time.monotonic()
    await fleet.enrol()
    enrolment_seconds = time.monotonic() - started
    await asyncio.sleep(options.idle)
    async with fleet.working():
        await asyncio.sleep(options.warm_up)
        first = sample()
        await asyncio.sleep(options.seconds)
        last = sample()
    change = {name: last[name] - first[name] for name in first}
    figures: Figures = {
        "workers": options.workers,
        "all_enrolled_seconds": enrolment_seconds,
        "slowest_first_batch_ms": 1000 * max(worker.first_batch_seconds or np.inf for worker in fleet.workers),
        "measurements_offered_per_second": options.workers * options.rate,
        "measurements_per_second": change["stored"] / change["clock"],
    }
    for kind in ("claim", "long poll", "report"):
        took = fleet.milliseconds(kind, first["clock"], last["clock"])
        figures[f"{kind.replace(' ', '_')}s_per_second"] = len(took) / change["clock"]
        if any(took):
            figures[f"{kind.replace(' ', '_')}_p95_ms"] = np.percentile(took, 95)
    for name in (*processes, "simulation"):
        figures[f"{name}_cores"] = change[name] / change["clock"]
        figures[f"{name}_cpu_us_per_measurement"] = change[name] / max(change["stored"], 1) * 1e6
    figures["leases_lost"] = sum(worker.leases_lost for worker in fleet.workers)
    figures["lost"] = abs(fleet.acknowledged - (stored(database) - before))
    return figures | {"server_mb": memory_bytes(api.process.pid) / 1e6, "load_after_fleet": os.getloadavg()[0]}


def stored(database: Database) -> int:
    with database.read() as connection:
        reported = schema.measurements.c.batch_id.is_not(None)
        return connection.execute(sa.select(sa.func.count()).where(reported)).scalar_one()


def family(pid: int) -> Iterator[tuple[Path, list[str]]]:
    """A process and its descendants: the folder of each, and the fields of its `stat` after the name."""
    with suppress(OSError):
        folder = Path(f"/proc/{pid}")
        yield folder, (folder / "stat").read_text().rpartition(")")[2].split()
        for children in folder.glob("task/*/children"):
            for child in children.read_text().split():
                yield from family(int(child))


def cpu_seconds(pid: int) -> float:
    return sum(int(ticks) for _, fields in family(pid) for ticks in fields[11:15]) / os.sysconf("SC_CLK_TCK")


def memory_bytes(pid: int) -> int:
    """The scheduler is a fork, so pages that processes share count once."""
    sums = ((folder / "smaps_rollup").read_text() for folder, _ in family(pid))
    return 1024 * sum(int(each.partition("Pss:")[2].split()[0]) for each in sums)


@contextmanager
def new_farm(postgres: servers.Postgres, history: int = 0) -> Iterator[tuple[servers.Api, Database]]:
    database = Database(url := postgres.new_database())
    migrate(database)
    if history:
        fleet_history.fill(database, history)
    with servers.Api(database_url=url) as api:
        yield api, database
    database.close()


async def measure_at_scale(postgres: servers.Postgres, options: argparse.Namespace) -> Figures:
    with new_farm(postgres, options.history) as (api, database):
        figures: Figures = {"stored_before": stored(database)}
        async with client_of(api.url, database, "benchmark") as client:
            if "queries" in options.parts:
                figures |= await time_queries(client, options.history, options.rounds)
            if "throughput" in options.parts:
                figures |= await submit(client)
                figures |= await drive(api, postgres, database, options)
    return figures


async def measure_neighbours(postgres: servers.Postgres, options: argparse.Namespace) -> Figures:
    with new_farm(postgres) as (api, database):
        fleet = Fleet(database, api.port, options.few_workers, options.rate)
        async with neighbourhood(api.url, database, fleet) as farm:
            figures = await farm.alone()
            for case in sorted(options.cases.iterdir()) if "cases" in options.parts else ():
                figures |= await farm.beside_case(case)
            if "queue" in options.parts:
                figures |= await farm.beside_queue()
    return figures


def measure(options: argparse.Namespace) -> Figures:
    figures: Figures = {"cores": len(os.sched_getaffinity(0)), "load_before": os.getloadavg()[0]}
    with servers.Postgres(durable=True) as postgres:
        if {"queries", "throughput"} & options.parts:
            figures |= uvloop.run(measure_at_scale(postgres, options))
        if {"queue", "cases"} & options.parts:
            figures |= uvloop.run(measure_neighbours(postgres, options))
    return figures


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART", help="by default all, and cases only with --cases")
    parser.add_argument("--cases", type=Path, metavar="FOLDER")
    parser.add_argument("--workers", type=int, default=200)
    parser.add_argument("--few-workers", type=int, default=20, help="the fleet of the parts queue and cases")
    parser.add_argument("--rate", type=float, default=60, help="measurements a second that one card can make")
    parser.add_argument("--idle", type=float, default=5, help="seconds from the fleet's enrolment to its first claims")
    parser.add_argument("--warm-up", type=float, default=15, help="seconds before the fleet is measured")
    parser.add_argument("--seconds", type=float, default=40, help="how long to measure the fleet")
    parser.add_argument("--history", type=int, default=2_000_000, help="measurements that are stored beforehand")
    parser.add_argument("--rounds", type=int, default=20, help="how often to time each query")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    options.parts = set(options.parts or (PARTS if options.cases else PARTS[:-1]))
    if options.parts - set(PARTS) or ("cases" in options.parts) != bool(options.cases):
        parser.error(f"the parts are {', '.join(PARTS)}, and the part cases goes with --cases")
    return options


def misses_goal(name: str, value: float | str) -> bool:
    """The last word of a figure's name says which goal it has."""
    word = name.split()[-1]
    return not isinstance(value, str) and not AT_LEAST.get(word, -np.inf) <= value <= AT_MOST.get(word, np.inf)


def main() -> int:
    options = read_options()
    started = time.monotonic()
    figures = measure(options) | {"benchmark_seconds": time.monotonic() - started}
    missed = [name for name, value in figures.items() if misses_goal(name, value)]
    if options.json:
        print(json.dumps(figures | {"missed": missed}))
    else:
        for name, value in figures.items():
            goal = (AT_LEAST | AT_MOST).get(name.split()[-1])
            verdict = "" if goal is None else f"  (goal {goal:,}: {'MISSED' if name in missed else 'met'})"
            print(f"{name:44}{value if isinstance(value, str) else f'{round(value, 2):,}'}{verdict}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
