"""How times and differences read on a page."""

from datetime import UTC, datetime

from kernelfarm_shared.canonical import Json
from kernelfarm_shared.phrases import figure, spelled


def microseconds(nanoseconds: float) -> str:
    return figure(nanoseconds / 1000)


def duration(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min {rest} s" if minutes else f"{rest} s"


def moment(when: datetime | float) -> str:
    exact = when.astimezone(UTC) if isinstance(when, datetime) else datetime.fromtimestamp(when, UTC)
    return f"{exact:%Y-%m-%d %H:%M} UTC"


def differences(solution: Json, other: Json) -> str:
    """Spells the parameters in which `solution` differs from `other`."""
    names = [name for name in solution | other if solution.get(name) != other.get(name)]
    return ", ".join(f"{name} {spelled(solution.get(name))}" for name in names)
