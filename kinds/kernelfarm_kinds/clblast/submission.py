"""Reads a request to tune CLBlast: families, precisions, and perhaps sizes."""

import math
import re
from collections.abc import Sequence

from pydantic import Field, ValidationError

from kernelfarm_kinds.clblast.families import FAMILIES, WHOLE_GEMM, Family, family_named
from kernelfarm_kinds.clblast.precisions import PRECISIONS, precision_named
from kernelfarm_kinds.clblast.subject import KIND, Subject
from kernelfarm_shared.canonical import Value
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.spaces import SizeKey, Submission

MAX_SIZES = 32
# CLBlast's kernels count in signed 32 bits.
_MOST_ELEMENTS = (1 << 31) - 1
_SIZE = re.compile(r"([0-9]{1,10}(?:x[0-9]{1,10}){0,3})(?::([0-9]{1,10}))?")


class _Request(Value, extra="forbid"):
    families: list[str] = Field(min_length=1, max_length=100)
    precisions: list[str] = Field(default=[], max_length=100)


def json_submission(content: bytes, sizes: str | None) -> Submission:
    """Reads the families and precisions from a JSON document."""
    try:
        asked = _Request.model_validate_json(content.decode("utf-8-sig", errors="replace"))
    except ValidationError:
        raise InputError('a CLBlast job is JSON such as {"families": ["xgemm"], "precisions": ["s"]}') from None
    return clblast_submission(asked.families, asked.precisions, sizes)


def clblast_submission(families: Sequence[str], precisions: Sequence[str], sizes: str | None) -> Submission:
    """Makes a submission. Each size goes to the families of its form; the others keep their defaults."""
    family_names, precision_names = _words(families), _words(precisions) or ["s"]
    chosen = list(FAMILIES.values()) if "all" in family_names else list(map(family_named, family_names))
    wanted = list(PRECISIONS.values()) if "all" in precision_names else list(map(precision_named, precision_names))
    subjects = [Subject(family, each) for each in wanted for family in chosen if each.letter in family.precisions]
    if not subjects:
        raise InputError(
            "CLBlast has none of these families in that precision. TRSV has no half, and convgemm no complex"
        )
    texts = _words([sizes or ""])
    if sizes is not None and not 0 < len(texts) <= MAX_SIZES:
        raise InputError(f"give 1 to {MAX_SIZES} sizes, not {len(texts)}. One winner must serve them all")
    own = {family.id: [size for text in texts if (size := _size(text, family))] for family in chosen}
    for text in texts:
        if not any(_size(text, family) for family in chosen):
            forms = ", ".join(f"{family.camel} takes {family.size_form or 'no size'}" for family in chosen)
            raise InputError(f"the size {text[:60]!r} fits none of these families: {forms}")
    definition = {
        "subjects": list(map(list, dict.fromkeys((each.family.id, each.precision.bits) for each in subjects))),
        "sizes": {key: list(map(list, dict.fromkeys(each))) for key, each in own.items() if each},
    }
    return Submission(kind=KIND, name=f"CLBlast {' '.join(family_names)}"[:200], definition=definition)


def submitted(submission: Submission) -> list[tuple[Subject, Sequence[SizeKey]]]:
    """Lists what to tune, with its sizes. If the user gave sizes for a product, the whole call is raced too."""
    given = {key: [tuple(size) for size in each] for key, each in submission.definition["sizes"].items()}
    subjects = [Subject.of(*each) for each in submission.definition["subjects"]]
    found = [(each, given.get(each.family.id) or each.family.default_sizes) for each in subjects]
    products = {
        each.precision: given[each.family.id]
        for each in subjects
        if each.family.id in given and each.family.size_form == WHOLE_GEMM.size_form
    }
    return found + [(Subject(WHOLE_GEMM, precision), sizes) for precision, sizes in products.items()]


def _words(texts: Sequence[str]) -> list[str]:
    return [word for text in texts for part in text.split(",") if (word := part.strip().lower())]


def _size(text: str, family: Family) -> SizeKey | None:
    match = _SIZE.fullmatch(re.sub(r" *([x:]) *", r"\1", text.replace("\u00d7", "x")))
    if not match or family.size_form is None:
        return None
    sides, batch = list(map(int, match[1].split("x"))), int(match[2] or 1)
    if len(sides) != family.size_form.count("x") + 1 or (match[2] and ":" not in family.size_form):
        return None
    if min(*sides, batch) < 1 or (len(sides) == 4 and min(sides[:2]) < 3):
        raise InputError(f"the size {text} is too small: each number must be at least 1, and an image at least 3x3")
    # The largest buffer: a triangle's square, an image's channels or filters, or else the two longest sides.
    largest = sides * 2 if family.id == "trsv_routine" else sorted(sides)[-2:]
    if batch * math.prod([*sides[:2], max(sides[2:])] if len(sides) == 4 else largest) > _MOST_ELEMENTS:
        raise InputError(
            f"the size {text} needs a buffer of over {_MOST_ELEMENTS:,} elements, which CLBlast cannot index"
        )
    return {3: (*sides[:2], batch, *sides[2:]), 4: (*sides, batch)}.get(len(sides), tuple(sides))
