"""Runs a request's long work in a process beside the API, whose one interpreter must stay free for the workers."""

import asyncio
import gc
import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from multiprocessing.connection import Connection
from multiprocessing.context import ForkServerContext
from typing import TypeVar

Result = TypeVar("Result")

_LOOK_SECONDS = 0.1
# A database's driver is imported only when it is first used, so no module of ours brings it in.
_PRELOADED = ("kernelfarm", "psycopg", "sqlalchemy")


class PoolFull(Exception):
    """No place came free in time."""


def forker() -> ForkServerContext:
    """Returns the maker of child processes. It has loaded all that this process has, so they start in milliseconds."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([name for name in list(sys.modules) if name.startswith(_PRELOADED)])
    return context


class SidePool:
    """Gives each call a process of its own, which ends with the call. No one user may take all of the places."""

    def __init__(self, *, places: int, places_per_user: int, patience_seconds: float | None, niceness: int) -> None:
        self._bound = f"{places_per_user} at once for each user, and {places} in all"
        self._places = asyncio.Semaphore(places)
        self._places_of: defaultdict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(places_per_user))
        self._patience_seconds = patience_seconds
        self._niceness = niceness
        self._attendants = ThreadPoolExecutor(places, "side-pool")

    async def run(self, user: str, work: Callable[[], Result]) -> Result:
        """Returns what `work` returns, or raises what it raises. Cancelling this kills its process."""
        async with AsyncExitStack() as held:
            try:
                async with asyncio.timeout(self._patience_seconds):
                    await held.enter_async_context(self._places_of[user])
                    await held.enter_async_context(self._places)
            except TimeoutError:
                raise PoolFull(self._bound) from None
            abandoned = threading.Event()
            held.callback(abandoned.set)
            return await asyncio.get_running_loop().run_in_executor(self._attendants, self._attend, work, abandoned)

    def _attend(self, work: Callable[[], Result], abandoned: threading.Event) -> Result:
        context = forker()
        ours, theirs = context.Pipe(duplex=False)
        with ours:
            with theirs:
                child = context.Process(target=_answer, args=(theirs, work, self._niceness), daemon=True)
                child.start()
            while not ours.poll(_LOOK_SECONDS):
                if abandoned.is_set():
                    child.kill()
            try:
                outcome: tuple[Result, Exception | None] = ours.recv()
            except EOFError:
                raise RuntimeError("a process beside the API was killed, perhaps for want of memory") from None
        result, error = outcome
        if error is not None:
            raise error
        return result


def _answer(parent: Connection, work: Callable[[], object], niceness: int) -> None:
    # The parent decides when to stop, and lets requests finish first.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(niceness)
    # Otherwise the collector would touch, and so copy, all that this process shares with the others.
    gc.freeze()
    try:
        outcome: tuple[object, Exception | None] = work(), None
    except Exception as error:
        # Pickling drops the traceback.
        error.add_note(traceback.format_exc())
        outcome = None, error
    with suppress(BrokenPipeError):
        parent.send(outcome)
