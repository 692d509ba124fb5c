"""Runs a replica's scheduler in a process of its own, so that planning and search never hold up a claim."""

import gc
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from multiprocessing.connection import Connection

from kernelfarm_server import metrics
from kernelfarm_server.farm import Bell, Farm, Wishes
from kernelfarm_server.logs import log_as_json
from kernelfarm_server.side_pool import forker

log = logging.getLogger(__name__)

_STOP_SECONDS = 10
_NEWS_SECONDS = 0.01
_SWITCH_SECONDS = 0.0002


class SchedulerProcess:
    """Keeps the scheduler's child process running, tells it of news, and gets its backlog and metrics."""

    def __init__(self, farm: Farm, broker_url: str | None) -> None:
        self._farm = farm
        self._broker_url = broker_url
        self._stop = threading.Event()
        self.exposition = b""

    @contextmanager
    def running(self) -> Iterator[None]:
        keeper = threading.Thread(target=self._keep_running, name="scheduler", daemon=True)
        keeper.start()
        try:
            yield
        finally:
            self._stop.set()
            self._farm.news.set()
            keeper.join()

    def _keep_running(self) -> None:
        farm, context = self._farm, forker()
        while not self._stop.is_set():
            ours, theirs = context.Pipe()
            child = context.Process(target=_schedule, args=(theirs, farm, self._broker_url))
            child.start()
            theirs.close()
            listener = threading.Thread(target=self._listen, args=(ours,), daemon=True)
            listener.start()
            with suppress(OSError):
                while not self._stop.wait(_NEWS_SECONDS):
                    farm.news.wait(1)
                    farm.news.clear()
                    ours.send(True)
                ours.send(False)
            child.join(_STOP_SECONDS)
            child.kill()
            listener.join()
            ours.close()
            if not self._stop.wait(1):
                log.error("the scheduler's process ended, and starts again", extra={"status": child.exitcode})

    def _listen(self, child: Connection) -> None:
        with suppress(EOFError, OSError):
            while True:
                backlog, wishes, self.exposition = child.recv()
                self._farm.bell.ring(backlog, wishes)


class _DistantBell(Bell):
    def __init__(self, parent: Connection) -> None:
        self._parent = parent

    def ring(self, batches_by_environment: Mapping[str, int], wishes: Wishes) -> None:
        with suppress(OSError):
            self._parent.send((batches_by_environment, wishes, metrics.scheduler_exposition()))


def _schedule(parent: Connection, farm: Farm, broker_url: str | None) -> None:
    """Runs the scheduler in the child, until the parent says stop or is gone."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    from kernelfarm_server.scheduling.loop import Scheduler
    from kernelfarm_server.wakeups import Waker

    # On a host that is short of cores, claims go first.
    os.nice(5)
    log_as_json()
    gc.freeze()
    gc.set_threshold(50_000)
    # While one job's step computes, the others wait this long for the interpreter after each word from the database.
    sys.setswitchinterval(_SWITCH_SECONDS)
    farm = replace(farm, bell=_DistantBell(parent))
    with ExitStack() as threads, suppress(EOFError, OSError):
        waker = threads.enter_context(Waker(broker_url).running()) if broker_url else None
        threads.enter_context(Scheduler(farm, waker).running())
        while parent.recv():
            farm.news.set()
