"""The Celery worker of a host. Its one task wakes a device; the work itself is claimed from the server."""

import socket
import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from celery import Celery
from celery.worker import state

from kernelfarm_shared.protocol import WAKE_TASK
from kernelfarm_worker.host.doorbell import Doorbell

_SHUTDOWN_SECONDS = 5

_SETTINGS = {
    "accept_content": ["json"],
    "task_ignore_result": True,
    # A lost message costs nothing, and a late acknowledgement would have long tasks delivered twice.
    "task_acks_late": False,
    "worker_prefetch_multiplier": 1,
    # A host whose devices are all at work leaves messages to the others.
    "worker_disable_prefetch": True,
    "broker_connection_max_retries": None,
    "broker_connection_retry_on_startup": True,
    # Without these, a connection that was dropped in silence hangs the worker.
    "broker_transport_options": {
        "socket_timeout": 10,
        "socket_connect_timeout": 5,
        "socket_keepalive": True,
        "health_check_interval": 5,
    },
}


@contextmanager
def celery_worker(url: str, doorbells: Mapping[str, Doorbell], devices: int, stop: threading.Event) -> Iterator[None]:
    """Listens on each doorbell's queue. Celery's own `shutdown` command sets `stop`."""
    app = Celery("kernelfarm", broker=url, set_as_current=False)
    app.conf.update(_SETTINGS)
    # The pool's threads look tasks up in the default app, and drop in silence those that they do not find.
    app.set_default()

    @app.task(name=WAKE_TASK, bind=True, shared=False)
    def wake(task: Any) -> None:
        doorbell = doorbells.get(task.request.delivery_info.get("routing_key"))
        for each in [doorbell] if doorbell else doorbells.values():
            each.ring()

    # Unlike app.Worker, the controller leaves signals and logging to us.
    controller: Any = app.WorkController(
        hostname=f"kernelfarm-{uuid.uuid4().hex[:8]}@{socket.gethostname()}",
        queues=list(doorbells),
        pool_cls="threads",
        concurrency=devices,
        without_mingle=True,
        without_gossip=True,
    )

    def listen() -> None:
        try:
            controller.start()
        finally:
            stop.set()

    state.should_stop = None
    thread = threading.Thread(target=listen, name="celery", daemon=True)
    thread.start()
    try:
        yield
    finally:
        # This is how Celery's own signal handler asks for a warm shutdown.
        state.should_stop = 0  # type: ignore[assignment]
        thread.join(_SHUTDOWN_SECONDS)
