"""Everything that a job knows of one kernel on one size."""

import re

from kernelfarm_shared.canonical import Json, Value
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.protocol import Outcome, Task
from kernelfarm_shared.spaces import Problem, SizeKey, Timing
from kernelfarm_shared.views import MeasurementView

_NAME = re.compile(r"([0-9]{1,15})-([0-9a-f]{32})")


def record_name(target_id: int, solution_id: str) -> str:
    return f"{target_id}-{solution_id}"


def parse_record_name(name: str) -> tuple[int, str]:
    if not (match := _NAME.fullmatch(name)):
        raise InputError(f"{name[:80]!r} does not name a kernel. Copy the name from the kernel's page in the dashboard")
    return int(match[1]), match[2]


class KernelRecord(Value):
    name: str
    job: int
    environment: Environment
    problem: Problem
    size: SizeKey
    solution: Json
    timing: Timing
    data: Json
    # The screen before the race. One that was reused has the samples and the build log of its original.
    measurements: list[MeasurementView]

    @property
    def verdict(self) -> MeasurementView:
        """Returns the measurement that counts. A failure overrules a success, and a race overrules a screen."""
        return max(self.measurements, key=lambda x: (not x.void, x.outcome is not Outcome.OK, x.purpose == "race"))

    @property
    def race_alone(self) -> Task:
        same = {name: getattr(self, name) for name in ("problem", "size", "timing", "data")}
        return Task(purpose="race", solutions=(self.solution,), **same)
