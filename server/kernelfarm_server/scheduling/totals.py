"""A run's counts, notes and use of its budget."""

from collections import Counter
from collections.abc import Iterable, Mapping

from kernelfarm_server.store.runs import Tally
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.protocol import Outcome

_MOST_NOTES = 200


class Totals:
    """Makes every change to a run's stored tally."""

    def __init__(self, stored: Json, sizes: int) -> None:
        self._tally = Tally.model_validate(stored | {"sizes": sizes})

    def to_json(self) -> Json:
        return self._tally.model_dump(mode="json")

    @property
    def started(self) -> bool:
        """Says whether a device has claimed a batch, or a screen has been reused."""
        return self._tally.started

    @property
    def screening_over(self) -> bool:
        """Says whether what is left of the budget is kept for the races."""
        return self._tally.screening_over

    @property
    def budget_seconds(self) -> float | None:
        return self._tally.budget_seconds

    @property
    def seconds_left(self) -> float | None:
        """Returns what is left of the budget, if there is one."""
        budget = self._tally.budget_seconds
        return None if budget is None else max(budget - self._tally.used_seconds, 0)

    @property
    def undecided_sizes(self) -> int:
        return self._tally.sizes - self._tally.sizes_decided

    @property
    def has_winners(self) -> bool:
        return self._tally.sizes_won > 0

    @property
    def verdict_count(self) -> int:
        return sum(self._tally.outcomes.values())

    @property
    def last_note(self) -> str:
        return self._tally.notes[-1]

    def start(self) -> None:
        self._tally.started = True

    def set_budget(self, seconds: float | None) -> None:
        self._tally.budget_seconds = seconds

    def use_budget(self, seconds: float) -> None:
        self._tally.used_seconds += seconds

    def refund_budget(self, share: float) -> None:
        """Gives back a share of the time that has been used, so that screening may go on."""
        self._tally.used_seconds *= 1 - share
        self._tally.screening_over &= share == 0

    def end_screening(self) -> None:
        self._tally.screening_over = True

    def set_eta(self, seconds: float | None) -> None:
        self._tally.eta_seconds = seconds

    def add_device_time(self, seconds_by_activity: Mapping[str, float]) -> None:
        for name, seconds in seconds_by_activity.items():
            self._tally.spent[name] = min(self._tally.spent.get(name, 0) + seconds, 1e9)

    def count(self, outcome: Outcome) -> None:
        self._tally.outcomes[outcome] += 1

    def recount_as(self, outcome: Outcome) -> None:
        """Moves a kernel that passed its screen to the outcome with which it failed its race."""
        self._tally.outcomes[Outcome.OK] -= 1
        self.count(outcome)

    def replace_counts(self, old: Counter[Outcome], new: Counter[Outcome]) -> None:
        for outcome in Outcome:
            self._tally.outcomes[outcome] += new[outcome] - old[outcome]

    def uncount_reused_screens(self, count: int) -> None:
        self._tally.reused -= count

    def count_reused_screen(self) -> None:
        self._tally.reused += 1
        self.start()

    def count_decided_size(self, *, won: bool) -> None:
        self._tally.sizes_decided += 1
        self._tally.sizes_won += won

    def uncount_decided_size(self, *, won: bool) -> None:
        self._tally.sizes_decided -= 1
        self._tally.sizes_won -= won

    def ban(self, key: str) -> None:
        """Bans a kernel that keeps killing its workers."""
        self._tally.banned.add(key)

    @property
    def has_bans(self) -> bool:
        return bool(self._tally.banned)

    def is_banned(self, key: str) -> bool:
        return key in self._tally.banned

    def note(self, text: str) -> None:
        if text not in self._tally.notes and len(self._tally.notes) < _MOST_NOTES:
            self._tally.notes.append(text)

    def drop_notes(self, beginning: str) -> None:
        self._tally.notes = [each for each in self._tally.notes if not each.startswith(beginning)]

    def replace_notes(self, notes: Iterable[str]) -> None:
        self._tally.notes = list(notes)
