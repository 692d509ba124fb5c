"""Simulated workers for fleet.py. They keep a real worker's rhythm of requests, and make up their timings."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache
from itertools import accumulate
from typing import Any

from pydantic_core import from_json, to_json

from kernelfarm_kinds.registry import kind_named
from kernelfarm_server.access import create_token
from kernelfarm_server.dispatch import VERSIONS
from kernelfarm_server.store.database import Database
from kernelfarm_shared.architectures import GENERIC
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.protocol import LeaseLost
from kernelfarm_shared.spaces import Problem
from kernelfarm_shared.views import Role

ENVIRONMENT = Environment(
    device_model="Simulated card",
    device_type="gpu",
    compute_units=100,
    os="none",
    driver="1",
    compiler="1",
    architecture=GENERIC,
)

_HEARTBEAT_SECONDS = 5
_MOST_IN_REPORT = 500
_SAMPLES = 5
_CARDS_IN_HOST = 8

# For each kind of request: when it ended, and how many seconds it took.
Latencies = defaultdict[str, list[tuple[float, float]]]


class Fleet:
    def __init__(self, database: Database, port: int, count: int, rate: float) -> None:
        self._latencies: Latencies = defaultdict(list)
        token = cache(lambda host: create_token(database, f"host-{host}", Role.WORKER))
        self.workers = [Worker(n, port, token(n // _CARDS_IN_HOST), rate, self._latencies) for n in range(count)]

    @property
    def acknowledged(self) -> int:
        return sum(worker.acknowledged for worker in self.workers)

    async def enrol(self) -> None:
        await asyncio.gather(*(worker.enrol() for worker in self.workers))

    @asynccontextmanager
    async def working(self) -> AsyncIterator[None]:
        """Has every worker begin to claim at the same moment."""
        stop = asyncio.Event()
        async with asyncio.TaskGroup() as tasks:
            for worker in self.workers:
                tasks.create_task(worker.run(stop))
            yield
            stop.set()

    def milliseconds(self, kind: str, start: float, end: float) -> list[float]:
        """Returns the times of the requests of one kind that ended in this period."""
        return [seconds * 1000 for ended, seconds in self._latencies[kind] if start <= ended <= end]


class Worker:
    """It speaks HTTP itself, because a full client would take more of the machine than the server does."""

    def __init__(self, number: int, port: int, token: str, rate: float, latencies: Latencies) -> None:
        self._number, self._port, self._token = number, port, token
        self._rate, self._latencies = rate, latencies
        self._random = random.Random(number)
        self.acknowledged = self.leases_lost = 0
        # From its first claim until it held a batch.
        self.first_batch_seconds: float | None = None

    async def enrol(self) -> None:
        self._reader, self._writer = await asyncio.open_connection("127.0.0.1", self._port)
        host, slot = divmod(self._number, _CARDS_IN_HOST)
        enrolment = {"versions": VERSIONS.model_dump(), "host": f"host-{host}", "slot": str(slot)}
        enrolment |= {"environments": [ENVIRONMENT.model_dump(mode="json")], "memory_bytes": 80 << 30}
        self._device = f"/devices/{(await self._post('enrol', '/devices', enrolment))['id']}"

    async def run(self, stop: asyncio.Event) -> None:
        device, versions = self._device, VERSIONS.model_dump()
        started = last_heartbeat = time.monotonic()
        while not stop.is_set():
            if time.monotonic() - last_heartbeat > _HEARTBEAT_SECONDS:
                await self._post("heartbeat", f"{device}/heartbeat", {})
                last_heartbeat = time.monotonic()
            # First without a long poll, so that the time of a claim is the server's alone.
            batch = await self._post("claim", f"{device}/claims", {"versions": versions})
            if not batch:
                patient = {"versions": versions, "wait_seconds": self._random.uniform(1, 3)}
                batch = await self._post("long poll", f"{device}/claims", patient)
            if batch:
                self.first_batch_seconds = self.first_batch_seconds or time.monotonic() - started
                try:
                    await self._work(batch, stop)
                except LeaseLost:
                    self.leases_lost += 1
        self._writer.close()

    async def _work(self, batch: Json, stop: asyncio.Event) -> None:
        """The card works on while a report is under way, so a slow server gets larger reports."""
        solutions = list(accumulate((each["solutions"] for each in batch["tasks"]), lambda last, own: own or last))
        pairs = [(task, at) for task, own in enumerate(solutions) for at in range(len(own))]
        # Kernels and sizes differ, so batches do not end in step.
        rate = self._rate / self._random.uniform(0.6, 1.4)
        started, sent, proceed = time.monotonic(), 0, True
        while True:
            pause = min(batch["gather_seconds"], started + len(pairs) / rate - time.monotonic())
            await asyncio.sleep(pause if proceed else 1 / rate)
            done = min(len(pairs), sent + _MOST_IN_REPORT, int((time.monotonic() - started) * rate) + 1)
            final = done == len(pairs) or stop.is_set() or not proceed
            report = {"fencing_token": batch["fencing_token"], "final": final, "look_ahead": batch["sole_device"]}
            report["measurements"] = [self._measure(*pair) for pair in pairs[sent:done]]
            if batch["tasks"][0]["purpose"] == "race":
                # The server checks that a winner is the kernel that it would generate itself.
                for each in report["measurements"]:
                    problem, solution = (
                        batch["tasks"][each["task"]]["problem"],
                        solutions[each["task"]][each["solution"]],
                    )
                    each["kernel_hash"] = _kernel_hash(to_json(problem), to_json(solution))
            if final:
                report["spent"] = {"timing": done / rate}
            proceed = (await self._post("report", f"/batches/{batch['id']}/reports", report))["proceed"]
            self.acknowledged += done - sent
            sent = done
            if final:
                return

    def _measure(self, task: int, solution: int) -> Json:
        time_ns = 100_000 + self._random.getrandbits(20)
        return {
            "id": f"{self._random.getrandbits(128):032x}",
            "task": task,
            "solution": solution,
            "kernel_hash": f"{self._random.getrandbits(128):032x}",
            "outcome": "ok",
            "samples_ns": list(range(time_ns, time_ns + _SAMPLES)),
            "time_ns": time_ns,
            "clock_mhz": 1755,
        }

    async def _post(self, kind: str, path: str, content: Json) -> Any:
        body = to_json(content).decode()
        started = time.monotonic()
        self._writer.write(
            f"POST /api/v1{path} HTTP/1.1\r\nHost: farm\r\nAuthorization: Bearer {self._token}\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        status, *lines = (await self._reader.readuntil(b"\r\n\r\n")).decode().lower().strip().split("\r\n")
        answer = await self._reader.readexactly(int(dict(line.split(": ") for line in lines).get("content-length", 0)))
        self._latencies[kind].append((time.monotonic(), time.monotonic() - started))
        if kind == "report" and status.split()[1] == "409":
            raise LeaseLost
        if status.split()[1] not in ("200", "204"):
            raise RuntimeError(f"POST {path} answered {status}: {answer!r}")
        return from_json(answer) if answer else None


@cache
def _kernel_hash(problem_json: bytes, solution_json: bytes) -> str:
    problem = Problem.model_validate_json(problem_json)
    return kind_named(problem.kind).kernel(problem, from_json(solution_json), ENVIRONMENT.architecture).hash
