"""Errors that are the user's to mend."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Mistake:
    """One thing wrong with an input. The message gives the cause and the way out."""

    message: str
    file: str | None = None
    line: int | None = None

    def __str__(self) -> str:
        place = ":".join(str(part) for part in (self.file, self.line) if part is not None)
        return f"{place}: {self.message}" if place else self.message


class InputError(ValueError):
    """Bad input: exit status 2 from a command, 422 from the API."""

    def __init__(self, *mistakes: Mistake | str) -> None:
        self.mistakes = tuple(Mistake(each) if isinstance(each, str) else each for each in mistakes)
        super().__init__(*self.mistakes)

    def __str__(self) -> str:
        return "\n".join(map(str, self.mistakes))
