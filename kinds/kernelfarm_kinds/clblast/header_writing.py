"""Writes the headers of CLBlast's database. One that was read changes only where it must."""

import re
from collections.abc import Mapping, Sequence

from kernelfarm_kinds.clblast.c_text import comment, quoted
from kernelfarm_kinds.clblast.families import Family
from kernelfarm_kinds.clblast.headers import (
    BLANK,
    DEFAULT,
    INCLUDE,
    NAME_BYTES,
    SLOTS,
    TYPE_CONSTANTS,
    Block,
    Entry,
    Layout,
    Prefix,
    Row,
    read_entry,
)
from kernelfarm_kinds.clblast.precisions import PRECISIONS

_OPENING = "namespace clblast {\nnamespace database {\n\n"
_CLOSING = "\n} // namespace database\n} // namespace clblast\n"
_LINE_END = re.compile(r"\r\n?|\n")
_COMMA_AND_COMMENT = re.compile(rf"{BLANK.pattern},(?:[ \t]*(?://[^\r\n]*|/\*.*?\*/))*", re.DOTALL)
# By the length of a block's prefix, that of the block around it.
_OUTER = {2: 0, 3: 2, 4: 3}
# The banner of a header that kernelfarm began has these words.
OUR_MARK = "written by kernelfarm"


def empty_entry(family: Family, bits: int, layout: Layout) -> Entry:
    precision = PRECISIONS[bits].name
    definition = (
        f"const DatabaseEntry {family.camel}{precision} = {{\n"
        f'  "{family.camel}", Precision::k{precision}, {{{", ".join(map(quoted, family.names))}}}, {{\n  }}\n}};\n'
    )
    first_line = _include(family.id) if layout is Layout.CURRENT else ""
    return _entry(f"{_banner(family.id)}{first_line}\n{_OPENING}{definition}{_CLOSING}")


def with_row(entry: Entry, row: Row) -> Entry:
    """Adds or replaces a row. It joins the narrowest block that exists for it, wherever that block stands."""
    if same := [block for block in entry.blocks if block.prefix == row.place]:
        if all(each == row for each in entry.rows if each.place == row.place):
            return entry
        return _entry(_with_values(entry.text, [(block, row.values) for block in same], entry.slots))
    prefixes = {block.prefix for block in entry.blocks}
    depth = next(depth for depth in _OUTER if row.place[:depth] not in prefixes)
    outer = next(block for block in entry.blocks if block.prefix == row.place[: _OUTER[depth]])
    inside = (block for block in entry.blocks if outer.start < block.start < outer.end)
    before = [block for block in inside if len(block.prefix) == depth and _order(block.prefix) < _order(row.place)]
    text, at, comma = entry.text, outer.list_start + 1, ""
    if before:
        rest = _COMMA_AND_COMMENT.match(text, before[-1].end)
        at, comma = (rest.end(), "") if rest else (before[-1].end, ",")
    lines = "".join(_line_end(text) + line for line in _lines(row, depth, entry.slots))
    return _entry(text[:at] + comma + lines + text[at:])


def in_layout(family_id: str, entry: Entry, layout: Layout) -> Entry:
    if entry.layout is layout:
        return entry
    blocks = [block for block in entry.blocks if len(block.prefix) == max(_OUTER)]
    rows = [(block, row.values) for block, row in zip(blocks, entry.rows, strict=True)]
    text = _with_values(entry.text, rows, SLOTS[layout])
    if layout is Layout.LEGACY:
        return _entry(INCLUDE.sub("", text))
    banner, line_end = _banner_in(text), _line_end(text)
    return _entry(banner + _include(family_id) + line_end + text[len(banner) :].removeprefix(line_end))


def index_files(
    family_id: str, entries: Mapping[int, Entry], layout: Layout, read: Mapping[str, bytes], *, rewrite: bool
) -> dict[str, bytes]:
    """Writes FAMILY.hpp and FAMILY.cpp. One that was `read` keeps its banner, and without `rewrite` every byte."""
    present = [entries[bits] for bits in PRECISIONS if bits in entries]
    includes = "".join(f"{_include(family_id, f'_{entry.bits}')}\n" for entry in present)
    bodies = {"hpp": f"\n{includes}"}
    if layout is Layout.CURRENT:
        names = "".join(f"extern const DatabaseEntry {each.camel}{PRECISIONS[each.bits].name};\n" for each in present)
        bodies["hpp"] = f'\n#include "database/database_structure.hpp"\n\n{_OPENING}{names}{_CLOSING}'
        bodies["cpp"] = f"\n{_include(family_id)}\n\n{includes}"
    files = {}
    for suffix, body in bodies.items():
        name = f"{family_id}/{family_id}.{suffix}"
        text = read[name].decode(errors="surrogateescape") if name in read else _banner(family_id)
        if rewrite or name not in read:
            text = _banner_in(text) + body.replace("\n", _line_end(text))
        files[name] = text.encode(errors="surrogateescape")
    return files


def _entry(text: str) -> Entry:
    return read_entry("a merged header", text.encode(errors="surrogateescape"))


def _order(prefix: Prefix) -> tuple[str, ...]:
    return tuple(DEFAULT if part is None else part for part in prefix)


def _line_end(text: str) -> str:
    return found[0] if (found := _LINE_END.search(text)) else "\n"


def _include(family_id: str, suffix: str = "") -> str:
    return f'#include "database/kernels/{family_id}/{family_id}{suffix}.hpp"'


def _banner(family_id: str) -> str:
    rule = "=" * 97
    lines = (
        rule,
        f"Tuned parameters for CLBlast's '{family_id}' kernels, {OUR_MARK}.",
        "Rows that were merged in from CLBlast's own database are that project's work, and remain",
        "under its licence, Apache 2.0.",
        "",
        "'kernelfarm clblast merge' adds the rows of other devices.",
        rule,
    )
    return "\n" + "".join(f"// {line}".rstrip() + "\n" for line in lines)


def _banner_in(text: str) -> str:
    """Returns the comments that a file starts with, to the end of their last line."""
    blank = BLANK.match(text)
    assert blank
    end = len(blank[0].rstrip())
    line_end = _LINE_END.search(blank[0], end) if blank[0][:end].strip("\ufeff") else None
    return text[: line_end.end() if line_end else end]


def _with_values(text: str, rows: Sequence[tuple[Block, Sequence[int]]], slots: int) -> str:
    for block, values in reversed(rows):
        text = text[: block.list_start] + _values(values, slots) + text[block.list_end :]
    return text


def _values(values: Sequence[int], slots: int) -> str:
    return f"{{ {', '.join(map(str, [*values, *[0] * (slots - len(values))]))} }}"


def _lines(row: Row, depth: int, slots: int) -> list[str]:
    """Spells a row, inside the new blocks that it needs from this depth on."""
    vendor, device_type, architecture, name = row.place
    label = "kDeviceNameDefault" + " " * 40
    if name is not None:
        label = f"Name{{{quoted(name + ' ' * (NAME_BYTES - len(name.encode(errors='surrogateescape'))))}}}"
    lines = [f"          {{ {label}, Params{_values(row.values, slots)} }},"]
    if depth <= 3:
        lines = [f"        {{ {quoted(architecture)}, {{", *lines, "        } },"]
    if depth <= 2:
        title = "Default" if device_type == DEFAULT else f"{comment(vendor)} {device_type}s"
        opening = f"    {{ // {title}", f"      {TYPE_CONSTANTS[device_type]}, {quoted(vendor)}, {{"
        lines = [*opening, *lines, "      }", "    },"]
    return lines
