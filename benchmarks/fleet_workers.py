"""Simulated workers for fleet.py. They keep a real worker's rhythm of requests, and make up their timings."""

import asyncio
import random
import time
from collections import defaultdict
from itertools import accumulate
from typing import Any

from pydantic_core import from_json, to_json

from kernelfarm_server.dispatch import VERSIONS
from kernelfarm_shared.architectures import GENERIC
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.environment import Environment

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

# For each kind of request: when it ended, and how many seconds it took.
Latencies = defaultdict[str, list[tuple[float, float]]]


class Worker:
    """It speaks HTTP itself, because a full client would take more of the machine than the server does."""

    def __init__(self, number: int, port: int, token: str, rate: float, latencies: Latencies) -> None:
        self._number, self._port, self._token = number, port, token
        self._rate, self._latencies = rate, latencies
        self._random = random.Random(number)
        self.acknowledged = 0

    async def run(self, stop: asyncio.Event) -> None:
        await asyncio.sleep(self._random.uniform(0, 5))
        self._reader, self._writer = await asyncio.open_connection("127.0.0.1", self._port)
        versions = VERSIONS.model_dump()
        enrolment = {"versions": versions, "host": f"host-{self._number // 8}", "slot": str(self._number % 8)}
        enrolment |= {"environment": ENVIRONMENT.model_dump(mode="json"), "memory_bytes": 80 << 30}
        device = f"/devices/{(await self._post('enrol', '/devices', enrolment))['id']}"
        last_heartbeat = time.monotonic()
        while not stop.is_set():
            if time.monotonic() - last_heartbeat > _HEARTBEAT_SECONDS:
                await self._post("heartbeat", f"{device}/heartbeat", {})
                last_heartbeat = time.monotonic()
            # First without a long poll, so that the time of a claim is the server's alone.
            batch = await self._post("claim", f"{device}/claims", {"versions": versions})
            while not (batch or stop.is_set()):
                batch = await self._post("long poll", f"{device}/claims", {"versions": versions, "wait_seconds": 4})
            if batch:
                await self._screen(batch, stop)
        self._writer.close()

    async def _screen(self, batch: Json, stop: asyncio.Event) -> None:
        """The card works on while a report is under way, so a slow server gets larger reports."""
        counts = accumulate((len(each["solutions"]) for each in batch["tasks"]), lambda last, own: own or last)
        pairs = [(task, at) for task, count in enumerate(counts) for at in range(count)]
        # Kernels and sizes differ, so batches do not end in step.
        rate = self._rate / self._random.uniform(0.6, 1.4)
        started, sent = time.monotonic(), 0
        while True:
            await asyncio.sleep(min(batch["gather_seconds"], started + len(pairs) / rate - time.monotonic()))
            done = min(len(pairs), sent + _MOST_IN_REPORT, int((time.monotonic() - started) * rate) + 1)
            final = done == len(pairs) or stop.is_set()
            report = {"fencing_token": batch["fencing_token"], "final": final, "look_ahead": batch["sole_device"]}
            report["measurements"] = [self._measure(*pair) for pair in pairs[sent:done]]
            if final:
                report["spent"] = {"timing": done / rate}
            await self._post("report", f"/batches/{batch['id']}/reports", report)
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
        if status.split()[1] not in ("200", "204"):
            raise RuntimeError(f"POST {path} answered {status}: {answer!r}")
        return from_json(answer) if answer else None
