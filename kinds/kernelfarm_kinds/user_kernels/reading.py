"""Reads what a user sends as a job for a kernel of their own: our YAML, T1, or a `KernelJob` as JSON."""

import re
from dataclasses import replace

from pydantic import ValidationError

from kernelfarm_kinds.tensile.document import config_text, read_document, repeated_keys
from kernelfarm_kinds.tensile.item import Item
from kernelfarm_kinds.user_kernels.companions import Companions, no_companions
from kernelfarm_kinds.user_kernels.definition import KernelJob
from kernelfarm_kinds.user_kernels.draft import Draft, KernelFile
from kernelfarm_kinds.user_kernels.submission import Misfit, checked_submission
from kernelfarm_kinds.user_kernels.t1 import SECTIONS, read_t1
from kernelfarm_kinds.user_kernels.yaml_file import REQUIRED, read_yaml
from kernelfarm_shared.errors import InputError, Mistake
from kernelfarm_shared.spaces import Submission


def _key(*names: str) -> re.Pattern[bytes]:
    """Matches a key at the start of a line, after a byte order mark, or inside braces."""
    return re.compile(rf"""(?m)(^|[{{,\r\xbf])[ \t]*["']?({"|".join(names)})["']?[ \t]*:""".encode("latin-1"))


_OWN_KEY = _key(*REQUIRED, *SECTIONS)
_TENSILE_KEY = _key("BenchmarkProblems", "GlobalParameters")
_STORED_JOB_KEY = _key("size_names")
_STRING_OR_COMMENT = re.compile(r'"(?:[^"\\\r\n]|\\.)*+"?|(?P<comment>//[^\r\n]*|/\*[\s\S]*?(?:\*/|\Z))')


def is_kernel_file(content: bytes) -> bool:
    """Tells a kernel's file from a Tensile config by its keys, so that one with mistakes gets the right reader."""
    return bool(_OWN_KEY.search(content)) and not _TENSILE_KEY.search(content)


def read_kernel_file(
    name: str, content: bytes, sizes: str | None = None, companions: Companions = no_companions
) -> KernelFile:
    """Reads a file with those that it names. `sizes` replaces its own. Raises InputError."""
    if content.lstrip().startswith(b"{") and _STORED_JOB_KEY.search(content):
        return KernelFile(_stored_job(name, content, sizes))
    text = config_text(name, content)
    root = _document(name, _without_json_comments(text))
    draft = Draft(root, text, companions)
    for earlier, line in repeated_keys(root):
        with draft.findings.attempt():
            raise InputError(Mistake(f"'{earlier.name}' is on line {earlier.line} too. Keep one of them", name, line))
    draft.findings.raise_mistakes()
    with draft.findings.attempt():
        is_t1 = root.is_mapping and root.entries().keys() & set(SECTIONS)
        (read_t1 if is_t1 else read_yaml)(draft, sizes)
    return draft.finished()


def read_submission(name: str, content: bytes, sizes: str | None) -> Submission:
    """Reads a file that comes alone."""
    return read_kernel_file(name, content, sizes).submission


def _without_json_comments(text: str) -> str:
    """Takes the comments that editors allow in JSON out of a T1 file. Every line keeps its number."""
    if f'"{SECTIONS[0]}"' not in text:
        return text
    bare = _STRING_OR_COMMENT.sub(
        lambda found: re.sub(r"[^\r\n]+", " ", found[0]) if found["comment"] else found[0], text
    )
    return bare.rstrip() if bare.lstrip().startswith("{") else text


def _document(name: str, text: str) -> Item:
    """Reads JSON as YAML too, which gives its values their lines."""
    try:
        return read_document(name, text, "file")
    except InputError as error:
        if not text.lstrip().startswith("{"):
            raise
        mistakes = (replace(each, message=each.message.replace("valid YAML", "valid JSON")) for each in error.mistakes)
        raise InputError(*mistakes) from None


def _stored_job(name: str, content: bytes, sizes: str | None) -> Submission:
    if sizes:
        raise InputError(Mistake("this job has its own sizes", name))
    try:
        return checked_submission(name, KernelJob.model_validate_json(content))
    except ValidationError as error:
        problems = [(each["loc"], each["msg"]) for each in error.errors()[:10]]
    except Misfit as misfit:
        problems = [(misfit.place, str(misfit))]
    raise InputError(*(Mistake(f"{'.'.join(map(str, place))}: {cause}", name) for place, cause in problems))
