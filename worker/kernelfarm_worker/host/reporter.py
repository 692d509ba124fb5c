"""Sends a batch's measurements as they come, and keeps its lease alive."""

import logging
import queue
import threading
import time

from kernelfarm_shared.protocol import Batch, Coordinator, LeaseLost, Measurement, Report, Task, TimeSpent

# Reports stay far below the server's limit on a body: this is at most 8 MB of samples or text.
_MOST_WEIGHT = 500_000
_WEIGHT_OF_MEASUREMENT = 1000

log = logging.getLogger(__name__)


class Reporter:
    """It has a thread of its own, so the device works on while the server is slow or away."""

    def __init__(self, coordinator: Coordinator, batch: Batch, *, look_ahead: bool) -> None:
        self._look_ahead = look_ahead
        self._upcoming: queue.SimpleQueue[tuple[Task, ...]] = queue.SimpleQueue()
        self._coordinator = coordinator
        self._batch = batch
        self._waiting: queue.SimpleQueue[list[Measurement]] = queue.SimpleQueue()
        self._finished = threading.Event()
        self._spent: TimeSpent | None = None
        self._failure: Exception | None = None
        # False once the job is paused or cancelled, or the batch is no longer ours.
        self.wanted = True
        self._thread = threading.Thread(target=self._run, name="reporter", daemon=True)
        self._thread.start()

    def add(self, measurements: list[Measurement]) -> None:
        """They travel in one report, so that the server never sees half of a race."""
        self._waiting.put(measurements)

    def take_upcoming(self) -> tuple[Task, ...]:
        return () if self._upcoming.empty() else self._upcoming.get()

    def finish(self, spent: TimeSpent) -> None:
        """Sends the rest in the final report."""
        self._spent = spent
        self._finished.set()
        self._thread.join()
        if self._failure:
            raise self._failure

    def _run(self) -> None:
        try:
            self._report_until_finished()
        except LeaseLost:
            log.warning("the lease on batch %d has passed to another claim; its results are dropped", self._batch.id)
        except Exception as error:
            self._failure = error
        self.wanted = False

    def _report_until_finished(self) -> None:
        # Often enough, too, to hear of a cancelled job soon.
        gather_seconds = self._batch.gather_seconds
        renewal_seconds = min(self._batch.lease_seconds / 3, max(gather_seconds, 2))
        renewed, behind = time.monotonic(), False
        while True:
            finished = self._finished.wait(0 if behind else min(gather_seconds, renewal_seconds))
            measurements = self._take()
            behind = not self._waiting.empty()
            final = finished and not behind
            if measurements or final or self._look_ahead or time.monotonic() - renewed >= renewal_seconds:
                renewed = time.monotonic()
                report = Report(
                    fencing_token=self._batch.fencing_token,
                    measurements=tuple(measurements),
                    final=final,
                    spent=self._spent if final else None,
                    look_ahead=self._look_ahead and not final,
                )
                receipt = self._coordinator.report(self._batch.id, report)
                self.wanted &= receipt.proceed
                if receipt.upcoming:
                    self._look_ahead = False
                    self._upcoming.put(receipt.upcoming)
            if final:
                return

    def _take(self) -> list[Measurement]:
        taken: list[Measurement] = []
        weight = 0
        while weight < _MOST_WEIGHT and not self._waiting.empty():
            group = self._waiting.get()
            taken += group
            weight += sum(_WEIGHT_OF_MEASUREMENT + len(each.samples_ns) for each in group)
        return taken
