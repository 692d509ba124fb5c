"""What every request passes before its body is read: the token, and the limit on its size."""

import asyncio
import re
import time

from fastapi import Response
from fastapi.concurrency import run_in_threadpool
from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from kernelfarm_kinds.workloads.logs import MAX_LOG_BYTES
from kernelfarm_server import access, metrics
from kernelfarm_server.access import Caller
from kernelfarm_server.api.problems import outage, problem
from kernelfarm_server.farm import Farm
from kernelfarm_server.store.database import OUTAGES
from kernelfarm_shared.jobs import MAX_CONFIG_BYTES, MAX_DATA_BYTES
from kernelfarm_shared.views import Role

MAX_REPORT_BYTES = 64 << 20

# Workers make nearly all requests, so their tokens are looked up only this often.
_WORKER_TRUST_SECONDS = 5
_PUBLIC_PATHS = ("/healthz", "/openapi.json")
_REPORT_PATH = re.compile(r"/api/v1/batches/[^/]+/reports")


def _most_bytes(caller: Caller, path: str) -> int:
    if caller.role in (Role.WORKER, Role.ADMIN) and _REPORT_PATH.fullmatch(path):
        return MAX_REPORT_BYTES
    if path.startswith("/api/v1/workloads"):
        return MAX_LOG_BYTES
    return MAX_DATA_BYTES if path.startswith("/api/v1/data/") else MAX_CONFIG_BYTES


class RequestLimits:
    """Refuses a request with no valid token or too large a body, and times the others."""

    def __init__(self, app: ASGIApp, farm: Farm) -> None:
        self._app = app
        self._farm = farm
        self._workers: dict[str, tuple[Caller, float]] = {}
        self._lookups: dict[str, asyncio.Task[Caller | None]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in _PUBLIC_PATHS:
            return await self._app(scope, receive, send)
        started = time.monotonic()

        async def send_timed(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "name", "none")
                metrics.REQUEST_SECONDS.labels(route, message["status"]).observe(time.monotonic() - started)
            await send(message)

        headers = Headers(scope=scope)
        caller = await self._identify(headers)
        if isinstance(caller, Response):
            return await caller(scope, receive, send_timed)
        scope["caller"] = caller
        limit = _most_bytes(caller, scope["path"])
        too_large = f"the body is over the limit of {limit >> 20} MiB"
        if int(headers.get("content-length", 0)) > limit:
            return await problem(413, too_large)(scope, receive, send_timed)
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            if received > limit:
                raise HTTPException(413, too_large)
            return message

        return await self._app(scope, receive_within_limit, send_timed)

    async def _identify(self, headers: Headers) -> Caller | Response:
        scheme, _, secret = headers.get("authorization", "").partition(" ")
        detail = "send a token as 'Authorization: Bearer TOKEN'. 'kernelfarm token create' makes one"
        if scheme.lower() == "bearer":
            try:
                caller = await self._holder(secret.strip())
            except OUTAGES:
                return outage()
            if caller:
                return caller
            detail = "the token is unknown, has expired or was revoked"
        return problem(401, detail, {"WWW-Authenticate": "Bearer"})

    async def _holder(self, secret: str) -> Caller | None:
        known, until = self._workers.get(secret, (None, 0))
        if time.monotonic() < until:
            return known
        # A host's cards share a token and start together, so their requests share one lookup.
        if secret not in self._lookups:
            self._lookups[secret] = asyncio.create_task(self._look_up(secret))
        return await asyncio.shield(self._lookups[secret])

    async def _look_up(self, secret: str) -> Caller | None:
        try:
            caller = await run_in_threadpool(access.identify, self._farm.database, secret)
        finally:
            del self._lookups[secret]
        if caller and caller.role is Role.WORKER:
            self._workers[secret] = caller, time.monotonic() + _WORKER_TRUST_SECONDS
        return caller
