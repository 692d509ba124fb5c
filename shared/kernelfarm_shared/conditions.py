"""What must be equal before two times compare."""

from typing import Literal, Self

from pydantic import Field

from kernelfarm_shared.canonical import Json, Value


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
        own, others = self._aspects(), other._aspects()
        compared = (name for name in own if not (across_environments and name == "environment"))
        return [f"{own[name]} against {others[name]}" for name in compared if own[name] != others[name]]

    def is_like(self, other: "Conditions") -> bool:
        return not self.differences(other)

    @property
    def text(self) -> str:
        """Returns the conditions in words, without the environment."""
        return ", ".join(words for name, words in self._aspects().items() if name != "environment")

    def _aspects(self) -> dict[str, str]:
        data = f"data with {_listed(self.data)}" if self.data else "the usual data"
        return {
            "environment": self.environment,
            "method": f"timing method {self.method}",
            "cache": f"a {self.cache} cache",
            "protocol": f"protocol {self.protocol or 'unrecorded'} {_listed(self.counts)}".rstrip(),
            "data": "unrecorded data" if self.data is None else data,
        }


def _listed(values: Json) -> str:
    return " ".join(f"{name}={values[name]}" for name in sorted(values))
