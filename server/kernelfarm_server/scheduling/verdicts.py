"""Counts each kernel and size once, and passes what is learnt on to the targets and the searches."""

from collections.abc import Mapping
from typing import Any

from kernelfarm_server.scheduling.progress import RunProgress
from kernelfarm_server.scheduling.sweep import Sweep
from kernelfarm_server.scheduling.target import Target
from kernelfarm_shared.protocol import Outcome

_SUSPICIOUS_KERNELS = 12
# With this many correct kernels the check has proved itself, and they are no longer counted.
_CONVINCING_KERNELS = 1000


class Verdicts:
    """Takes in each measurement of a run."""

    def __init__(
        self, progress: RunProgress, sweeps: Mapping[int, Sweep], *, screens: bool, expects_wrong_results: bool
    ) -> None:
        self._progress = progress
        self._sweeps = sweeps
        self._screens = screens
        self._expects_wrong_results = expects_wrong_results
        self._right: set[tuple[str, str]] = set()
        self._wrong: set[tuple[str, str]] = set()
        # Why the run should stop, if too many kernels are wrong.
        self.suspicion: str | None = None

    def take(self, target: Target, measurement: Mapping[Any, Any]) -> None:
        solution_id, outcome = measurement["solution_id"], Outcome(measurement["outcome"])
        totals = self._progress.totals
        if measurement["purpose"] == "screen":
            totals.count(outcome)
            self._learn(target, measurement)
        elif not self._screens:
            totals.count(outcome)
        elif outcome is not Outcome.OK and solution_id not in target.outsiders:
            totals.recount_as(outcome)
            self._right.discard((target.problem_id, solution_id))
        else:
            return
        self._watch_for_a_bad_check((target.problem_id, solution_id), outcome)

    def give(self, target: Target, purpose: str, solution_id: str, outcome: Outcome, detail: str) -> None:
        self.take(
            target, self._progress.record(target, purpose, solution_id=solution_id, outcome=outcome, detail=detail)
        )

    def _learn(self, target: Target, measurement: Mapping[Any, Any]) -> None:
        solution_id, score_ns = measurement["solution_id"], measurement["score_ns"]
        if score_ns and target.offer(solution_id, measurement["kernel_hash"], measurement["time_ns"], score_ns):
            self._progress.save_target(target)
        for sweep_id in target.sweep_ids:
            self._sweeps[sweep_id].proposer.tell(target, solution_id, score_ns)

    def _watch_for_a_bad_check(self, kernel: tuple[str, str], outcome: Outcome) -> None:
        if self._expects_wrong_results or len(self._right) >= _CONVINCING_KERNELS:
            return
        if outcome is Outcome.OK:
            self._right.add(kernel)
        elif outcome is Outcome.WRONG_RESULT:
            self._wrong.add(kernel)
            wrong, judged = len(self._wrong), len(self._wrong | self._right)
            if wrong >= _SUSPICIOUS_KERNELS and wrong > judged / 2:
                self.suspicion = self.suspicion or (
                    f"stopped early: {wrong} of the first {judged} kernels gave wrong results, so the reference, "
                    "the tolerance or the device is suspect. The measurements with outcome wrong_result say more"
                )
