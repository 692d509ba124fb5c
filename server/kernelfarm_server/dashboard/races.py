"""What a race says: of a finalist against the baseline, and of one that left early against the winner."""

from dataclasses import dataclass
from statistics import median
from typing import Literal

import sqlalchemy as sa

from kernelfarm_server.store import speeds
from kernelfarm_server.store.database import Row
from kernelfarm_shared.protocol import Standing
from kernelfarm_shared.spaces import GAIN_OVER_BASELINE, beats_baseline
from kernelfarm_shared.views import WinnerView

# Of a longer race a worker may keep only every second or third sample, and then the rounds no longer line up.
_MOST_WHOLE_ROUNDS = 999

Verdict = Literal["slower", "level", "faster"]


def verdict_on(time_ns: int, race: Row | Standing | WinnerView) -> Verdict:
    """Says how a time stands against the baseline of its race. A gap within 1% or the time's interval is level."""
    assert race.baseline_ns
    if beats_baseline(time_ns, race.high_ns, race.baseline_ns):
        return "faster"
    return "slower" if time_ns >= GAIN_OVER_BASELINE * race.baseline_ns and race.low_ns > race.baseline_ns else "level"


@dataclass(frozen=True)
class SharedRounds:
    """The first rounds of a race. A card slows as it warms, so only times of the same rounds compare."""

    count: int
    whole_race: int
    winner_ns: float


def shared_rounds(connection: sa.Connection, target: Row, winner_id: str, rival_id: str) -> SharedRounds | None:
    """Returns the rounds that both ran, if the rival left early and the samples of both are kept."""
    winner, rival = (_race_samples(connection, target, each) for each in (winner_id, rival_id))
    if not 0 < len(rival) < len(winner) <= _MOST_WHOLE_ROUNDS:
        return None
    return SharedRounds(len(rival), len(winner), median(winner[: len(rival)]))


def _race_samples(connection: sa.Connection, target: Row, solution_id: str) -> list[int]:
    rows = speeds.of_kernel(connection, target.id, solution_id)
    race = next((row for row in rows if row.purpose == "race" and not row.void), None)
    if race and race.reused_from:
        race = speeds.original_of(connection, race, target.experiment)
    return list(race.samples_ns) if race else []
