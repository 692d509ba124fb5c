"""Gives jobs their steps in a fair order, and lets a slow step go on beside the others."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import Future, wait
from dataclasses import dataclass

# A tick waits this long for a step, and starts steps for this long.
_PATIENCE_SECONDS = 0.05
_TICK_SECONDS = 0.1
# Slow steps share one interpreter with the quick ones, so each user gets only a few at once. Layouts cannot take them
# all, so the user's running jobs go on.
_SLOW_STEPS_PER_OWNER = 3
_SLOW_LAYOUTS_PER_OWNER = 2


@dataclass(frozen=True)
class Step:
    job_id: int
    owner: str
    # The job has yet to be laid out, or read back from the store.
    lays_out: bool
    # Returns whether another step should follow at once.
    take: Callable[[], bool]

    @property
    def lane(self) -> tuple[str, bool]:
        """Each user has two lanes: one for new jobs, and one for those that run."""
        return self.owner, self.lays_out


class Steps:
    """Takes each step in a thread of its own. A kind's spaces or a search's model can take any time to make."""

    def __init__(self, on_late_end: Callable[[], None]) -> None:
        self._on_late_end = on_late_end
        self._slow: dict[Future[bool], Step] = {}
        self._stepped_at: dict[int, float] = {}
        self._lane_served_at: defaultdict[tuple[str, bool], float] = defaultdict(float)

    def jobs_under_way(self) -> set[int]:
        """Returns the jobs that are still in a step. Raises the error of a slow step that has ended with one."""
        for ended in [each for each in self._slow if each.done()]:
            del self._slow[ended]
            ended.result()
        return {step.job_id for step in self._slow.values()}

    def take(self, steps: Collection[Step], *, hurried: bool) -> bool:
        """Takes the steps, or when hurried as many as fit a tick. Returns whether more should follow at once."""
        deadline, again = time.monotonic() + _TICK_SECONDS, False
        self._stepped_at = {step.job_id: self._stepped_at.get(step.job_id, 0) for step in steps}
        for step in filter(self._has_room, self._in_turn(steps)):
            if hurried and time.monotonic() > deadline:
                return True
            self._stepped_at[step.job_id] = self._lane_served_at[step.lane] = time.monotonic()
            outcome = _start(step)
            if wait([outcome], _PATIENCE_SECONDS if hurried else None).done:
                again |= outcome.result()
            else:
                self._slow[outcome] = step
                outcome.add_done_callback(lambda _: self._on_late_end())
        return again

    def wait(self, seconds: float) -> None:
        wait(self._slow, seconds)

    def _has_room(self, step: Step) -> bool:
        own = [each for each in self._slow.values() if each.owner == step.owner]
        layouts = step.lays_out + sum(each.lays_out for each in own)
        return len(own) < _SLOW_STEPS_PER_OWNER and layouts <= _SLOW_LAYOUTS_PER_OWNER

    def _in_turn(self, steps: Iterable[Step]) -> list[Step]:
        """Lets the lanes take turns. New jobs keep their order, and a running job that waited longest goes first."""
        queued: Counter[tuple[str, bool]] = Counter()
        turns = {}
        for step in sorted(steps, key=lambda step: 0 if step.lays_out else self._stepped_at[step.job_id]):
            queued[step.lane] += 1
            turns[step] = queued[step.lane], self._lane_served_at[step.lane]
        return sorted(turns, key=turns.__getitem__)


def _start(step: Step) -> Future[bool]:
    outcome: Future[bool] = Future()

    def take() -> None:
        try:
            outcome.set_result(step.take())
        except BaseException as error:
            outcome.set_exception(error)

    # An executor's threads would keep the process from ending until the slowest step had.
    threading.Thread(target=take, name=f"job-{step.job_id}", daemon=True).start()
    return outcome
