"""Reads a kernel's YAML file. docs/kernel-files.md describes it."""

import re
from collections.abc import Mapping

from kernelfarm_kinds.tensile.findings import suggestion
from kernelfarm_kinds.tensile.item import Item
from kernelfarm_kinds.user_kernels import values
from kernelfarm_kinds.user_kernels.companions import Sources
from kernelfarm_kinds.user_kernels.definition import ParameterValue
from kernelfarm_kinds.user_kernels.draft import Draft, blocks_for, parse_sizes
from kernelfarm_kinds.user_kernels.formulas import Formula, FormulaError, names_in, whole_number
from kernelfarm_kinds.user_kernels.submission import Place
from kernelfarm_kinds.user_kernels.yaml_arguments import TOLERANCES, ArgumentReader, tolerances_in
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.spaces import SizeKey

REQUIRED = "kernel", "source", "arguments", "launch"
_BUILD = "headers", "options", "defines"
_OPTIONAL = "language", *_BUILD, "parameters", "restrictions", "start", "sizes", "symbols", "operations", "reference"
_REFERENCE_CODE = "source", "launch", *_BUILD
_LANGUAGES = {"opencl": "opencl", "cuda": "cuda", "OpenCL": "opencl", "CUDA": "cuda"}


def read_yaml(draft: Draft, sizes: str | None) -> None:
    entries, job = values.fields(draft.root, REQUIRED, _OPTIONAL), draft.job
    attempt = draft.findings.attempt
    arguments = ArgumentReader(draft, _read_sizes(draft, entries.get("sizes"), sizes))
    with attempt():
        job["code"] = _code(draft, entries, ("code",))
        job["language"] = _language(entries, job["code"])
    job |= {"parameters": [], "restrictions": [], "data": {"arguments": [], "symbols": []}}
    for position, (name, item) in enumerate(_entries(draft, entries, "parameters", "parameters").items()):
        with attempt():
            job["parameters"].append((values.name(name, item), _values(draft.locate(item, "parameters", position))))
    for position, item in enumerate(values.listed(entries["restrictions"]) if "restrictions" in entries else ()):
        with attempt():
            job["restrictions"].append(str(values.formula(draft.locate(item, "restrictions", position))))
    for key, read in (("arguments", arguments.argument), ("symbols", arguments.array)):
        for position, (name, item) in enumerate(_entries(draft, entries, key, "data", key).items()):
            with attempt():
                job["data"][key].append(read(name, item, ("data", key, position)))
    if "start" in entries:
        job["start"] = {}
        for name, item in _entries(draft, entries, "start", "start").items():
            with attempt():
                job["start"][values.name(name, item)] = values.literal(draft.locate(item, "start", name))
    if "operations" in entries:
        with attempt():
            job["operations"] = values.formula(draft.locate(entries["operations"], "operations"))
    # The reference names arguments, so a mistake among those would be told twice.
    draft.findings.raise_mistakes()
    if "reference" in entries:
        job["data"] |= _reference(draft, entries, arguments)


def _entries(draft: Draft, entries: Mapping[str, Item], key: str, *place: str) -> dict[str, Item]:
    with draft.findings.attempt():
        if key in entries:
            return draft.locate(entries[key], *place).entries("a mapping with one 'name: ...' to a line")
    return {}


def _read_sizes(draft: Draft, item: Item | None, replacement: str | None) -> list[SizeKey]:
    """Returns the sizes that the file lists."""
    if item is None:
        if replacement is not None:
            raise draft.root.error(
                "--sizes replaces the file's sizes, and it has none. Add some, such as sizes: {n: 64}"
            )
        return []
    rows = values.listed(draft.locate(item, "sizes"))
    expected = "a list of named dimensions, such as [{width: 640, height: 480}]"
    names = [values.name(name, each) for row in rows[:1] for name, each in row.entries(expected).items()]
    if not names:
        raise item.must_be(expected)
    listed = []
    for position, row in enumerate(rows):
        dimensions = values.fields(draft.locate(row, "sizes", position).called("this size"), names)
        listed.append(tuple(_dimension(dimensions[name]) for name in names))
    draft.locate(item, "size_names")
    draft.job |= {"size_names": names, "sizes": listed if replacement is None else parse_sizes(replacement, names)}
    return listed


def _dimension(item: Item) -> int:
    try:
        return whole_number(values.formula(item), {})
    except FormulaError as error:
        raise item.error(str(error)) from None


def _values(item: Item) -> list[ParameterValue]:
    if item.is_list:
        found = list(map(values.literal, item.items()))
    else:
        # One word is a value. Anything longer is a formula that lists them.
        found = [values.literal(item)] if re.fullmatch(r"[-+]?[\w.]+", item.text()) else values.evaluated_values(item)
    if not found:
        raise item.error(f"{item.name} needs at least one value")
    return found


def _language(entries: Mapping[str, Item], code: Json) -> str:
    if "language" in entries:
        return values.choice(entries["language"], _LANGUAGES)
    if suffix := re.search(r"\.(cl|cu|cuh)\Z", entries["source"].text()):
        return "opencl" if suffix[1] == "cl" else "cuda"
    text = "\n".join([code["source"], *code["headers"].values()])
    is_cuda, is_opencl = "__global__" in text, bool(re.search(r"\b__kernel\b|\bkernel\s+void\b", text))
    if is_cuda == is_opencl:
        raise entries["source"].error("the source does not show its language. Add language: opencl, or language: cuda")
    return "cuda" if is_cuda else "opencl"


def _code(draft: Draft, entries: Mapping[str, Item], place: Place) -> Json:
    for key in ("source", "headers", "options", "defines"):
        if key in entries:
            draft.locate(entries[key], *place, key)
    options = []
    if item := entries.get("options"):
        options = list(map(values.line, item.items())) if item.is_list else values.line(item).split()
    sources = Sources(draft.companions, entries["source"], options, folders=("",))
    if (headers := entries.get("headers")) and headers.is_mapping:
        for name, text in headers.entries().items():
            sources.add_text(name, text.text())
    elif headers:
        for each in values.listed(headers):
            sources.add_file(each)
    defines = {
        values.name(name, item): values.formula(draft.locate(item, *place, "defines", name))
        for name, item in (entries["defines"].entries() if "defines" in entries else {}).items()
    }
    function = values.line(draft.locate(entries["kernel"], *place, "function"))
    code = draft.code(sources, entries["source"])
    return code | {"function": function, "defines": defines} | _launch(draft, entries["launch"], place)


def _launch(draft: Draft, item: Item, place: Place) -> Json:
    entries = values.fields(item, ("block",), ("grid", "problem_size", "divisors", "shared_bytes"))
    launch: Json = {"block": _dimensions(draft, entries["block"], (*place, "block"))}
    if not (key := values.one_of(entries, ("grid", "problem_size"))):
        raise item.error("launch needs a problem_size, which blocks then cover, or a grid, which counts blocks")
    launch["grid"] = _dimensions(draft, entries[key], (*place, "grid"))
    if key == "problem_size":
        divisors = [*launch["block"], 1, 1]
        if "divisors" in entries:
            divisors = _dimensions(draft, entries["divisors"], (*place, "grid"))
            if len(divisors) != len(launch["grid"]):
                raise entries["divisors"].error("give one divisor for each number of the problem_size")
        launch["grid"] = list(map(blocks_for, launch["grid"], divisors))
    elif "divisors" in entries:
        raise entries["divisors"].error("divisors go with a problem_size. A grid counts blocks already")
    if "shared_bytes" in entries:
        launch["shared_bytes"] = values.formula(draft.locate(entries["shared_bytes"], *place, "shared_bytes"))
    return launch


def _dimensions(draft: Draft, item: Item, place: Place) -> list[Formula]:
    formulas = [values.formula(each) for each in values.listed(draft.locate(item, *place))]
    if not 1 <= len(formulas) <= 3:
        raise item.must_be("a list of one to three numbers or formulas")
    return formulas


def _reference(draft: Draft, outer: Mapping[str, Item], arguments: ArgumentReader) -> Json:
    item = draft.locate(outer["reference"], "data", "reference")
    entries = values.fields(item, (), ("kernel", *_REFERENCE_CODE, "arrays", *TOLERANCES))
    arrays = {each["name"]: each for each in draft.job["data"]["arguments"] if each["passed_as"] == "array"}
    tolerances, reference = tolerances_in(entries), None
    if "kernel" in entries:
        if "launch" not in entries:
            raise item.error("the reference kernel needs a launch of its own, as it has no parameters")
        inherited = {key: outer[key] for key in ("source", "headers", "options") if key in outer}
        reference = _code(draft, inherited | entries, ("data", "reference"))
        reference["defines"] = _defines_for_reference(draft.job, reference) | reference["defines"]
    elif "arrays" not in entries or entries.keys() & set(_REFERENCE_CODE):
        raise item.error("the reference needs a kernel, or only arrays with their expected values")
    if "arrays" not in entries:
        written = [name for name, array in arrays.items() if array["access"] != "read"]
        return {"reference": reference, "checks": [{"argument": name} | tolerances for name in written]}
    named = entries["arrays"]
    items = named.entries() if named.is_mapping else {each.text(): each for each in values.listed(named)}
    checks = []
    for position, (name, each) in enumerate(items.items()):
        place = "data", "checks", position
        draft.locate(each, *place)
        with draft.findings.attempt():
            if name not in arrays:
                remedy = suggestion(name[:100], arrays, f". There are {', '.join(arrays)}")
                raise each.error(f"unknown array {name!r:.60}{remedy}")
            check = arguments.check(arrays[name], each, tolerances, place) if named.is_mapping else tolerances
            checks.append({"argument": name} | check)
    if not (items or reference):
        raise named.error("name at least one array, with its expected values")
    return {"reference": reference, "checks": checks}


def _defines_for_reference(job: Json, reference: Json) -> Json:
    """Returns the job's macros that need no parameter.

    A source that holds both kernels compiles only with the parameters defined, so there each gets its first value.
    """
    first = {name: found[0] for name, found in job["parameters"]}
    shares_source = reference["source"] == job["code"]["source"]
    defines: Json = {name: repr(value) for name, value in first.items()} if shares_source else {}
    for name, formula in job["code"]["defines"].items():
        if shares_source or not names_in(formula) & first.keys():
            defines[name] = values.substituted(formula, first)
    return defines
