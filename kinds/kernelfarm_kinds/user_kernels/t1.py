"""Reads a T1 file, in Kernel Tuner's dialect or in KTT's. One with a ProblemSize is Kernel Tuner's."""

import re
from collections.abc import Mapping

from kernelfarm_kinds.tensile.item import Item
from kernelfarm_kinds.user_kernels import values
from kernelfarm_kinds.user_kernels.companions import Sources
from kernelfarm_kinds.user_kernels.definition import ParameterValue
from kernelfarm_kinds.user_kernels.draft import Draft, blocks_for, bracketed, parse_sizes
from kernelfarm_kinds.user_kernels.formulas import Formula, names_in
from kernelfarm_kinds.user_kernels.t1_arguments import T1Arguments
from kernelfarm_kinds.user_kernels.t1_options import read_device, read_search_and_budget
from kernelfarm_shared.canonical import Json

SECTIONS = "ConfigurationSpace", "KernelSpecification"
# None of the last three changes what is measured.
_OTHER_SECTIONS = "Search", "Budget", "General", "BenchmarkConfig", "$schema"
_SPECIFICATION = (
    *("GlobalSize", "LocalSize", "GlobalSizeType", "ProblemSize", "GridDivX", "GridDivY", "GridDivZ"),
    *("CompilerOptions", "SharedMemory", "KernelTypeNames", "Arguments", "ReferenceArguments"),
    *("Device", "Profiling", "SimulationInput", "BenchmarkName", "Stream"),
)
_LANGUAGES = {"OpenCL": "opencl", "CUDA": "cuda"}
_PARAMETER_TYPES: dict[str, tuple[type, ...]] = {
    "int": (int,),
    "uint": (int,),
    "float": (int, float),
    "double": (int, float),
    "bool": (bool, int),
    "string": (str,),
}
_AXES = "xyz"
_KERNEL_TUNER_BLOCK = 256, 1, 1


def read_t1(draft: Draft, sizes: str | None) -> None:
    sections, attempt = values.fields(draft.root, SECTIONS, _OTHER_SECTIONS), draft.findings.attempt
    entries = values.fields(sections["KernelSpecification"], ("Language", "KernelName", "KernelFile"), _SPECIFICATION)
    _read_space(draft, sections["ConfigurationSpace"])
    draft.findings.raise_mistakes()
    problem_size = _read_problem_size(draft, entries["ProblemSize"], sizes) if "ProblemSize" in entries else None
    with attempt():
        _read_code(draft, sections["KernelSpecification"], entries, problem_size)
    _refuse_what_we_lack(draft, entries)
    if "Device" in entries:
        with attempt():
            read_device(draft, entries["Device"])
    if "General" in sections and (output := sections["General"].entries().get("OutputFile")):
        draft.findings.note(output, "OutputFile is not written. The exports hold the results, as T4 JSON too")
    arguments = T1Arguments(draft, problem_size)
    for position, item in enumerate(entries["Arguments"].items() if "Arguments" in entries else ()):
        with attempt():
            arguments.add_argument(item, position)
    draft.findings.raise_mistakes()
    for item in entries["ReferenceArguments"].items() if "ReferenceArguments" in entries else ():
        with attempt():
            arguments.add_reference(item)
    draft.job["data"] = arguments.data
    if sizes is not None and not arguments.follow_problem_size:
        raise draft.root.error("--sizes replaces a ProblemSize, and no argument's Size here is a formula of one")
    if sizes is not None:
        _refuse_stale_scalars(draft, entries["ProblemSize"], entries["Arguments"])
    read_search_and_budget(draft, sections.get("Search"), sections.get("Budget"))


def _read_space(draft: Draft, section: Item) -> None:
    entries = values.fields(section, ("TuningParameters",), ("Conditions",))
    draft.job |= {"parameters": [], "restrictions": []}
    for position, item in enumerate(draft.locate(entries["TuningParameters"], "parameters").items()):
        with draft.findings.attempt():
            parameter = values.fields(item.called("a parameter"), ("Name", "Type", "Values"), ("Default",))
            name = values.name(parameter["Name"].text(), parameter["Name"])
            draft.locate(parameter["Values"], "parameters", position)
            draft.job["parameters"].append((name, _values(parameter["Values"], parameter["Type"])))
    for position, item in enumerate(entries["Conditions"].items() if "Conditions" in entries else ()):
        with draft.findings.attempt():
            expression = values.fields(item.called("a condition"), ("Expression",), ("Parameters",))["Expression"]
            draft.job["restrictions"].append(str(values.formula(draft.locate(expression, "restrictions", position))))


def _values(item: Item, type_item: Item) -> list[ParameterValue]:
    allowed = values.choice(type_item, _PARAMETER_TYPES)
    found = list(map(values.literal, item.items())) if item.is_list else values.evaluated_values(item)
    if not found:
        raise item.error("Values lists no value")
    for value in found:
        if not isinstance(value, allowed) or (type_item.text() == "uint" and str(value).startswith("-")):
            raise item.error(f"{value!r:.60} is not of the Type {type_item.text()}")
    return found


def _read_problem_size(draft: Draft, item: Item, sizes: str | None) -> list[Formula]:
    """Returns a formula for each axis. Numbers become the dimensions of the job's size."""
    extents = [values.formula(each) for each in values.listed(draft.locate(item, "sizes"))]
    if not 1 <= len(extents) <= len(_AXES):
        raise item.must_be("one to three numbers or formulas")
    named = {f"problem_size_{axis}": extent for axis, extent in zip(_AXES, extents, strict=False)}
    if numbers := {name: extent for name, extent in named.items() if not isinstance(extent, str)}:
        draft.job["size_names"] = list(numbers)
        draft.job["sizes"] = [tuple(numbers.values())] if sizes is None else parse_sizes(sizes, list(numbers))
    elif sizes is not None:
        raise item.error("--sizes replaces the numbers of ProblemSize, and it has only formulas")
    return [name if name in numbers else extent for name, extent in named.items()]


def _refuse_stale_scalars(draft: Draft, problem_size: Item, arguments: Item) -> None:
    """A whole number that equals a side of the file's size may be that side, and would then time another size."""
    extents = list(map(values.formula, values.listed(problem_size)))
    sides = [each for each in extents if not isinstance(each, str)]
    replaced = {side for at, side in enumerate(sides) if any(size[at] != side for size in draft.job["sizes"])}
    for item in arguments.items():
        entries = item.entries()
        is_whole = entries["MemoryType"].text() == "Scalar" and "int" in entries["Type"].text()
        if is_whole and (value := values.formula(entries["FillValue"])) in replaced:
            raise entries["FillValue"].error(
                f"this scalar would stay {value} while --sizes replaces that side of ProblemSize. If it is the side, "
                f'write "ProblemSize[{extents.index(value)}]". If it is not, write "({value})"'
            )


def _read_code(draft: Draft, section: Item, entries: Mapping[str, Item], problem_size: list[Formula] | None) -> None:
    if entries["Language"].text() in ("Vulkan", "Hypertuner"):
        raise entries["Language"].error(f"kernelfarm lacks the Language {entries['Language'].text()}")
    draft.job["language"] = values.choice(entries["Language"], _LANGUAGES)
    draft.locate(section, "code")
    options = []
    if item := entries.get("CompilerOptions"):
        options = [word for each in values.listed(item) for word in values.line(each).split()]
    # Kernel Tuner looks one folder up too.
    sources = Sources(draft.companions, entries["KernelFile"], options, folders=("", ".."))
    code = draft.code(sources, entries["KernelFile"]) | {"function": values.line(entries["KernelName"])}
    if "KernelTypeNames" in entries and (names := list(map(values.line, entries["KernelTypeNames"].items()))):
        code["function"] += f"<{', '.join(names)}>"
    if "SharedMemory" in entries:
        code["shared_bytes"] = values.formula(draft.locate(entries["SharedMemory"], "code", "shared_bytes"))
    if problem_size is None:
        draft.job["code"] = code | _ktt_launch(draft, section, entries)
    else:
        draft.job["code"] = code | _kernel_tuner_launch(draft, entries, problem_size, code)


def _ktt_launch(draft: Draft, section: Item, entries: Mapping[str, Item]) -> Json:
    for key in ("GridDivX", "GridDivY", "GridDivZ"):
        if key in entries:
            raise entries[key].error(f"{key} needs a ProblemSize to divide")
    if not ("GlobalSize" in entries and "LocalSize" in entries):
        raise section.error("KernelSpecification needs GlobalSize and LocalSize, or a ProblemSize")
    block, grid = _axes(draft, entries["LocalSize"], "block"), _axes(draft, entries["GlobalSize"], "grid")
    language = draft.job["language"]
    counts_as = entries.get("GlobalSizeType")
    if (values.choice(counts_as, _LANGUAGES | {"Vulkan": "cuda"}) if counts_as else language) == "opencl":
        # It counts threads. OpenCL refuses a count that blocks do not divide, and for CUDA, KTT rounds it down.
        over = "/" if language == "opencl" else "//"
        grid = [f"{bracketed(threads)} {over} {bracketed(side)}" for threads, side in zip(grid, block, strict=True)]
    return {"block": block, "grid": grid}


def _axes(draft: Draft, item: Item, field: str) -> list[Formula]:
    entries = values.fields(draft.locate(item, "code", field), ("X",), ("Y", "Z"))
    return [
        values.formula(draft.locate(entries[key], "code", field, position)) if key in entries else 1
        for position, key in enumerate("XYZ")
    ]


def _kernel_tuner_launch(draft: Draft, entries: Mapping[str, Item], problem_size: list[Formula], code: Json) -> Json:
    parameters = {name.lower(): name for name, _ in draft.job["parameters"]}
    tuned: list[Formula | None] = [parameters.get(f"block_size_{axis}") for axis in _AXES]
    if not any(tuned) and "LocalSize" in entries:
        # T1 has no other place for the names of a block's parameters.
        local_size = _axes(draft, entries["LocalSize"], "block")
        tuned = [*local_size] if any(map(names_in, local_size)) else tuned
    block = [side or usual for side, usual in zip(tuned, _KERNEL_TUNER_BLOCK, strict=True)]
    grid = []
    for position, (axis, extent, side) in enumerate(zip(_AXES, (*problem_size, 1, 1), tuned, strict=False)):
        item = entries.get(f"GridDiv{axis.upper()}")
        draft.locate(item or entries["ProblemSize"], "code", "grid", position)
        divisors = [values.formula(each) for each in values.listed(item)] if item else []
        grid.append(blocks_for(extent, " * ".join(map(bracketed, divisors)) or side or 1))
    if "GlobalSize" in entries:
        draft.findings.note(
            entries["GlobalSize"], "as in Kernel Tuner, ProblemSize sets the grid, and GlobalSize does not"
        )
    macros: Json = {"kernel_tuner": 1}
    for axis, side, blocks in zip(_AXES, block, grid, strict=True):
        macros |= {f"block_size_{axis}": side, f"grid_size_{axis}": blocks}
    # A macro of the grid ties a kernel to one size, so only those that the source names are defined.
    words = set(re.findall(r"\w+", "\n".join([code["source"], *code["headers"].values()])))
    defines = {name: value for name, value in macros.items() if name in words and name not in parameters.values()}
    return {"block": block, "grid": grid, "defines": defines}


def _refuse_what_we_lack(draft: Draft, entries: Mapping[str, Item]) -> None:
    with draft.findings.attempt():
        if "Profiling" in entries and entries["Profiling"].flag():
            raise entries["Profiling"].error("kernelfarm lacks Profiling: it collects no counters. Set it to false")
    with draft.findings.attempt():
        if item := entries.get("Stream"):
            raise item.error("kernelfarm lacks Stream: it launches on a stream of its own. Remove it")
    with draft.findings.attempt():
        if item := entries.get("SimulationInput"):
            raise item.error("kernelfarm lacks SimulationInput: it replays no recording. Remove it to measure")
