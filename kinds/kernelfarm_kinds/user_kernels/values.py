"""Reads the single values of a kernel's file, and says at its line what is wrong with one."""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any, TypeVar

from kernelfarm_kinds.tensile.findings import suggestion
from kernelfarm_kinds.tensile.item import Item, shortened
from kernelfarm_kinds.user_kernels.definition import ParameterValue
from kernelfarm_kinds.user_kernels.formulas import Formula, FormulaError, evaluate, names_in
from kernelfarm_shared.errors import InputError, Mistake

Choice = TypeVar("Choice")

_NAME = re.compile("[A-Za-z_][A-Za-z0-9_]{0,99}")
_LINE = re.compile(r"[^\x00-\x1f\\]{0,400}")
_FLOAT = re.compile(r"[-+]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
_STRING_OR_WORD = re.compile(r"""'[^']*'|"[^"]*"|\w+""")
_COMMA = ". Inside [ ] or { }, put quotes around a formula that has a comma"


def fields(mapping: Item, required: Sequence[str], optional: Sequence[str] = ()) -> dict[str, Item]:
    """Returns a mapping's entries, without the optional ones that are empty. An unknown key is a mistake."""
    known = [*required, *optional]
    entries = mapping.entries(f"a mapping with the keys {', '.join(required or optional)}")
    if unknown := [entry for key, entry in entries.items() if key not in known]:
        raise InputError(*(_unknown_key(each, mapping, known) for each in unknown[:10]))
    if missing := [key for key in required if key not in entries]:
        raise mapping.error(f"{mapping.name} needs {' and '.join(missing)}")
    return {key: entry for key, entry in entries.items() if key in required or not entry.is_null}


def _unknown_key(entry: Item, mapping: Item, known: Sequence[str]) -> Mistake:
    remedy = _COMMA if ")" in entry.name else suggestion(entry.name, known, f". It takes {', '.join(known)}")
    return Mistake(f"unknown key '{entry.name}' in {mapping.name}{remedy}", entry.file, entry.line)


def one_of(entries: Mapping[str, Item], keys: Collection[str]) -> str | None:
    """Returns which of some keys that exclude each other is given."""
    given = [key for key in entries if key in keys]
    if len(given) > 1:
        raise entries[given[1]].error(f"give either {given[0]} or {given[1]}, not both")
    return given[0] if given else None


def listed(item: Item) -> list[Item]:
    """Returns the items of a list. A single value is a list of one."""
    return item.items() if item.is_list or item.is_null else [item]


def choice(item: Item, choices: Mapping[str, Choice]) -> Choice:
    if (text := item.text()) not in choices:
        remedy = suggestion(text[:60], choices, f". Choose from {', '.join(choices)}")
        raise item.error(f"unknown {item.name} '{shortened(text)}'{remedy}")
    return choices[text]


def is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text))


def name(text: str, item: Item) -> str:
    if not is_name(text):
        raise item.error(f"'{shortened(text)}' is no name in C. Use up to 100 letters, digits and underscores")
    return text


def line(item: Item) -> str:
    if not _LINE.fullmatch(text := item.text()):
        raise item.must_be("one line of up to 400 characters, with no backslash")
    return text


def number(item: Item, least: float = -math.inf) -> float:
    if not _FLOAT.fullmatch(text := item.text().strip()) or not least <= float(text) or math.isinf(float(text)):
        raise item.must_be("a number" if least == -math.inf else f"a number from {least:g} up")
    return float(text)


def literal(item: Item) -> ParameterValue:
    """Returns a value as it is typed: 1.0 stays a float, as it must in a macro, and what is quoted stays text."""
    text, value = line(item), item.value
    if getattr(item.node, "style", None):
        return text
    if _is_float(text):
        return number(item)
    return value if isinstance(value, int) else text


def formula(item: Item) -> Formula:
    if item.is_list or item.is_mapping or item.is_null:
        raise item.must_be("a number or a formula")
    text = " ".join(item.text().split())
    if _is_float(text):
        return number(item)
    if isinstance(value := item.value, int):
        return value
    try:
        names_in(text)
    except FormulaError as error:
        raise item.error(f"{error}{_hint(text)}") from None
    return text


def _is_float(text: str) -> bool:
    return bool(_FLOAT.fullmatch(text) and re.search("[.eE]", text))


def _hint(text: str) -> str:
    if text.count("(") != text.count(")"):
        return _COMMA
    return ". Write and, or and not, as in Python" if re.search(r"&&|\|\||!(?!=)", text) else ""


def evaluated_values(item: Item) -> list[Any]:
    """Returns what a formula such as `[2**i for i in range(5)]` lists."""
    try:
        values = evaluate(formula(item), {})
    except FormulaError as error:
        raise item.error(str(error)) from None
    return list(values) if isinstance(values, list | tuple | range) else [values]


def substituted(text: Formula, constants: Mapping[str, object]) -> Formula:
    """Returns a formula in which some names are replaced by their values."""
    if not isinstance(text, str):
        return text
    return _STRING_OR_WORD.sub(lambda word: f"({constants[word[0]]!r})" if word[0] in constants else word[0], text)
