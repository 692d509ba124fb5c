"""Wakes idle workers through Celery. A message carries no work, so one that is lost or doubled costs nothing."""

import logging
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from celery import Celery
from kombu import Queue
from kombu.exceptions import ChannelError

from kernelfarm_shared.protocol import WAKE_TASK, wake_queue

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.2


class Waker:
    """Publishes wake-ups from a thread of its own, so that scheduling goes on while the broker is away."""

    def __init__(self, broker_url: str) -> None:
        self._celery = Celery("kernelfarm", broker=broker_url, set_as_current=False)
        self._celery.conf.update(
            task_ignore_result=True,
            task_publish_retry=False,
            broker_transport_options={"socket_timeout": 5, "socket_connect_timeout": 3, "max_retries": 0},
        )
        self._wanted: dict[str, int] = {}
        self._changed = threading.Event()
        self._stopping = False

    def __call__(self, wanted: Mapping[str, int]) -> None:
        self._wanted = {wake_queue(model): count for model, count in wanted.items() if count}
        if self._wanted:
            self._changed.set()

    @contextmanager
    def running(self) -> Iterator["Waker"]:
        threading.Thread(target=self._run, name="waker", daemon=True).start()
        try:
            yield self
        finally:
            self._stopping = True
            self._changed.set()

    def _run(self) -> None:
        while not self._stopping:
            try:
                self._publish_until_stopped()
            except Exception as error:  # Each transport has errors of its own, and all of them mean "try again".
                log.warning("the broker is out of reach", extra={"cause": str(error)})
                time.sleep(2)

    def _publish_until_stopped(self) -> None:
        with self._celery.connection_for_write() as connection:
            while self._changed.wait() and not self._stopping:
                self._changed.clear()
                for queue, count in self._wanted.items():
                    try:
                        declared: Any = Queue(queue).bind(connection).queue_declare(passive=True)
                        waiting = declared.message_count
                    except ChannelError:  # To Redis, an empty queue does not exist.
                        waiting = 0
                    for _ in range(count - waiting):
                        self._celery.send_task(WAKE_TASK, queue=queue, connection=connection)
                time.sleep(_PAUSE_SECONDS)
