"""Gathers a config's mistakes and notes, so that all of them are reported together."""

import difflib
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from kernelfarm_kinds.tensile.item import Item
from kernelfarm_kinds.tensile.limits import MAX_SIZES_IN_CONFIG
from kernelfarm_kinds.tensile.tensilelite import LITE_KEYS, lite_refusal
from kernelfarm_shared.errors import InputError, Mistake

MOST_REPORTED = 100


class Findings:
    def __init__(self, file: str) -> None:
        self._file = file
        # Keys of dictionaries, because an alias or a repeated group would say the same thing again.
        self._mistakes: dict[Mistake, None] = {}
        self._notes: dict[str, Mistake] = {}
        self._attempts_failed = 0
        # A misspelt name often causes a mistake, so these notes are reported with the mistakes.
        self._hints: dict[Mistake, None] = {}
        self._refusals: dict[Mistake, None] = {}
        self._lite: Mistake | None = None
        self._sizes = 0

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Keeps the mistakes that the block raises, and goes on after it."""
        try:
            yield
        except InputError as error:
            if self._attempts_failed < MOST_REPORTED:
                self._mistakes |= dict.fromkeys(error.mistakes)
            self._attempts_failed += 1
            if self._attempts_failed >= MOST_REPORTED or self._sizes > MAX_SIZES_IN_CONFIG:
                self.raise_mistakes()

    def count_sizes(self, item: Item, count: int) -> None:
        """Adds to the config's count of sizes. Passing the limit ends the reading, even inside an `attempt`."""
        self._sizes += count
        if self._sizes > MAX_SIZES_IN_CONFIG:
            raise item.error(f"the config is over the limit of {MAX_SIZES_IN_CONFIG:,} sizes. Split it")

    def raise_mistakes(self) -> None:
        if self._mistakes and self._lite:
            raise InputError(self._lite)
        found = self._mistakes and self._hints | self._refusals | self._mistakes
        mistakes = sorted(found, key=lambda each: each.line or 0)
        if self._attempts_failed >= MOST_REPORTED:
            mistakes.append(Mistake(f"stopped after {MOST_REPORTED} mistakes", self._file))
        if mistakes:
            raise InputError(*mistakes)

    def note(self, item: Item, message: str) -> None:
        if len(self._notes) < MOST_REPORTED:
            self._notes.setdefault(message, Mistake(message, item.file, item.line))

    def refuse(self, item: Item, message: str) -> None:
        """Keeps a reason why the file does not mean what it seems to. Unlike a mistake, it leaves the file readable."""
        if len(self._refusals) < MOST_REPORTED:
            self._refusals[Mistake(message, item.file, item.line)] = None

    def refuse_as_lite(self, item: Item, sign: str) -> None:
        """Marks the file as TensileLite's. That is then all that is said of it."""
        self._lite = self._lite or lite_refusal(item, sign)

    def known_entries(
        self, mapping: Item, known: Collection[str], what: str, shaping: Collection[str] = ()
    ) -> dict[str, Item]:
        """Returns a mapping's known entries. Others get a note, as Tensile ignores them and configs have them.

        The `shaping` keys decide what is tuned. One that is misspelt, or that is not known in this place, is refused.
        """
        entries = mapping.entries()
        for key, entry in entries.items():
            if key in known:
                continue
            if key in LITE_KEYS:
                self.refuse_as_lite(entry, key)
            elif meant := _meant(key, shaping):
                remedy = f"Did you mean '{meant}'?" if meant in known else f"{meant} belongs in another section"
                self.refuse(entry, f"unknown {what} '{entry.name}'. {remedy}")
            elif len(self._notes) < MOST_REPORTED:
                guess = suggestion(entry.name, known)
                self.note(entry, f"unknown {what} '{entry.name}' is ignored{guess}")
                if guess and len(self._hints) < MOST_REPORTED:
                    self._hints[Mistake(f"unknown {what} '{entry.name}'{guess}", entry.file, entry.line)] = None
        return {key: entry for key, entry in entries.items() if key in known}

    @property
    def refusals(self) -> tuple[Mistake, ...]:
        return (self._lite,) if self._lite else tuple(sorted(self._refusals, key=lambda each: each.line or 0))

    @property
    def notes(self) -> tuple[str, ...]:
        return tuple(str(note) for note in sorted(self._notes.values(), key=lambda each: each.line or 0))


def suggestion(name: str, known: Collection[str], otherwise: str = "") -> str:
    """Returns the sentence to append to a message about an unknown name."""
    spellings = {each.lower(): each for each in known}
    close = difflib.get_close_matches(name.lower(), spellings, n=1, cutoff=0.7)
    return f". Did you mean '{spellings[close[0]]}'?" if close else otherwise


def _meant(name: str, known: Collection[str]) -> str | None:
    """Returns the nearest known name within one slip. Letter case, spaces, `_` and `-` count for nothing."""
    typed = re.sub(r"[\s_-]", "", name).lower()
    near = {each.lower(): each for each in known if _is_within_one_slip(typed, each.lower())}
    return near[difflib.get_close_matches(typed, near, n=1, cutoff=0)[0]] if near else None


def _is_within_one_slip(one: str, other: str) -> bool:
    """A slip is a letter that is added, left out or replaced, or two neighbours that are swapped."""
    same = next((at for at, each in enumerate(one) if other[at : at + 1] != each), len(one))
    one, other = one[same:], other[same:]
    return one[1:] in (other, other[1:]) or one == other[1:] or one == other[1::-1] + other[2:]
