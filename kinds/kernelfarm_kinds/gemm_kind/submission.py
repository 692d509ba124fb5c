"""The two ways to ask for GEMM kernels: with a Tensile config, or with a type and some sizes."""

import re
from dataclasses import replace
from functools import lru_cache

from kernelfarm_kinds.gemm.problem_type import KIND, ProblemType
from kernelfarm_kinds.tensile.config import Config, read_stored_config
from kernelfarm_kinds.tensile.document import config_text
from kernelfarm_kinds.tensile.item import shortened
from kernelfarm_kinds.tensile.limits import MAX_DIMENSION, MAX_SIZES_IN_GROUP
from kernelfarm_kinds.workloads.type_names import named_type, plain_name
from kernelfarm_shared.errors import InputError, Mistake
from kernelfarm_shared.phrases import mnk_text
from kernelfarm_shared.spaces import SizeKey, Submission

_SIZE = re.compile(r"([0-9]{1,18}) *[x\u00d7] *([0-9]{1,18}) *[x\u00d7] *([0-9]{1,18})(?: *: *([0-9]{1,18}))?", re.I)
# A stored job without this mark was tuned on its sizes as they are listed, whatever its SetConstStride keys say.
_CONSTANT_STRIDES = "constant_strides"


def config_submission(name: str, config: bytes, sizes: str | None) -> Submission:
    """Makes a submission of a Tensile config. `sizes` replaces the sizes of every group."""
    text = config_text(name, config)
    read = _read_once(name, text)
    if read.refusals:
        raise InputError(*read.refusals)
    definition: dict[str, object] = {"config": text}
    if any(group.constant_strides for group in read.groups):
        definition[_CONSTANT_STRIDES] = True
    if sizes is not None:
        definition["sizes"] = [list(size) for size in parse_sizes(sizes)]
    submission = Submission(kind=KIND, name=name, definition=definition)
    if not any(group.sizes for group in submitted_config(submission).groups):
        raise InputError(Mistake("no size group has a size. List some under ProblemSizes, or give --sizes", name))
    return submission


def type_submission(letters: str, transposes: str, sizes: str) -> Submission:
    problem_type = named_type(letters, transposes)
    typed, (letters, transposes) = letters, problem_type.spelling
    shown = letters if typed.strip().upper() == letters.upper() else plain_name(letters)
    first, *others = parsed = parse_sizes(sizes)
    if problem_type.is_quantised and any(batch > 1 for _, _, batch, _ in parsed):
        raise InputError("integer weights and block scales take no batch. Write each size as outputs x tokens x inputs")
    definition = {"type": letters, "transposes": transposes, "sizes": [list(size) for size in parsed]}
    name = f"{shown} {transposes} {mnk_text(first)}" + f" and {len(others):,} more" * bool(others)
    return Submission(kind=KIND, name=name, definition=definition)


def parse_sizes(text: str) -> tuple[SizeKey, ...]:
    """Reads sizes as users write them: `64x64x64,64x100x64:16` gives two, the second a batch of 16."""
    parts = [part.strip() for part in text.split(",") if part.strip()]
    if not parts:
        raise InputError("no sizes were given. Write them as MxNxK, such as 1024x1024x1024,64x100x64:16")
    if len(parts) > MAX_SIZES_IN_GROUP:
        raise InputError(f"{len(parts):,} sizes are over the limit of {MAX_SIZES_IN_GROUP:,}. List fewer")
    return tuple(dict.fromkeys(map(_parse_size, parts)))


def _parse_size(text: str) -> SizeKey:
    match = _SIZE.fullmatch(text)
    if not match:
        raise InputError(f"'{shortened(text)}' is not a size. Write MxNxK, or MxNxK:batch, such as 64x100x64:16")
    m, n, k, batch = map(int, match.groups("1"))
    if not all(1 <= each <= MAX_DIMENSION for each in (m, n, k, batch)):
        raise InputError(f"each number of the size {text} must be from 1 to {MAX_DIMENSION:,}")
    return m, n, batch, k


def has_config(submission: Submission) -> bool:
    return "config" in submission.definition


def submitted_type(submission: Submission) -> ProblemType:
    return ProblemType.from_letters(submission.definition["type"], submission.definition["transposes"])


def submitted_sizes(submission: Submission) -> tuple[SizeKey, ...]:
    return tuple(map(tuple, submission.definition.get("sizes", ())))


def submitted_config(submission: Submission) -> Config:
    """Returns the submission's config, with the sizes that replace its own, if there are any."""
    config = _read_once(submission.name, submission.definition["config"])
    if sizes := submitted_sizes(submission):
        config = _with_sizes(config, sizes)
    if config.refusals:
        config = replace(config, notes=(*config.notes, *(f"{each} (this job ignores it)" for each in config.refusals)))
    return config.with_constant_strides() if _CONSTANT_STRIDES in submission.definition else config


def _with_sizes(config: Config, sizes: tuple[SizeKey, ...]) -> Config:
    unbatched = [group for group in config.groups if not group.problem_type.batched]
    if unbatched and any(batch > 1 for _, _, batch, _ in sizes):
        message = "this problem type is not Batched. Give sizes without a batch, or add Batched: True"
        raise InputError(Mistake(message, config.file, unbatched[0].line))
    return replace(config, groups=tuple(replace(group, sizes=sizes, sizes_replaced=True) for group in config.groups))


# The scheduler and the exports come back to the same few configs.
_read_once = lru_cache(maxsize=16)(read_stored_config)
