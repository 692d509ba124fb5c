"""Checks a verdict from a process that a user's kernel may have taken over, so that no report is refused for it."""

from dataclasses import replace

from pydantic import ValidationError

from kernelfarm_shared.protocol import Measurement, Outcome, Standing
from kernelfarm_worker.verdict import Verdict

IMPOSSIBLE = Verdict(Outcome.CRASH, "the process gave an answer that no measurement can have, and was killed")
_PLACING = {"place", "tied_with_winner", "low_ns", "high_ns"}


def believed(verdict: Verdict | None, seconds: float, *, timed: bool) -> Verdict:
    """Returns the verdict of a call that took `seconds`, or IMPOSSIBLE. With `timed`, one that is ok needs samples."""
    if verdict is None or verdict.outcome is Outcome.REJECTED:
        return IMPOSSIBLE
    if not (timed and verdict.outcome is Outcome.OK):
        return Verdict(verdict.outcome, verdict.detail, strayed=verdict.strayed)
    if not (verdict.timed and verdict.timed.samples_ns):
        return IMPOSSIBLE
    try:
        Measurement(
            task=0,
            solution=0,
            kernel_hash="",
            outcome=verdict.outcome,
            samples_ns=tuple(verdict.timed.samples_ns),
            time_ns=verdict.timed.time_ns,
            yardstick_ns=verdict.yardstick_ns,
            clock_mhz=verdict.clock_mhz,
        )
    except ValidationError:
        return IMPOSSIBLE
    # No library races against a user's kernel.
    standing = verdict.standing and Standing(**verdict.standing.model_dump(include=_PLACING))
    timing_seconds = min(max(0, verdict.timing_seconds), seconds)
    return replace(verdict, standing=standing, timing_seconds=timing_seconds, baseline_start_seconds=0)
