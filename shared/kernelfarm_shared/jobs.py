"""How a job is asked for, whatever it tunes."""

import re
from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import AfterValidator, Field
from pydantic_core import PydanticCustomError

from kernelfarm_shared.canonical import Value
from kernelfarm_shared.errors import InputError

MAX_CONFIG_BYTES = 4 << 20
MAX_DATA_BYTES = 256 << 20
MAX_DURATION_SECONDS = 10 * 365 * 86400
MAX_LABELS = 50
DEFAULT_PROJECT = "default"

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PART = re.compile(r"([0-9]{1,12}(?:\.[0-9]{1,20})?)([smhd]|$)")


def _spelt(pattern: str, rule: str) -> AfterValidator:
    """Returns a check whose message gives the rule in words, where pydantic's would give the pattern."""

    def check(text: str) -> str:
        if not (re.fullmatch(pattern, text) and text.isprintable()):
            raise PydanticCustomError("spelling", "{rule}, not {text}", {"rule": rule, "text": repr(text[:80])})
        return text

    return AfterValidator(check)


ModelPattern = Annotated[str, Field(min_length=1, max_length=200)]
Priority = Annotated[int, Field(ge=-1000, le=1000)]
JobName = Annotated[str, _spelt(r"(?=.*\S).{1,200}", "a job's name is 1 to 200 printable characters")]
ProjectName = Annotated[
    str,
    _spelt("[a-z0-9][a-z0-9._-]{0,63}", "a project's name is up to 64 small letters, digits, '.', '_' and '-'"),
    Field(examples=["attention"]),
]
Label = Annotated[
    str,
    _spelt("[^ ,@~]{1,200}", "a label is up to 200 characters other than space, ',', '@' and '~'"),
    Field(examples=["commit=3f2a9c1"]),
]
Labels = Annotated[tuple[Label, ...], Field(max_length=MAX_LABELS)]


class JobState(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    PAUSED = "paused"
    DONE = "done"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def is_final(self) -> bool:
        return self in (JobState.DONE, JobState.FAILED, JobState.CANCELLED)


class JobOptions(Value):
    budget_seconds: float | None = Field(default=None, gt=0, le=MAX_DURATION_SECONDS)
    # The most kernels that are tried in each space. With it, a job has no budget unless it asks for one.
    max_kernels: int | None = Field(default=None, ge=1, le=1 << 31)
    # Parts of device model names. With none, the job runs on every model.
    on: tuple[ModelPattern, ...] = Field(default=(), max_length=100)
    priority: Priority = 0
    search: Literal["exhaustive", "random", "model"] | None = None
    seed: int = Field(default=0, ge=0, lt=1 << 31)
    protocol: Literal["race", "config"] | None = None
    cache: Literal["warm", "cold"] | None = None
    fresh: bool = False
    # Race the finalists of this earlier job, and search for nothing new.
    retime_of: int | None = None
    # What the job is found by. Its name is otherwise that of its file.
    project: ProjectName | None = None
    name: JobName | None = None
    labels: Labels = ()

    def targets(self, device_model: str) -> bool:
        return not self.on or any(_names_model(pattern, device_model) for pattern in self.on)

    def unmatched(self, device_models: Sequence[str]) -> list[str]:
        return [pattern for pattern in self.on if not any(_names_model(pattern, model) for model in device_models)]


def _names_model(pattern: str, device_model: str) -> bool:
    return pattern.casefold() in device_model.casefold()


def parse_duration(text: str) -> float:
    """Returns the seconds in `90`, `90s`, `10m`, `1h30m` or `30d`."""
    spelling = text.strip().lower()
    seconds = sum(float(number) * _UNIT_SECONDS[unit or "s"] for number, unit in _DURATION_PART.findall(spelling))
    if _DURATION_PART.sub("", spelling) or not 0 < seconds <= MAX_DURATION_SECONDS:
        raise InputError(f"{text!r} is not a duration above zero and within ten years. Write 90s, 10m, 1h30m or 30d")
    return seconds
