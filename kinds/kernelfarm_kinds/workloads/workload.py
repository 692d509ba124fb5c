"""The products of an application, with how often it calls each."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.tensile.limits import MAX_SIZES_IN_GROUP
from kernelfarm_kinds.workloads.calls import SHAPE_FIELDS, Call
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.errors import InputError, Mistake
from kernelfarm_shared.spaces import SizeKey

MAX_PRODUCTS = MAX_SIZES_IN_GROUP
# Reasons and notes hold parts of a log's text, so a log of noise could have any number.
_MOST_REASONS, _MOST_NOTES = 100, 200
_OTHER_REASONS = "other reasons"


class Product(NamedTuple):
    problem_type: ProblemType
    size: SizeKey
    calls: int
    # Most of its calls have a beta other than 0.
    reads_c: bool


@dataclass
class Workload:
    _calls: dict[tuple[str, SizeKey], list[int]] = field(default_factory=dict)
    _types: dict[str, ProblemType] = field(default_factory=dict)
    ignored: Counter[str] = field(default_factory=Counter)
    # The first line that was ignored for each reason.
    examples: dict[str, Mistake] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def add(self, call: Call, count: int = 1, file: str | None = None, line: int | None = None) -> None:
        if (counts := self._calls.get(key := (call.problem_type.name, call.size))) is None:
            if len(self._calls) >= MAX_PRODUCTS:
                message = f"the workload is over the limit of {MAX_PRODUCTS:,} distinct products. Split it"
                raise InputError(Mistake(message, file, line))
            counts = self._calls[key] = [0, 0]
            self._types[key[0]] = call.problem_type
        counts[call.reads_c] += count

    def note(self, text: str) -> None:
        if len(self.notes) < _MOST_NOTES and text not in self.notes:
            self.notes.append(text if len(self.notes) < _MOST_NOTES - 1 else "further notes are left out")

    def ignore(self, line: Mistake) -> None:
        reason = line.message if line.message in self.ignored or len(self.ignored) < _MOST_REASONS else _OTHER_REASONS
        self.ignored[reason] += 1
        self.examples.setdefault(reason, line)

    @property
    def products(self) -> list[Product]:
        """Lists the products, those with the most arithmetic first."""
        found = (
            Product(self._types[name], size, plain + reading, reading > plain)
            for (name, size), (plain, reading) in self._calls.items()
        )
        return sorted(found, key=lambda each: -each.calls * each.problem_type.operations(*each.size[:4]))

    @property
    def remarks(self) -> list[str]:
        """Lists the notes, and what was ignored."""
        return [*self.notes, *self._ignored_lines()]

    def _ignored_lines(self) -> Iterator[str]:
        for reason, count in self.ignored.most_common():
            first = self.examples[reason]
            place = f", first at {first.file}:{first.line}" if first.file else ""
            yield f"{count:,} ignored: {reason}{place}"

    def to_json(self) -> Json:
        return {
            "problems": [
                {"problem_type": each.problem_type.name, "size": list(each.size), "calls": each.calls}
                for each in self.products
            ],
            "ignored_lines": self.ignored.total(),
            "ignored": dict(self.ignored.most_common()),
            "notes": self.notes,
        }

    def table(self) -> str:
        """Writes the products as CSV, which reads back as the same products."""
        lines = [",".join(("type", "trans", "calls", "beta", "pointers", *SHAPE_FIELDS))]
        for problem_type, size, calls, reads_c in self.products:
            flags = int(reads_c), int(not problem_type.strided_batched)
            cells = *problem_type.spelling, calls, *flags, *size, *[""] * (len(SHAPE_FIELDS) - len(size))
            lines.append(",".join(map(str, cells)))
        return "\n".join([*lines, ""])
