"""A job while it is being read from a file. It remembers the line that each part came from."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic import ValidationError

from kernelfarm_kinds.tensile.findings import Findings
from kernelfarm_kinds.tensile.item import Item, shortened
from kernelfarm_kinds.user_kernels.companions import ArrayFile, Companions, Sources
from kernelfarm_kinds.user_kernels.definition import MAX_SIZES, KernelJob
from kernelfarm_kinds.user_kernels.formulas import Formula, FormulaError, whole_number
from kernelfarm_kinds.user_kernels.signature import declarations_of, only_assigned
from kernelfarm_kinds.user_kernels.submission import Misfit, Place, checked_submission
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.errors import InputError, Mistake
from kernelfarm_shared.jobs import JobOptions
from kernelfarm_shared.spaces import SizeKey, Submission

# A job whose file names no sizes has one, which is the count of its largest array.
ONLY_DIMENSION = "largest_array"


@dataclass(frozen=True)
class KernelFile:
    """What a user's file asks for."""

    submission: Submission
    # The data files to upload before it is submitted, by their SHA-256.
    files: Mapping[str, bytes] = field(default_factory=dict)
    # Fields of `JobOptions`, which only T1 gives.
    options: Json = field(default_factory=dict)

    def job_options(self, given: JobOptions) -> JobOptions:
        """Returns the options that the user gave, with the file's in place of those that were left out."""
        return JobOptions.model_validate(self.options | given.model_dump(exclude_defaults=True))


class Draft:
    def __init__(self, root: Item, text: str, companions: Companions) -> None:
        self.root, self.companions = root, companions
        self.findings = Findings(root.file)
        self.job: Json = {"config": text}
        self.options: Json = {}
        self._files: dict[str, bytes] = {}
        self._items: dict[Place, Item] = {(): root}

    def locate(self, item: Item, *place: str | int) -> Item:
        """Records that a place in the job, and all below it, comes from this item."""
        self._items[place] = item
        return item

    @property
    def sizes(self) -> list[dict[str, int]]:
        return [dict(zip(self.job["size_names"], size, strict=True)) for size in self.job.get("sizes", ())] or [{}]

    def code(self, sources: Sources, item: Item) -> Json:
        source, headers = sources.gathered()
        if sources.not_found:
            names = ", ".join(map(shortened, list(sources.not_found)[:10]))
            self.findings.note(item, f"no file was found for #include {names}, so the compiler must have its own")
        return {"source": source, "headers": headers, "options": sources.options}

    def file_fill(self, arrays: Sequence[tuple[Item, ArrayFile]], count: Formula) -> Json:
        """Keeps one file for all sizes, or one for each. Each must hold as many elements as its array has."""
        for position, size in enumerate(self.sizes):
            item, array = arrays[position % len(arrays)]
            try:
                wanted = whole_number(count, size)
            except FormulaError as error:
                raise item.error(f"the count of its array: {error}") from None
            if array.count != wanted:
                where = f" on the size {'x'.join(map(str, size.values()))}" if size else ""
                remedy = ". List one file for each size" if position and len(arrays) == 1 else ""
                held = f"{shortened(item.text())} holds {array.count:,} elements"
                raise item.error(f"{held}, and its array has {wanted:,}{where}{remedy}")
        files = [(hashlib.sha256(array.content).hexdigest(), array.content) for _, array in arrays]
        self._files.update(files)
        return {"method": "file", "digests": [digest for digest, _ in files]}

    def finished(self) -> KernelFile:
        """Raises InputError with the mistakes that were found, or else with the parts that do not fit together."""
        self.findings.raise_mistakes()
        self._compare_with_source()
        job = {**self._only_size(), **self.job, "notes": self.findings.notes}
        try:
            submission = checked_submission(self.root.file, KernelJob.model_validate(job))
        except ValidationError as error:
            mistakes = (self._mistake(each["loc"], each["msg"], named=True) for each in error.errors()[:10])
            raise InputError(*{each.line: each for each in mistakes}.values()) from None
        except Misfit as misfit:
            raise InputError(self._mistake(misfit.place, str(misfit), named=False)) from None
        return KernelFile(submission, self._files, self.options)

    def _compare_with_source(self) -> None:
        """Notes what looks like a slip. Macros can mislead this reading of the source, so nothing is refused."""
        code, arguments = self.job["code"], self.job["data"]["arguments"]
        texts = [code["source"], *code["headers"].values()]
        listed = [each["name"] for each in arguments]
        declared = sorted([each.name for each in one] for one in declarations_of(code["function"], texts))
        if declared and all(_is_surely_other(each, listed) for each in declared):
            takes = f"the kernel takes ({', '.join(declared[0]):.300})"
            self.findings.note(self._item_at(("data", "arguments")), f"{takes}, and not ({', '.join(listed):.300})")
        unfilled = [at for at, each in enumerate(arguments) if each.get("access") == "unknown" and not each["fill"]]
        for at in sorted(set(unfilled) - only_assigned(code["function"], texts)) if unfilled else ():
            doubt = f"{listed[at]} has no fill, so it holds zeros. If that is meant, write fill: 0"
            self.findings.note(self._item_at(("data", "arguments", at)), doubt)

    def _item_at(self, place: Place) -> Item:
        return next(self._items[place[:end]] for end in range(len(place), -1, -1) if place[:end] in self._items)

    def _only_size(self) -> Json:
        if "sizes" in self.job:
            return {}
        counts = [1]
        for argument in self.job["data"]["arguments"]:
            try:
                counts.append(whole_number(argument.get("count", 0), {}))
            except FormulaError:
                # The check of the whole job reports it.
                continue
        return {"size_names": [ONLY_DIMENSION], "sizes": [[max(counts)]]}

    def _mistake(self, place: Place, message: str, *, named: bool) -> Mistake:
        item = self._item_at(place)
        message = message.removeprefix("Value error, ")
        return Mistake(f"{item.name}: {message}" if named and place else message, item.file, item.line)


def _is_surely_other(declared: list[str], listed: list[str]) -> bool:
    """A file may give the arguments names of its own, but not the source's names in other places."""
    places = {name: at for at, name in enumerate(declared)}
    return len(declared) != len(listed) or any(places.get(name, at) != at for at, name in enumerate(listed))


def parse_sizes(text: str, names: Sequence[str]) -> list[SizeKey]:
    """Reads `--sizes`, whose numbers are in the order of the file's dimensions."""
    parts = [part.strip() for part in text.split(",") if part.strip()]
    if not 0 < len(parts) <= MAX_SIZES:
        raise InputError(f"--sizes takes 1 to {MAX_SIZES:,} sizes, each as {' x '.join(names)}")
    sizes = []
    for part in parts:
        numbers = [each.strip() for each in re.split("[xX\u00d7]", part)]
        if len(numbers) != len(names) or not all(re.fullmatch("[0-9]{1,15}", each) for each in numbers):
            example = "x".join(["1024"] * len(names))
            raise InputError(
                f"'{shortened(part)}' is no size of this kernel. Write {' x '.join(names)}, as in {example}"
            )
        sizes.append(tuple(map(int, numbers)))
    return list(dict.fromkeys(sizes))


def bracketed(formula: Any) -> str:
    """Returns a formula as one operand of another."""
    return str(formula) if re.fullmatch(r"\w+", str(formula)) else f"({formula})"


def blocks_for(extent: Formula, divisor: Formula) -> str:
    """Returns the formula for as many blocks as cover an extent."""
    return f"ceil({bracketed(extent)} / {bracketed(divisor)})"
