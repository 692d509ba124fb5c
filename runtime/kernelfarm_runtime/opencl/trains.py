"""Times products by OpenCL's events. The queue is held until a train is queued whole, so none waits for the host."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

import pyopencl as cl

from kernelfarm_runtime.backend import Commands

# A library's routine may itself wait for the queue, which would never end while that is held.
_LONGEST_HOLD_SECONDS = 0.1


@dataclass
class HeldTrain:
    queue_product: Callable[[int], Commands]
    products: int
    # A train of one command cannot wait for the host, and one that waits for the queue cannot be held.
    is_held: bool = True


def queue_lap(
    queue: cl.CommandQueue, trains: Sequence[HeldTrain], before_each: Callable[[int], object] | None
) -> Callable[[], list[int]]:
    spans = []
    for position, train in enumerate(trains):
        if before_each:
            before_each(position)
        with _held(queue, train) if train.is_held else nullcontext():
            events = [event for place in range(train.products) for event in train.queue_product(place)]
        train.is_held &= len(events) > 1
        spans.append((events[0], events[-1]))
        queue.flush()

    def times_ns() -> list[int]:
        cl.wait_for_events([last for _, last in spans])
        return [last.profile.end - first.profile.start for first, last in spans]

    return times_ns


@contextmanager
def _held(queue: cl.CommandQueue, train: HeldTrain) -> Iterator[None]:
    go, queued = cl.UserEvent(queue.context), threading.Event()

    def let_go() -> None:
        if not queued.wait(_LONGEST_HOLD_SECONDS):
            # Our own trains never wait for the queue. If one took this long, the host was only busy.
            train.is_held = train.products > 1
        go.set_status(cl.command_execution_status.COMPLETE)

    cl.enqueue_barrier(queue, [go])
    keeper = threading.Thread(target=let_go)
    keeper.start()
    try:
        yield
    finally:
        queued.set()
        keeper.join()
