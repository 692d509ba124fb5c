"""What became of one kernel on one size."""

from dataclasses import dataclass, field

from kernelfarm_shared.protocol import Outcome, Standing
from kernelfarm_worker.timing.sampling import Timed


@dataclass(frozen=True)
class Verdict:
    outcome: Outcome
    detail: str = ""
    timed: Timed | None = None
    yardstick_ns: int | None = None
    clock_mhz: int | None = None
    standing: Standing | None = None
    # The part of the verdict's own time that went to timing.
    timing_seconds: float = field(default=0, compare=False)
    # The part of its race's time in which the baseline started, and so compiled its kernels.
    baseline_start_seconds: float = field(default=0, compare=False)
    # The kernel wrote outside of its buffers.
    strayed: bool = field(default=False, compare=False)
