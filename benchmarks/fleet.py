"""Drives a real `kernelfarm serve` and Postgres with simulated workers, all on loopback, and prints what they bore.

    python benchmarks/fleet.py [--json]

It fills a new database with past jobs and times the queries. Then it submits a job of 26 million pairs, and lets
the workers loose on it. Linux only. Exits with 1 if a figure misses its goal.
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
from functools import cache
from pathlib import Path

import fleet_history
import httpx
import numpy as np
import sqlalchemy as sa
import uvloop
from fleet_workers import Latencies, Worker

from kernelfarm_server.access import create_token
from kernelfarm_server.store import schema
from kernelfarm_server.store.database import Database
from kernelfarm_server.store.migration import migrate
from kernelfarm_shared.views import Role

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests import servers

Figures = dict[str, float | str]

AT_LEAST = {"measurements_per_second": 5000}
AT_MOST = {"claim_p95_ms": 250, "slowest_query_p95_ms": 300, "submit_seconds": 2, "server_peak_mb": 500, "lost": 0}

FORKS = {
    "WorkGroup": [[8, 8, 1], [16, 8, 1], [8, 16, 1], [16, 16, 1], [32, 8, 1]],
    "ThreadTile": [[m, n] for m in (2, 4, 6, 8) for n in (2, 4, 6, 8)],
    "DepthU": [4, 8, 16, 32],
    "PrefetchGlobalRead": [0, 1],
    "PrefetchLocalRead": [0, 1],
    "WorkGroupMapping": [1, 2, 4, 8, 16],
}
SIZES = [[64 * m, 64 * n, 1, 1024] for m in range(1, 65) for n in range(1, 65)]


def large_config() -> str:
    problem_type = {"OperationType": "GEMM", "DataType": "s", "TransposeA": False, "TransposeB": True, "Batched": True}
    group = {
        "BenchmarkCommonParameters": [{"EdgeType": ["ShiftPtr"]}, {"VectorWidth": [2]}],
        "ForkParameters": [{name: values} for name, values in FORKS.items()],
        "BenchmarkFinalParameters": [{"ProblemSizes": [{"Exact": size} for size in SIZES]}],
    }
    return json.dumps({"BenchmarkProblems": [[problem_type, group]]})


def time_queries(client: httpx.Client, measurements: int, rounds: int) -> Figures:
    """A query is a route with a set of filters. Each round gives the filters other values."""
    times = defaultdict(list)
    choose = random.Random(0)
    for _ in range(rounds):
        for path, filters in fleet_history.queries(measurements, choose):
            response = client.get(path, params=filters).raise_for_status()
            times[" ".join([re.sub("[0-9]+", "ID", path), *filters])].append(response.elapsed.total_seconds() * 1000)
    slowest = max(times, key=lambda name: np.percentile(times[name], 95))
    return {
        "queries": len(times),
        "all_queries_p95_ms": np.percentile(np.concatenate(list(times.values())), 95),
        "slowest_query": slowest,
        "slowest_query_p95_ms": np.percentile(times[slowest], 95),
        "load_after_queries": os.getloadavg()[0],
    }


def submit(client: httpx.Client) -> Figures:
    response = client.post("jobs", content=large_config()).raise_for_status()
    pairs = len(SIZES) * int(np.prod([len(values) for values in FORKS.values()]))
    return {"pairs_in_job": pairs, "submit_seconds": response.elapsed.total_seconds()}


async def drive(
    api: servers.Api, postgres: servers.Postgres, database: Database, options: argparse.Namespace
) -> Figures:
    latencies: Latencies = defaultdict(list)
    token = cache(lambda host: create_token(database, f"host-{host}", Role.WORKER))
    fleet = [Worker(n, api.port, token(n // 8), options.rate, latencies) for n in range(options.workers)]
    processes = {"server": api.process.pid, "postgres": postgres.process.pid}

    def sample() -> dict[str, float]:
        spent = {name: cpu_seconds(pid) for name, pid in processes.items()} | {"simulation": time.process_time()}
        return spent | {"clock": time.monotonic(), "stored": sum(worker.acknowledged for worker in fleet)}

    gc.freeze()
    before, stop = stored(database), asyncio.Event()
    async with asyncio.TaskGroup() as tasks:
        for worker in fleet:
            tasks.create_task(worker.run(stop))
        await asyncio.sleep(options.warm_up)
        first = sample()
        await asyncio.sleep(options.seconds)
        last = sample()
        stop.set()
    change = {name: last[name] - first[name] for name in first}
    figures: Figures = {"workers": len(fleet), "measurements_per_second": change["stored"] / change["clock"]}
    for kind in ("claim", "long poll", "report"):
        took = [seconds * 1000 for ended, seconds in latencies[kind] if first["clock"] <= ended <= last["clock"]]
        figures[f"{kind.replace(' ', '_')}s_per_second"] = len(took) / change["clock"]
        if any(took):
            figures[f"{kind.replace(' ', '_')}_p95_ms"] = np.percentile(took, 95)
    for name in (*processes, "simulation"):
        figures[f"{name}_cores"] = change[name] / change["clock"]
        figures[f"{name}_cpu_us_per_measurement"] = change[name] / max(change["stored"], 1) * 1e6
    figures["lost"] = abs(sum(worker.acknowledged for worker in fleet) - (stored(database) - before))
    return figures | {"server_peak_mb": peak_bytes(api.process.pid) / 1e6, "load_after_fleet": os.getloadavg()[0]}


def stored(database: Database) -> int:
    with database.read() as connection:
        reported = schema.measurements.c.batch_id.is_not(None)
        return connection.execute(sa.select(sa.func.count()).where(reported)).scalar_one()


def family(pid: int) -> Iterator[tuple[Path, list[str]]]:
    """A process and its children: the folder of each, and the fields of its `stat` after the name."""
    for path in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = path.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        if str(pid) in (path.parent.name, fields[1]):
            yield path.parent, fields


def cpu_seconds(pid: int) -> float:
    return sum(int(ticks) for _, fields in family(pid) for ticks in fields[11:15]) / os.sysconf("SC_CLK_TCK")


def peak_bytes(pid: int) -> int:
    statuses = ((folder / "status").read_text() for folder, _ in family(pid))
    return 1024 * sum(int(status.partition("VmHWM:")[2].split()[0]) for status in statuses)


def measure(options: argparse.Namespace) -> Figures:
    figures: Figures = {"cores": len(os.sched_getaffinity(0)), "load_before": os.getloadavg()[0]}
    with servers.Postgres(durable=True) as postgres:
        database = Database(url := postgres.new_database())
        migrate(database)
        fleet_history.fill(database, options.history)
        figures["stored_before"] = stored(database)
        headers = {"Authorization": f"Bearer {create_token(database, 'benchmark', Role.SUBMITTER)}"}
        with (
            servers.Api(database_url=url) as api,
            httpx.Client(base_url=f"{api.url}/api/v1", headers=headers, timeout=60, trust_env=False) as client,
        ):
            if options.rounds:
                figures |= time_queries(client, options.history, options.rounds)
            if options.seconds:
                figures |= submit(client)
                figures |= uvloop.run(drive(api, postgres, database, options))
        database.close()
    return figures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, default=200)
    parser.add_argument("--rate", type=float, default=30, help="measurements a second that one card can make")
    parser.add_argument("--warm-up", type=float, default=30, help="seconds for the fleet to join")
    parser.add_argument("--seconds", type=float, default=60, help="how long to measure the fleet; 0 leaves it out")
    parser.add_argument("--history", type=int, default=2_000_000, help="measurements that are stored beforehand")
    parser.add_argument("--rounds", type=int, default=20, help="how often to time each query; 0 leaves them out")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    started = time.monotonic()
    figures = measure(options) | {"benchmark_seconds": time.monotonic() - started}
    missed = [name for name, goal in AT_LEAST.items() if float(figures.get(name, goal)) < goal]
    missed += [name for name, goal in AT_MOST.items() if float(figures.get(name, goal)) > goal]
    if options.json:
        print(json.dumps(figures | {"missed": missed}))
    else:
        for name, value in figures.items():
            goal = (AT_LEAST | AT_MOST).get(name)
            verdict = "" if goal is None else f"  (goal {goal:,}: {'MISSED' if name in missed else 'met'})"
            print(f"{name:36}{value if isinstance(value, str) else f'{round(value, 2):,}'}{verdict}")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
