"""Runs candidates in a child process, so that a hang or a crash costs one of them."""

import logging
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import partial
from typing import Any

from kernelfarm_runtime.listing import Listing
from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.protocol import Outcome
from kernelfarm_worker.benches.bench import REFERENCE, Candidate, Setup
from kernelfarm_worker.benches.clblast.library import ClblastMissing
from kernelfarm_worker.benches.gemm.baselines.choice import baselines_are_wanted
from kernelfarm_worker.benches.registry import BENCHES
from kernelfarm_worker.confinement.policy import Confinement
from kernelfarm_worker.processes import DRIVER_VARIABLES, CalledOff, Child, ChildLost, Declined, device_lock
from kernelfarm_worker.sandbox.doubts import IMPOSSIBLE, believed
from kernelfarm_worker.sandbox.runner import YARDSTICK, Runner, Trial
from kernelfarm_worker.timing.baseline_turns import is_baseline
from kernelfarm_worker.verdict import Verdict

log = logging.getLogger(__name__)

# A CPU runtime finishes compiling at the first launch.
_BASE_SECONDS = {"cpu": 30.0}
_OTHER_BASE_SECONDS = 10.0
# Far below the speed of the worst kernel worth timing.
_SLOWEST_OPERATIONS_PER_SECOND_AND_UNIT = {"cpu": 5e7}
_OTHER_SLOWEST = 2e8
_BASELINE_REST_SECONDS = 60
# A user states the operations of their own kernel, and must not thereby get a farm's card for as long as they like.
_LONGEST_CONFINED_SECONDS = 120


class Sandbox:
    """If the child cannot even start, no candidate is to blame, and ChildLost escapes."""

    def __init__(self, listing: Listing, *, for_users: bool = False, confinement: Confinement | None = None) -> None:
        self._listing = listing
        self._for_users = for_users
        self._is_confined = confinement is not None
        runner = partial(Runner, listing, BENCHES, for_users=for_users)
        self._child = Child(runner, DRIVER_VARIABLES, confinement, may_decline=not for_users)
        self._with_baselines = baselines_are_wanted() and not for_users
        self._baseline_rests_until = -math.inf
        # The setups whose reference kernel has hung or crashed. It would do so again before every candidate.
        self._without_reference: list[tuple[Setup, Verdict]] = []

    @property
    def running(self) -> bool:
        return self._child.running

    def start(self) -> None:
        self._child.start()

    def close(self) -> None:
        self._child.stop()

    @contextmanager
    def only_while(self, is_wanted: Callable[[], bool]) -> Iterator[None]:
        """Leaves the block as soon as the work is not wanted, even from the middle of a long race."""
        self._child.is_wanted, before = is_wanted, self._child.is_wanted
        try:
            with suppress(CalledOff):
                yield
        finally:
            self._child.is_wanted = before

    def deadline_seconds(self, operations: int | None) -> float:
        """Returns how long one product may take."""
        kind = self._listing.type
        slowest = _SLOWEST_OPERATIONS_PER_SECOND_AND_UNIT.get(kind, _OTHER_SLOWEST) * self._listing.compute_units
        seconds = _BASE_SECONDS.get(kind, _OTHER_BASE_SECONDS) + (operations or 0) / slowest
        return min(seconds, _LONGEST_CONFINED_SECONDS) if self._is_confined else seconds

    def start_benches(self, kind: str) -> None:
        self._child.call(_BASE_SECONDS["cpu"], Runner.start_benches, kind)

    def baseline_version(self) -> str | None:
        """Returns the version of the library that joins races, if one does."""
        with suppress(ChildLost):
            if self._with_baselines:
                return self._child.call(_BASE_SECONDS["cpu"], Runner.baseline_version)
        return None

    def clblast_architecture(self) -> Architecture:
        """Returns the device as CLBlast sees it. Raises ClblastMissing, with the reason, if it cannot be used."""
        try:
            return self._child.call(_BASE_SECONDS["cpu"], Runner.clblast_architecture)
        except ChildLost as loss:
            raise ClblastMissing(f"CLBlast cannot be used: {loss}") from None
        except Declined as refusal:
            raise ClblastMissing(str(refusal)) from None

    def user_kernel_architecture(self) -> Architecture:
        return self._child.call(_BASE_SECONDS["cpu"], Runner.user_kernel_architecture)

    def free_memory(self) -> None:
        """Leaves the device's memory to another process."""
        with suppress(ChildLost):
            if self.running:
                self._child.call(_BASE_SECONDS["cpu"], Runner.free_memory)

    def prepare(self, setup: Setup, *, finalists: bool) -> None:
        """Starts making test data and references in the background. A failure comes up again when they are used."""
        self._child.wait_until_ready()
        with suppress(ChildLost):
            self._child.call(_BASE_SECONDS["cpu"], Runner.prepare, setup, finalists=finalists)

    def validate(self, trial: Trial, candidate: Candidate, *, finalist: bool) -> Verdict:
        return self._guarded(
            trial.setup,
            lambda: self._child.call(trial.deadline_seconds, Runner.validate, trial, candidate, finalist=finalist),
            timed=False,
        )

    def screen(self, trial: Trial, candidate: Candidate, yardstick: Candidate | None, best_ns: int | None) -> Verdict:
        def attempt() -> Verdict:
            try:
                return self._child.call(trial.deadline_seconds, Runner.screen, trial, candidate, yardstick, best_ns)
            except ChildLost as loss:
                if not (yardstick and loss.subject == YARDSTICK):
                    raise
            return self._child.call(trial.deadline_seconds, Runner.screen, trial, candidate, None, best_ns)

        return self._guarded(trial.setup, attempt, timed=True)

    def race(self, trial: Trial, entrants: Mapping[int, Candidate], *, seconds_left: float) -> dict[int, Verdict]:
        """Starts again without an entrant that hangs or crashes."""
        running = dict(entrants)
        verdicts: dict[int, Verdict] = {}
        pipelined, with_baseline = self._listing.type != "cpu", self._with_baselines
        # A library that has just been too slow for one race would use up a budget in the next ones.
        with_baseline &= math.isinf(seconds_left) or time.monotonic() >= self._baseline_rests_until
        while running:
            self._child.wait_until_ready()
            try:
                how: dict[str, Any] = {"pipelined": pipelined, "with_baseline": with_baseline}
                with self._lock_for_child():
                    ended = self._child.call(
                        trial.deadline_seconds, Runner.race, trial, running, seconds_left=seconds_left, **how
                    )
                return verdicts | (self._believed_race(running, ended) if self._for_users else ended)
            except ChildLost as loss:
                if with_baseline and is_baseline(loss.subject):
                    log.warning("this race goes on without a baseline, as the vendor's library failed: %s", loss)
                    with_baseline = False
                    if loss.timed_out:
                        self._baseline_rests_until = time.monotonic() + _BASELINE_REST_SECONDS
                elif loss.subject in running:
                    verdicts[loss.subject] = _lost(loss)
                    del running[loss.subject]
                elif pipelined:
                    pipelined = False
                else:
                    return verdicts | dict.fromkeys(running, _lost(loss))
        return verdicts

    def _guarded(self, setup: Setup, attempt: Callable[[], Verdict], *, timed: bool) -> Verdict:
        if known := next((verdict for each, verdict in self._without_reference if each == setup), None):
            return known
        self._child.wait_until_ready()
        started = time.monotonic()
        try:
            with self._lock_for_child():
                verdict = attempt()
        except ChildLost as loss:
            if loss.subject != REFERENCE:
                return _lost(loss)
            verdict = Verdict(Outcome.SKIPPED, f"the reference kernel failed: {loss}")
            self._without_reference.append((setup, verdict))
            return verdict
        if self._for_users:
            verdict = believed(verdict, time.monotonic() - started, timed=timed)
        # On a CPU, a kernel that strays may have damaged the process itself. Users' kernels are often merely wrong.
        suspect = verdict.strayed if self._for_users else verdict.outcome is Outcome.WRONG_RESULT
        if verdict is IMPOSSIBLE or (suspect and self._listing.type == "cpu"):
            self._child.stop()
        return verdict

    def _believed_race(self, entrants: Iterable[int], ended: Mapping[int, Verdict]) -> dict[int, Verdict]:
        verdicts = {number: believed(ended.get(number), 0, timed=True) for number in entrants}
        if IMPOSSIBLE in verdicts.values():
            self._child.stop()
        return verdicts

    def _lock_for_child(self) -> AbstractContextManager[None]:
        return device_lock(self._listing.slot) if self._is_confined else nullcontext()


def _lost(loss: ChildLost) -> Verdict:
    return Verdict(Outcome.TIMEOUT if loss.timed_out else Outcome.CRASH, str(loss))
