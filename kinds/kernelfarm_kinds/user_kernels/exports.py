"""The files that are made from the winners of a user's kernel."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache

from kernelfarm_kinds.user_kernels.header import HEADER_SUFFIX, header_file, stem_of
from kernelfarm_kinds.user_kernels.joining import joined, name_for_subject, subject_of
from kernelfarm_kinds.user_kernels.recordings import CACHE_SUFFIX, T4_SUFFIX, cache_file, t4_file
from kernelfarm_kinds.user_kernels.space import BLOCK, THREAD_LIMIT, KernelSpace, spaces_of
from kernelfarm_kinds.user_kernels.submission import submitted_job
from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.spaces import Export, Rejection, SizeKey, Winner

# A larger space is never measured in full, so Kernel Tuner could not simulate it anyway.
_MOST_CONFIGURATIONS_LISTED = 100_000


def export_header(winners: Sequence[Winner]) -> Export:
    return _export(winners, lambda each: f"{stem_of(each.problem.name)}{HEADER_SUFFIX}", header_file)


def export_t4(winners: Sequence[Winner]) -> Export:
    return _export(winners, lambda each: _path(each, T4_SUFFIX), t4_file)


def export_cache(winners: Sequence[Winner]) -> Export:
    jobs = {each.job: submitted_job(each.submission) for each in winners}
    unlaunchable = cache(unlaunchable_in)

    @cache
    def spaces(job: int, architecture: Architecture) -> dict[SizeKey, KernelSpace]:
        return {size: space for space in spaces_of(jobs[job], jobs[job].sizes, architecture) for size in space.sizes}

    def content(winner: Winner) -> bytes:
        return cache_file(winner, unlaunchable(spaces(winner.job, winner.environment.architecture)[winner.size]))

    return _export(winners, lambda each: _path(each, CACHE_SUFFIX), content)


def _path(winner: Winner, suffix: str) -> str:
    return f"{winner.environment.name}/{stem_of(winner.problem.name)}-{'x'.join(map(str, winner.size))}{suffix}"


def unlaunchable_in(space: KernelSpace) -> list[Json]:
    """Lists the configurations that pass the restrictions, and whose block the device cannot take."""
    if math.prod(len(axis.values) for axis in space.axes) > _MOST_CONFIGURATIONS_LISTED:
        return []
    return [
        {axis.name: axis.values[index] for axis, index in zip(space.axes, point, strict=True)}
        for point in itertools.product(*(range(len(axis.values)) for axis in space.axes))
        if isinstance(rejection := space.solution(point), Rejection) and rejection.rule in (BLOCK, THREAD_LIMIT)
    ]


def _export(winners: Sequence[Winner], path: Callable[[Winner], str], content: Callable[[Winner], bytes]) -> Export:
    """Where jobs overlap, the latest that has raced comes first. One with another subject gets a file of its own."""
    parts: defaultdict[str, list[bytes]] = defaultdict(list)
    subjects: dict[str, str] = {}
    notes: dict[str, None] = {}
    for winner in sorted(winners, key=lambda each: (not each.raced, -each.job, each.environment.name, each.size)):
        name, own = path(winner), content(winner)
        subject = str(subject_of(name, own))
        if subjects.setdefault(name, subject) != subject:
            name = name_for_subject(name, subject)
            notes[f"job {winner.job} had another source, data or reference, so its files are marked -{subject}"] = None
        parts[name].append(own)
        if not submitted_job(winner.submission).data.is_validated:
            notes[f"job {winner.job} had no reference, so its winners are not validated. Each file says so"] = None
    files = {name: joined(name, first, others, lambda *_: True)[0] for name, (first, *others) in parts.items()}
    return Export(files, list(notes))


EXPORTERS: dict[str, Callable[[Sequence[Winner]], Export]] = {
    "header": export_header,
    "t4": export_t4,
    "kernel-tuner": export_cache,
}
