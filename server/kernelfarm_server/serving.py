"""One replica: the API, a scheduler, and the wake-ups."""

import gc
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from types import FrameType

import uvicorn
from fastapi import FastAPI

from kernelfarm_server.app import create_app
from kernelfarm_server.farm import Farm
from kernelfarm_server.scheduling.process import SchedulerProcess


class Replica(uvicorn.Server):
    def __init__(self, farm: Farm, broker_url: str | None) -> None:
        self._farm = farm
        scheduler = SchedulerProcess(farm, broker_url)

        @asynccontextmanager
        async def lifespan(_: FastAPI) -> AsyncIterator[None]:
            with scheduler.running():
                yield

        app = create_app(farm, lambda: scheduler.exposition)
        app.router.lifespan_context = lifespan
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            # Connections outlive the gaps between a worker's requests, so that few are closed just as they are used.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=10,
            # A proxy before a container has some other address than loopback. Only its word on the scheme is used,
            # which marks the sender's own cookie as Secure. So nothing may rely on a client's address.
            forwarded_allow_ips="*",
        )
        super().__init__(config)
        # Each report makes thousands of objects, which would have the collector search every module again and again.
        gc.freeze()
        gc.set_threshold(50_000)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._farm.bell.close()
        super().handle_exit(sig, frame)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.create_server((host, port), family=family, backlog=2048)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
