"""Passes a wake-up from the broker to an idle device of one model."""

import queue
import threading
from collections.abc import Iterator
from contextlib import contextmanager

_PATIENCE_SECONDS = 0.1


class Doorbell:
    def __init__(self, stop: threading.Event) -> None:
        self._stop = stop
        self._rings: queue.SimpleQueue[threading.Event] = queue.SimpleQueue()

    def ring(self) -> None:
        """Returns when a device has run out of work, so that a busy host leaves further messages to idle ones."""
        answered = threading.Event()
        self._rings.put(answered)
        while not (answered.wait(_PATIENCE_SECONDS) or self._stop.is_set()):
            pass

    @contextmanager
    def answer(self, seconds: float) -> Iterator[bool]:
        """Waits for a ring, and says whether one came."""
        try:
            answered = self._rings.get(timeout=seconds)
        except queue.Empty:
            answered = None
        try:
            yield answered is not None
        finally:
            if answered:
                answered.set()
