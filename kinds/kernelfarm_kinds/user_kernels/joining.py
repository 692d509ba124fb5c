"""Joins the exports of a user's kernel with earlier files of the same names, so that no result is lost."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial

from kernelfarm_kinds.user_kernels.header import HEADER_SUFFIX, joined_header, read_header
from kernelfarm_kinds.user_kernels.recordings import CACHE_SUFFIX, T4_SUFFIX, joined_recording
from kernelfarm_shared.distrust import FindDistrust
from kernelfarm_shared.phrases import counted
from kernelfarm_shared.spaces import Export, SizeKey

_SUFFIXES = HEADER_SUFFIX, T4_SUFFIX, CACHE_SUFFIX
# It takes the name of a kind and of an environment, a size and a kernel's hash.
_IsTrusted = Callable[[str, str, SizeKey, str], bool]


def with_earlier_results(export: Export, read: Callable[[str], bytes | None], distrust: FindDistrust) -> Export:
    """Adds to each file the results that it lacks, and that the file of that name in a folder has.

    Results of another source, launch or data do not mix with the new ones. They move to a file of their own.
    """
    files, notes = dict(export.files), list(export.notes)
    is_trusted = trust_test(distrust)
    for name, content in export.files.items():
        if not (name.endswith(_SUFFIXES) and (earlier := read(name)) and (subject := subject_of(name, earlier))):
            continue
        target = name
        if subject != subject_of(name, content):
            target = name_for_subject(name, subject)
            notes.append(f"{name} held results of another source, data or reference. They are now in {target}")
            content, earlier = (files[target], earlier) if target in files else (earlier, read(target))
        files[target] = content
        # A file that was edited beyond reading gives no results, and gets a backup.
        with suppress(ValueError, LookupError, TypeError, AttributeError):
            files[target], dropped = joined(name, content, [earlier] if earlier else [], is_trusted)
            if dropped:
                notes.append(f"{target} drops {counted(dropped, 'result')} of an earlier export, as no longer trusted")
    return Export(files, notes)


def subject_of(name: str, content: bytes) -> str | None:
    """Returns the digest of what a file's results were measured on, or None if it is no file of ours."""
    if name.endswith(HEADER_SUFFIX):
        return header.subject if (header := read_header(content)) else None
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        if (subject := json.loads(content)["kernelfarm"]["subject"]).isalnum():
            return str(subject)
    return None


def name_for_subject(name: str, subject: str) -> str:
    suffix = next(each for each in _SUFFIXES if name.endswith(each))
    return f"{name.removesuffix(suffix)}-{subject}{suffix}"


def joined(name: str, new: bytes, earlier: list[bytes], is_trusted: _IsTrusted) -> tuple[bytes, int]:
    """Joins files of one subject, the newest first. Also counts the earlier results that are no longer trusted."""
    if name.endswith(HEADER_SUFFIX):
        own, *others = filter(None, map(read_header, (new, *earlier)))
        return joined_header(
            own, others, lambda environment, size, kernel: is_trusted(own.kind, environment, size, kernel)
        )
    dropped = 0
    for each in earlier:
        about = (recording := json.loads(new))["kernelfarm"]
        place = about["kind"], about["environment"], tuple(about["size"].values())
        new, count = joined_recording(recording, json.loads(each), partial(is_trusted, *place))
        dropped += count
    return new, dropped


def trust_test(find_distrust: FindDistrust) -> _IsTrusted:
    @cache
    def untrusted(kind: str) -> tuple[frozenset[str], set[tuple[str, SizeKey, str]]]:
        distrust = find_distrust(kind, None)
        places = {(each.environment.name, size, each.kernel_hash) for each in distrust.kernels for size in each.sizes}
        return distrust.revoked, places

    def is_trusted(kind: str, environment: str, size: SizeKey, kernel_hash: str) -> bool:
        revoked, places = untrusted(kind)
        return kernel_hash not in revoked and (environment, size, kernel_hash) not in places

    return is_trusted
