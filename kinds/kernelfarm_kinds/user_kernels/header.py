"""Writes the C header that holds a kernel's winning parameters for each device and size."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

from kernelfarm_kinds.c_export.text import braced, string
from kernelfarm_kinds.clblast.c_text import comment
from kernelfarm_kinds.user_kernels.definition import KernelJob, KernelProblem, ParameterValue
from kernelfarm_kinds.user_kernels.launching import block_of, launch_numbers, variables_for
from kernelfarm_kinds.user_kernels.submission import submitted_job
from kernelfarm_shared.canonical import digest
from kernelfarm_shared.spaces import SizeKey, Winner

HEADER_SUFFIX = "_tuned.h"

_MARK = re.compile(r"^/\* kernelfarm: kind (?P<kind>[a-z-]+), subject (?P<subject>[0-9a-f]{8}) \*/$", re.MULTILINE)
_ROW = re.compile(
    r"^    \{.*\}, /\* (?P<environment>[a-z0-9-]+) (?P<size>[0-9]{1,18}(x[0-9]{1,18})*) (?P<kernel>[0-9a-f]{32})"
    r"( NOT VALIDATED)? \*/\n",
    re.MULTILINE,
)
# The words of C and C++, and the macros of compilers and of <string.h>, that a parameter might be called.
_RESERVED = frozenset(
    """alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class
    co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype default
    delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline int linux long
    mutable namespace new noexcept not not_eq NULL nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch
    template this thread_local throw true try typedef typeid typename typeof typeof_unqual union unix unsigned using
    virtual void volatile wchar_t while xor xor_eq""".split()  # noqa: SIM905
)


def stem_of(function: str) -> str:
    """Spells a kernel's name for files and for C: `add<float, 4>` gives `add_float_4`."""
    stem = "_".join(re.findall("[A-Za-z0-9]+", function))[:80]
    return stem if stem[:1].isalpha() else f"kernel_{stem}"


def header_file(winner: Winner) -> bytes:
    """Returns a header with one row. `joined_header` adds the rows of others."""
    job = submitted_job(winner.submission)
    stem, types = stem_of(job.code.function), _types(job)
    # A row that was not validated must not take the place of one that was.
    subject = digest([winner.problem.definition | {"fixed_size": None}, types, job.data.is_validated])[:8]
    members = zip((c_type for _, c_type in types), _c_names(name for name, _ in types), strict=True)
    # C has no empty structure.
    parameters = "".join(f"    {c_type}{name};\n" for c_type, name in members) or "    int none;\n"
    dimensions = [f"size_{name}" for name in job.size_names]
    arguments = ", ".join(f"long long {each}" for each in dimensions)
    same_size = " && ".join(f"rows[row].size[{at}] == {name}" for at, name in enumerate(dimensions))
    return f"""\
/* The fastest parameters that kernelfarm found for {comment(job.code.function)} on each device and size. */
/* kernelfarm: kind {winner.problem.kind}, subject {subject} */
#ifndef KERNELFARM_{stem}_TUNED_H
#define KERNELFARM_{stem}_TUNED_H

#include <string.h>

typedef struct {{
  const char *device;
  long long size[{len(dimensions)}]; /* {", ".join(job.size_names)} */
  struct {{
{parameters}  }} parameters;
  /* Put these lines before the source, and compile it with the options. */
  const char *defines, *options, *function;
  /* In threads, in blocks, and CUDA's dynamic shared memory. */
  size_t block[3], grid[3], shared_bytes;
  double microseconds;
  /* 0 if the job had no reference. The kernel may then give wrong results. */
  int validated;
}} {stem}_tuned;

/* Returns the winner for a device, by its name, and exactly this size. Returns NULL if there is none. */
static inline const {stem}_tuned *{stem}_tuned_for(const char *device, {arguments}) {{
  static const {stem}_tuned rows[] = {{
{_row(winner, job, types)}  }};
  for (size_t row = 0; row < sizeof rows / sizeof *rows; row++)
    if (!strcmp(rows[row].device, device) && {same_size}) return &rows[row];
  return NULL;
}}

#endif
""".encode()


def _row(winner: Winner, job: KernelJob, types: Sequence[tuple[str, str]]) -> str:
    variables = variables_for(KernelProblem.model_validate(winner.problem.definition), winner.solution, winner.size)
    numbers, _ = launch_numbers(job.code, job.data, variables)
    values = [_literal(winner.solution[name], c_type) for name, c_type in types]
    fields = (
        *(string(winner.environment.device_model), braced(winner.size), braced(values or [0])),
        string(re.split("(?m)^#line 1$", winner.kernel.source, maxsplit=1)[0]),
        *(string(" ".join(job.code.options)), string(winner.kernel.plan.launches[0].function)),
        braced([*block_of(job.code, variables), 1, 1][:3]),
        *(braced(numbers[f"groups.{axis}"] for axis in "xyz"), numbers["shared.bytes"]),
        *(winner.time_ns / 1000, int(job.data.is_validated)),
    )
    origin = f"{winner.environment.name} {'x'.join(map(str, winner.size))} {winner.kernel.hash}"
    return f"    {braced(fields)}, /* {origin}{'' if job.data.is_validated else ' NOT VALIDATED'} */\n"


def _types(job: KernelJob) -> list[tuple[str, str]]:
    def c_type(values: Sequence[ParameterValue]) -> str:
        if any(isinstance(each, str) or (isinstance(each, int) and abs(each) >= 1 << 63) for each in values):
            return "const char *"
        return "double " if any(isinstance(each, float) for each in values) else "long long "

    return [(name, c_type(values)) for name, values in job.parameters]


def _literal(value: ParameterValue, c_type: str) -> str:
    plain = int(value) if isinstance(value, bool) else value
    if c_type == "const char *":
        return string(str(plain))
    return repr(float(plain)) if c_type == "double " else str(plain)


def _c_names(names: Iterable[str]) -> list[str]:
    """Puts `p_` before each name that the language has taken."""
    taken = set(given := list(names))
    spelt = []
    for name in given:
        if name in _RESERVED or re.match("_[_A-Z]", name):
            while name in taken:
                name = f"p_{name}"
            taken.add(name)
        spelt.append(name)
    return spelt


@dataclass(frozen=True)
class Header:
    kind: str
    subject: str
    text: str


def read_header(content: bytes) -> Header | None:
    """Returns None unless kernelfarm wrote it."""
    text = content.decode(errors="replace").replace("\r\n", "\n")
    mark = _MARK.search(text)
    return Header(mark["kind"], mark["subject"], text) if mark and _ROW.search(text) else None


def joined_header(
    new: Header, earlier: Iterable[Header], is_trusted: Callable[[str, SizeKey, str], bool]
) -> tuple[bytes, int]:
    """Adds the earlier headers' rows for other environments and sizes. Also counts those that are no longer trusted.

    The newer row comes first, so it serves a device that was tuned with two drivers.
    """
    own = list(_ROW.finditer(new.text))
    rows = {(row["environment"], row["size"]): row[0] for row in own}
    dropped = 0
    for row in (row for header in earlier for row in _ROW.finditer(header.text)):
        if (key := (row["environment"], row["size"])) not in rows:
            if is_trusted(*_origin(row)):
                rows[key] = row[0]
            else:
                dropped += 1
    return (new.text[: own[0].start()] + "".join(rows.values()) + new.text[own[-1].end() :]).encode(), dropped


def trusted_header(content: bytes, is_trusted: Callable[[str, str, SizeKey, str], bool]) -> tuple[bytes, int]:
    """Removes the rows that are no longer trusted, and counts them. `is_trusted` first takes the kind's name."""
    if not (header := read_header(content)):
        return content, 0
    rows = list(_ROW.finditer(header.text))
    kept = [row[0] for row in rows if is_trusted(header.kind, *_origin(row))]
    # C has no empty array.
    text = "".join(kept) or '#error "kernelfarm no longer trusts any winner of this kernel. Tune it again"\n'
    return (header.text[: rows[0].start()] + text + header.text[rows[-1].end() :]).encode(), len(rows) - len(kept)


def _origin(row: re.Match[str]) -> tuple[str, SizeKey, str]:
    return row["environment"], tuple(map(int, row["size"].split("x"))), row["kernel"]
