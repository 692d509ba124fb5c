"""What must be equal before two times compare."""

from typing import Literal, Self

from pydantic import Field

from kernelfarm_shared.canonical import Json, Value

_BACK_TO_BACK, _RACE, _USUAL_DATA = "launches timed back to back", "kernels timed in turns", "the usual data"
_METHODS = {1: "launches timed one by one by version 0.1.0", 2: _BACK_TO_BACK}
_PROTOCOLS = {"race": _RACE, "config": "kernels timed as the config says", None: "no record of --protocol"}
_COUNTS = {"launches_per_sync": "EnqueuesPerSync", "sleep_percent": "SleepPercent"}
_DATA_PARTS = {"a": "A {value}", "b": "B {value}", "c": "C {value}", "c_equals_d": "C in the place of D"}


class Conditions(Value):
    """The conditions under which a time was taken. Under unlike conditions, nothing is faster or slower."""

    # The environment's name.
    environment: str
    # The TIMING_METHOD of the worker that took it.
    method: int
    cache: Literal["warm", "cold"]
    # This and the data are None for a row of a file that does not record them.
    protocol: Literal["race", "config"] | None = None
    # Under the protocol `config`, those of its counts that change what a sample holds.
    counts: dict[str, int] = Field(default_factory=dict)
    # What sets the data apart from its kind's usual data, as `Kind.data_conditions` gives it.
    data: Json | None = None

    @classmethod
    def unrecorded(cls, environment: str, *, cold: bool) -> Self:
        """Returns the conditions of a row that kernelfarm 0.1.0 wrote, which records only its cache."""
        return cls(environment=environment, method=1, cache="cold" if cold else "warm")

    def differences(self, other: "Conditions", *, across_environments: bool = False) -> list[str]:
        """Says in what these conditions differ from the others. Two times compare only if the list is empty.

        `across_environments` is for a user who asks how one environment compares with another.
        """
        # This is the usual case, and a comparison of two jobs may ask for thousands of sizes.
        if self == other:
            return []
        own, others = self._aspects(), other._aspects()
        compared = (name for name in own if not (across_environments and name == "environment"))
        return [f"{own[name]} against {others[name]}" for name in compared if own[name] != others[name]]

    def is_like(self, other: "Conditions") -> bool:
        return not self.differences(other)

    @property
    def text(self) -> str:
        """Returns the cache, and whatever else is unusual, in words. Unlike conditions have unlike texts."""
        usual = {_BACK_TO_BACK, _RACE, _USUAL_DATA}
        return ", ".join(
            words for name, words in self._aspects().items() if name != "environment" and words not in usual
        )

    def _aspects(self) -> dict[str, str]:
        counts = [f"{_COUNTS.get(name, name)} {self.counts[name]}" for name in sorted(self.counts)]
        return {
            "environment": self.environment,
            "method": _METHODS.get(self.method, f"timing method {self.method} of a later kernelfarm"),
            "cache": f"a {self.cache} cache",
            "protocol": _PROTOCOLS[self.protocol] + (f" ({', '.join(counts)})" if counts else ""),
            "data": "unrecorded data" if self.data is None else _data_text(self.data),
        }


def _data_text(data: Json) -> str:
    if data.keys() == {"arguments"}:
        return f"the kernel's arguments (checksum {data['arguments']})"
    parts = [_DATA_PARTS.get(name, "{name} {value}").format(name=name, value=data[name]) for name in sorted(data)]
    return f"data with {', '.join(parts)}" if parts else _USUAL_DATA
