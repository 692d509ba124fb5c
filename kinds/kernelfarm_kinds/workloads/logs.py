"""Streams a log into a workload. Each line shows its own format, so one file may mix them."""

import io
import re
from collections.abc import Callable
from typing import IO, NamedTuple, TypeVar

from kernelfarm_kinds.workloads import cublaslt
from kernelfarm_kinds.workloads.calls import NO_CALL, Entry, Ignored
from kernelfarm_kinds.workloads.columns import Header
from kernelfarm_kinds.workloads.results import BenchRuns
from kernelfarm_kinds.workloads.rocm import bench_call, bench_fields, profile_entry
from kernelfarm_kinds.workloads.statements import ENTRY_START, LONGEST_LINE, TOO_LONG, statements
from kernelfarm_kinds.workloads.table import Table
from kernelfarm_kinds.workloads.tunableop import tunableop_call
from kernelfarm_kinds.workloads.type_names import named_type
from kernelfarm_kinds.workloads.workload import MAX_PRODUCTS, Workload
from kernelfarm_shared.errors import InputError, Mistake

# Of an upload. A file on the disk may have any length.
MAX_LOG_BYTES = 256 << 20
_MOST_REMEMBERED = MAX_PRODUCTS + MAX_PRODUCTS // 4

_NOTHING = re.compile(r'[\s,;|:"-]*$|\s*"?(#|Validator\b|sep=|```)')
# These begin as comments do: what a Docker build puts before each line, and first cells such as #REF! and #1.
_DOCKER_PREFIX = re.compile(r"#[0-9]+ [0-9]+\.[0-9]+ ")
_FIRST_CELL = re.compile(r'"?#(?:(?P<number>[0-9]+)|N/A|[A-Z/0]+[!?])"?[,;|\t]')
_NUMBERS_COLUMN = re.compile(r'"?#"?[,;|\t]')
_PROGRAM = re.compile(r"""blas(?:lt)?-bench(?:\.exe)?["']?(?=\s+-)""")
_FIRST_OPTION = re.compile(r"\s--?[A-Za-z]")
_ALPHA = re.compile(r" --alpha [-+.\deE]+(?= )")
_PRINTS = re.compile(r"(?:^|[\s;])(?:echo|printf)\b[^;&|]*$")
_MAY_BE_HEADER = re.compile(r"""(?:^|[\s,;|"*:\]])[kK\uff2b\uff4b](?:$|[\s,;|"*(])""")
_OTHER_HEADER = "the header of a table without M, N and K"
# Logs that do not say enough about a call, each with the setting that gives one that does.
_OTHER_LOGS = {
    re.compile(r"\]\[HIPBLASLT\]\["): "a trace line of hipBLASLt (HIPBLASLT_LOG_MASK=32 logs the calls)",
    re.compile(r'(?:^|\s)"?rocblas_\w+"?,'): "a trace line of rocBLAS (ROCBLAS_LAYER=2 logs the calls)",
    re.compile(r"^[IiEe]! "): "a line of cuBLAS's own log (CUBLASLT_LOG_LEVEL=2 logs the calls)",
}


def read_log(
    workload: Workload,
    name: str,
    stream: IO[bytes],
    letters: str | None = None,
    transposes: str | None = None,
    on_ignored: Callable[[Mistake, str], None] | None = None,
) -> None:
    """Adds a log's calls to the workload. `letters` and `transposes` are for a table without such columns."""
    spelt_letters, spelt_transposes = named_type(letters or "S", transposes or "NN").spelling
    reader = _Reader(spelt_letters if letters else None, spelt_transposes if transposes else None)
    # Programs write all kinds of bytes between the lines that matter.
    text = io.TextIOWrapper(stream, "utf-8-sig", errors="replace")
    try:
        for number, line in statements(name, text):
            if isinstance(found := reader.meaning_of(line), Entry):
                workload.add(found.call, found.calls, name, number)
                for note in found.notes:
                    workload.note(f"{name} {note}")
            elif isinstance(found, Header):
                if repeated := found.repeated:
                    raise InputError(Mistake(f"{repeated}. Rename or remove one", name, number))
                reader.begin_table(found)
            elif found:
                workload.ignore(place := Mistake(found, name, number))
                if on_ignored:
                    on_ignored(place, line.rstrip())
    finally:
        text.detach()


class _Result(NamedTuple):
    """A row of a bench program's results, which is a call only if nothing above it has stated the same."""

    entry: Entry
    has_types: bool


# A call, a table's header, or why the line is ignored. That is empty where the line says nothing.
_Meaning = Entry | Header | str
T = TypeVar("T")


class _Reader:
    """Says what each line of one log means. It caches by 64-bit hashes, as text would take ten times the memory."""

    def __init__(self, letters: str | None, transposes: str | None) -> None:
        self._defaults = letters, transposes
        self._table: Table | None = None
        self._runs = BenchRuns()
        self._lines: dict[int, _Meaning | _Result] = {}
        # For logs in which each line has its own time, addresses or alpha.
        self._calls: dict[int, Entry | str] = {}

    def begin_table(self, header: Header) -> None:
        if self._table is None or header != self._table.header:
            self._table, self._lines = Table(header, *self._defaults), {}

    def meaning_of(self, line: str) -> _Meaning:
        found = _remembered(self._lines, line, self._read)
        if found is _OTHER_HEADER:
            self._table, self._lines = None, {}
        if not isinstance(found, _Result):
            return found
        if self._runs.is_repeat(found.entry.call, has_types=found.has_types):
            return "a result of a call that is listed above"
        return found.entry

    def _read(self, line: str) -> _Meaning | _Result:
        if line == TOO_LONG:
            return f"a line of over {LONGEST_LINE:,} characters"
        if _NOTHING.match(line) and not _DOCKER_PREFIX.match(line):
            # Under a header that begins with M, #4096 is a row that someone has put aside.
            cell = _FIRST_CELL.match(line)
            if self._table and cell and not (cell["number"] and self._table.header.fields[0]):
                return self._row(line)
            return (_NUMBERS_COLUMN.match(line) and Header.of(line)) or ""
        if cublaslt.MARK in line:
            return _remembered(self._calls, cublaslt.call_text(line), cublaslt.cublaslt_entry)
        if "TunableOp_" in line:
            return Entry(tunableop_call(line.strip()))
        if "function" in line and ("rocblas_function" in line or "{ function:" in line):
            line = line[max(line.find("{"), 0) :]
        if ENTRY_START.match(line):
            return profile_entry(line)
        if (command := self._command(line)) != NO_CALL:
            return command
        if _MAY_BE_HEADER.search(line) and (header := Header.of(line)):
            return header
        if self._table and self._table.header.is_ended_by(line):
            return _OTHER_HEADER
        try:
            return self._row(line)
        except Ignored as reason:
            return next((why for log, why in _OTHER_LOGS.items() if log.search(line)), str(reason))

    def _row(self, line: str) -> _Meaning | _Result:
        if self._table is None:
            raise Ignored(NO_CALL)
        entry = self._table.entry(line)
        return _Result(entry, self._table.has_types) if self._table.header.of_results else entry

    def _command(self, line: str) -> Entry | str:
        # A launcher such as mpirun has options of its own.
        program = _PROGRAM.search(line)
        option = _FIRST_OPTION.search(line, program.end() if program else 0)
        if not option or not (line.find(" -", option.end()) > 0 or (program and "\t-" in line)):
            return NO_CALL
        if ("echo" in line or "printf" in line) and _PRINTS.search(line, 0, option.start()):
            return NO_CALL
        function = " -f matmul" if "hipblaslt" in line or "--transA" in line else ""
        return _remembered(self._calls, function + _ALPHA.sub("", line[option.start() :]), self._bench_entry)

    def _bench_entry(self, options: str) -> Entry:
        if _PROGRAM.search(options.partition(" #")[0]):
            raise Ignored("several commands on one line")
        fields = bench_fields(options)
        try:
            call = bench_call(fields)
        except Ignored:
            self._runs.add_ignored_command(fields)
            raise
        self._runs.add_command(call)
        return Entry(call)


def _remembered(cache: dict[int, T | str], text: str, read: Callable[[str], T | str]) -> T | str:
    """Returns what `read` makes of the text, or its reason for ignoring it."""
    if (found := cache.get(key := hash(text))) is None:
        if len(cache) >= _MOST_REMEMBERED:
            cache.clear()
        try:
            found = read(text)
        except Ignored as reason:
            found = str(reason)
        cache[key] = found
    return found
