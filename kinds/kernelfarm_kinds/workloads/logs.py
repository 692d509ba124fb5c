"""Streams a log into a workload. Each line shows its own format, so one file may mix them."""

import io
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import IO

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.workloads.calls import Call, Ignored
from kernelfarm_kinds.workloads.rocm import bench_call, profile_call
from kernelfarm_kinds.workloads.table import Header
from kernelfarm_kinds.workloads.tunableop import tunableop_call
from kernelfarm_kinds.workloads.workload import MAX_PRODUCTS, Workload
from kernelfarm_shared.errors import InputError, Mistake

# Of an upload. A file on the disk may have any length.
MAX_LOG_BYTES = 256 << 20
_LONGEST_LINE = 8192
_MOST_REMEMBERED = MAX_PRODUCTS + MAX_PRODUCTS // 4
_NO_CALL = "not a GEMM call"

_NOTHING = re.compile(r'[\s,;|:"-]*$|\s*"?(#|Validator\b|sep=|```)')
# These begin as comments do: what a Docker build puts before each line, and first cells such as #REF! and #1.
_DOCKER_PREFIX = re.compile(r"#[0-9]+ [0-9]+\.[0-9]+ ")
_FIRST_CELL = re.compile(r'"?#(?:(?P<number>[0-9]+)|N/A|[A-Z/0]+[!?])"?[,;|\t]')
_NUMBERS_COLUMN = re.compile(r'"?#"?[,;|\t]')
_PROGRAM = re.compile(r"""blas(?:lt)?-bench(?:\.exe)?["']?(?=\s+-)""")
_FIRST_OPTION = re.compile(r"\s--?[A-Za-z]")
_ALPHA = re.compile(r" --alpha [-+.\deE]+(?= )")
_PRINTS = re.compile(r"(?:^|[\s;])(?:echo|printf)\b[^;&|]*$")
_ENTRY_START = re.compile(r"""\s*(-\s*)?\{|\s*-\s+["']?\w+["']?:\s""")
_MORE_OF_BLOCK = re.compile(r"""\s+["']?\w+["']?:\s""")
_MAY_BE_HEADER = re.compile(r"""(?:^|[\s,;|"])[kK](?:$|[\s,;|"(])""")


def read_log(
    workload: Workload,
    name: str,
    stream: IO[bytes],
    letters: str | None = None,
    transposes: str | None = None,
    on_ignored: Callable[[Mistake, str], None] | None = None,
) -> None:
    """Adds a log's calls to the workload. `letters` and `transposes` are for a table without such columns."""
    defaults = ProblemType.from_letters(letters or "S", transposes or "NN").spelling
    meanings = _Meanings(defaults)
    # Programs write all kinds of bytes between the lines that matter.
    text = io.TextIOWrapper(stream, "utf-8-sig", errors="replace")
    try:
        for number, line in _statements(name, text):
            if isinstance(found := meanings.of(line), Header):
                meanings.begin_table(_checked(found, Mistake("", name, number), workload, letters, transposes))
            elif isinstance(found, tuple):
                workload.add(*found)
            elif found:
                workload.ignore(place := Mistake(found, name, number))
                if on_ignored:
                    on_ignored(place, line)
    finally:
        text.detach()


def _statements(name: str, text: IO[str]) -> Iterator[tuple[int, str]]:
    """Yields lines, joined where a backslash or a YAML entry goes on, each with the number of its first line."""
    number, first, held, cut = 0, 0, "", False
    for piece in iter(partial(text.readline, _LONGEST_LINE), ""):
        was_cut, cut = cut, len(piece) == _LONGEST_LINE and piece[-1] != "\n"
        if was_cut:
            continue
        number += 1
        if number == 1 and "\0" in piece:
            raise InputError(Mistake("this is not UTF-8 text. Unpack it, or save it as CSV in UTF-8", name, 1))
        line = "(too long)" if cut else piece.rstrip(" \r\n")
        if held and len(held) < _LONGEST_LINE and _goes_on(held, line):
            held = held.removesuffix("\\") + (line if held[-1] == "\\" else " " + line.partition(" #")[0])
            continue
        if held:
            yield first, held
        first, held = number, line
    if held:
        yield first, held


def _goes_on(held: str, line: str) -> bool:
    if held[-1] == "\\":
        return not held.lstrip().startswith("#")
    if held[0] not in "-{ " or "}" in held or not _ENTRY_START.match(held) or _ENTRY_START.match(line):
        return False
    return "{" in held or _MORE_OF_BLOCK.match(line) is not None


# A call with its count, a table's header, or why the line is ignored. That is empty where it says nothing.
_Meaning = tuple[Call, int] | Header | str


class _Meanings:
    """A cache of what lines mean. It keys them by 64-bit hashes, as their text would take ten times the memory."""

    def __init__(self, defaults: tuple[str, str]) -> None:
        self._defaults = defaults
        self._header: Header | None = None
        self._lines: dict[int, _Meaning] = {}
        # For logs in which each line has its own time, or its own alpha.
        self._commands: dict[int, _Meaning] = {}

    def begin_table(self, header: Header) -> None:
        if header != self._header:
            self._header, self._lines = header, {}

    def of(self, line: str) -> _Meaning:
        if (found := self._lines.get(key := hash(line))) is None:
            if len(self._lines) >= _MOST_REMEMBERED:
                self._lines = {}
            try:
                found = self._read(line)
            except Ignored as reason:
                found = str(reason)
            self._lines[key] = found
        return found

    def _read(self, line: str) -> _Meaning:
        if _NOTHING.match(line) and not _DOCKER_PREFIX.match(line):
            # Under a header that begins with M, #4096 is a row that someone has put aside.
            if self._header and (cell := _FIRST_CELL.match(line)) and not (cell["number"] and self._header.columns[0]):
                return self._header.call(line, *self._defaults)
            return (_NUMBERS_COLUMN.match(line) and Header.of(line)) or ""
        if "TunableOp_" in line:
            return tunableop_call(line.strip()), 1
        if "rocblas_function" in line:
            line = line[max(line.find("{"), 0) :]
        if _ENTRY_START.match(line):
            return "an entry that is cut off" if "{" in line and "}" not in line else profile_call(line)
        # A launcher such as mpirun has options of its own.
        program = _PROGRAM.search(line)
        option = _FIRST_OPTION.search(line, program.end() if program else 0)
        if option and (line.find(" -", option.end()) > 0 or (program and "\t-" in line)):
            start = option.start()
            if ("echo" in line or "printf" in line) and _PRINTS.search(line, 0, start):
                return _NO_CALL
            return self._command(_ALPHA.sub("", line[start:]), "hipblaslt" in line or "--transA" in line)
        if _MAY_BE_HEADER.search(line) and (found := Header.of(line)):
            return found
        return self._header.call(line, *self._defaults) if self._header else _NO_CALL

    def _command(self, options: str, hipblaslt: bool) -> _Meaning:
        if (found := self._commands.get(key := hash(options) + hipblaslt)) is None:
            if len(self._commands) >= _MOST_REMEMBERED:
                self._commands = {}
            try:
                if _PROGRAM.search(options.partition(" #")[0]):
                    raise Ignored("several commands on one line")
                found = bench_call(options, hipblaslt=hipblaslt), 1
            except Ignored as reason:
                found = str(reason)
            self._commands[key] = found
        return found


def _checked(header: Header, place: Mistake, workload: Workload, letters: str | None, transposes: str | None) -> Header:
    if header.repeated:
        raise InputError(Mistake(f"two columns mean {header.repeated}. Rename or remove one", place.file, place.line))
    notes = {
        "has no type column, so its sizes are float. --type says otherwise": letters or "type" in header.columns,
        "has no transposes, so they are NN. --trans says otherwise": (
            transposes or {"trans", "transa", "transb"}.intersection(header.columns)
        ),
    }
    said = (f"{place.file} {note}" for note, is_known in notes.items() if not is_known)
    workload.notes = list(dict.fromkeys([*workload.notes, *said]))
    return header
