"""Runs candidates in a child process, so that a hang or a crash costs one of them."""

import logging
import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from kernelfarm_runtime.listing import Listing
from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.protocol import Outcome
from kernelfarm_worker.benches.bench import Candidate, Setup
from kernelfarm_worker.benches.clblast.library import ClblastMissing
from kernelfarm_worker.benches.gemm.baselines.choice import baselines_are_wanted
from kernelfarm_worker.benches.registry import BENCHES
from kernelfarm_worker.processes import DRIVER_VARIABLES, CalledOff, Child, ChildLost, Declined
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


class Sandbox:
    """If the child cannot even start, no candidate is to blame, and ChildLost escapes."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._child = Child(partial(Runner, listing, BENCHES), DRIVER_VARIABLES)
        self._with_baselines = baselines_are_wanted()
        self._baseline_rests_until = -math.inf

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
        return _BASE_SECONDS.get(kind, _OTHER_BASE_SECONDS) + (operations or 0) / slowest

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

    def prepare(self, setup: Setup, *, finalists: bool) -> None:
        """Starts making test data and references in the background. A failure comes up again when they are used."""
        self._child.wait_until_ready()
        with suppress(ChildLost):
            self._child.call(_BASE_SECONDS["cpu"], Runner.prepare, setup, finalists=finalists)

    def validate(self, trial: Trial, candidate: Candidate, *, finalist: bool) -> Verdict:
        return self._guarded(
            lambda: self._child.call(trial.deadline_seconds, Runner.validate, trial, candidate, finalist=finalist)
        )

    def screen(self, trial: Trial, candidate: Candidate, yardstick: Candidate | None, best_ns: int | None) -> Verdict:
        def attempt() -> Verdict:
            try:
                return self._child.call(trial.deadline_seconds, Runner.screen, trial, candidate, yardstick, best_ns)
            except ChildLost as loss:
                if loss.subject != YARDSTICK:
                    raise
            return self.screen(trial, candidate, None, best_ns)

        return self._guarded(attempt)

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
                return verdicts | self._child.call(
                    trial.deadline_seconds, Runner.race, trial, running, seconds_left=seconds_left, **how
                )
            except ChildLost as loss:
                if is_baseline(loss.subject):
                    log.warning("this race goes on without a baseline, as the vendor's library failed: %s", loss)
                    with_baseline = False
                    if loss.timed_out:
                        self._baseline_rests_until = time.monotonic() + _BASELINE_REST_SECONDS
                elif loss.subject is not None:
                    verdicts[loss.subject] = _lost(loss)
                    del running[loss.subject]
                elif pipelined:
                    pipelined = False
                else:
                    return verdicts | dict.fromkeys(running, _lost(loss))
        return verdicts

    def _guarded(self, attempt: Callable[[], Verdict]) -> Verdict:
        self._child.wait_until_ready()
        try:
            verdict = attempt()
        except ChildLost as loss:
            return _lost(loss)
        if verdict.outcome is Outcome.WRONG_RESULT and self._listing.type == "cpu":
            # On a CPU, a kernel that strays may have damaged the process itself.
            self._child.stop()
        return verdict


def _lost(loss: ChildLost) -> Verdict:
    return Verdict(Outcome.TIMEOUT if loss.timed_out else Outcome.CRASH, str(loss))
