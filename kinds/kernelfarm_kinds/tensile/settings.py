"""Reads GlobalParameters: how to time, and on which data."""

import re
from dataclasses import dataclass

from kernelfarm_kinds.gemm.timed_data import Fill, TimedData
from kernelfarm_kinds.tensile.findings import Findings
from kernelfarm_kinds.tensile.item import Item
from kernelfarm_kinds.tensile.problem_types import PRODUCT_KEYS
from kernelfarm_shared.protocol import MAX_SAMPLES
from kernelfarm_shared.spaces import Timing

_NEWEST_VERSION = (4, 44, 0)
_OFFSETS = tuple(f"BufferOffset{matrix}" for matrix in "ABCD")
_FLAGS = ("CEqualD", "SortProblems")
# The default, the least and the most of each.
_NUMBERS = {
    "NumWarmups": (0, 0, MAX_SAMPLES),
    "EnqueuesPerSync": (1, 0, MAX_SAMPLES),
    "SyncsPerBenchmark": (1, 0, MAX_SAMPLES),
    "NumBenchmarks": (1, 0, MAX_SAMPLES),
    "SleepPercent": (300, 0, 10_000),
    "FlushCount": (1, 0, 1 << 20),
    "FlushMemorySize": (0, 0, 1 << 50),
    **dict.fromkeys(_OFFSETS, (0, 0, 1 << 40)),
    "MaxLDS": (0, 0, 1 << 40),
    "MaxWorkspaceSize": (0, 0, 1 << 50),
    "DataInitTypeAB": (Fill.RANDOM, 0, Fill.NORMAL),
    "DataInitTypeA": (-1, -1, Fill.NORMAL),
    "DataInitTypeB": (-1, -1, Fill.NORMAL),
    "DataInitTypeC": (Fill.RANDOM, 0, Fill.NORMAL),
    "DataInitTypeAlpha": (Fill.TWO, 0, Fill.NORMAL),
    "DataInitTypeBeta": (Fill.TWO, 0, Fill.NORMAL),
}
_LAUNCH_COUNTS = ("EnqueuesPerSync", "SyncsPerBenchmark", "NumBenchmarks")
_SCALAR_FILLS = ("DataInitTypeAlpha", "DataInitTypeBeta")
_INPUT_FILLS = ("DataInitTypeAB", "DataInitTypeA", "DataInitTypeB")
_UNREAL_DATA = {
    Fill.ZERO: "zeros, which can run faster than real data",
    Fill.NAN: "NaNs",
    Fill.INFINITY: "infinities (in ROCm 3.0 this code meant a sequence along K)",
    Fill.BAD_INPUT: "NaNs (in ROCm 3.0 this code meant sines and cosines)",
    Fill.BAD_OUTPUT: "infinities",
}
_WITHOUT_EFFECT = {
    "the farm never changes a card's settings, and a worker chooses its own device": "PinClocks Platform Device",
    "every kernel is validated, with guard bands, and one that fails costs only itself": (
        "NumElementsToValidate ValidationMaxToPrint ValidationPrintValids BoundsCheck ExitOnFails DataInitTypeD"
    ),
    "kernels are timed with device events, and ranked by GFLOP/s": "KernelTime PerformanceMetric",
    "that is Tensile's own building and printing": (
        "CMakeBuildType CMakeCFlags CMakeCXXFlags ClientLogLevel CodeFromFiles CodeObjectVersion CpuThreads "
        "CSVExportWinner CSVMergeSameProblemID DebugKernel ForceRedoBenchmarkProblems ForceRedoLibraryClient "
        "ForceRedoLibraryLogic HardwareMonitor LegacyComponents LibraryPrintDebug MaxFileName MergeFiles NewClient "
        "PrintCodeCommands PrintLevel PrintSolutionRejectionReason PrintTensorA PrintTensorB PrintTensorC "
        "PrintTensorD PrintTensorRef PrintWinnersOnly PristineOnGPU ShortNames SolutionSelectionAlg"
    ),
}
_KNOWN = ("MinimumRequiredVersion", *_FLAGS, *_NUMBERS, *" ".join(_WITHOUT_EFFECT.values()).split())
# The keys that decide which data is timed, and which kernels may run.
_SHAPING = (
    *(name for name in _NUMBERS if name.startswith(("DataInitType", "Flush", "BufferOffset", "Max"))),
    "CEqualD",
    *PRODUCT_KEYS,
)


@dataclass(frozen=True)
class Settings:
    timing: Timing
    timed_data: TimedData
    most_lds_bytes: int | None
    sort_sizes: bool


def read_settings(section: Item | None, findings: Findings) -> Settings:
    """Reads the settings. One with a mistake keeps its default, so that the rest can still be checked."""
    entries: dict[str, Item] = {}
    with findings.attempt():
        entries = findings.known_entries(section, _KNOWN, "global parameter", _SHAPING) if section else {}
    numbers = {name: int(default) for name, (default, _, _) in _NUMBERS.items()}
    flags = dict.fromkeys(_FLAGS, False)
    for name, entry in entries.items():
        with findings.attempt():
            if name == "MinimumRequiredVersion":
                _check_version(entry, findings)
            elif name in _FLAGS:
                flags[name] = entry.flag()
            elif name.startswith("DataInitType") and name in _NUMBERS:
                numbers[name] = _fill_code(entry, findings)
            elif name in _NUMBERS:
                numbers[name] = entry.integer(*_NUMBERS[name][1:])
    for reason, names in _WITHOUT_EFFECT.items():
        if given := [name for name in entries if name in names.split()]:
            findings.note(entries[given[0]], f"no effect here: {', '.join(given)} ({reason})")
    timing = _timing(numbers)
    with findings.attempt():
        if timing.launches_per_sync * timing.syncs * timing.repeats > MAX_SAMPLES:
            raise entries[max(_LAUNCH_COUNTS, key=numbers.__getitem__)].error(
                f"{' x '.join(_LAUNCH_COUNTS)} is over the limit of {MAX_SAMPLES:,} launches. Lower one of them"
            )
    # Tensile's defaults for these two are AMD's limits. Unless a config names them, the device's own hold.
    most_lds, workspace = (numbers[name] if name in entries else None for name in ("MaxLDS", "MaxWorkspaceSize"))
    return Settings(timing, _timed_data(numbers, flags["CEqualD"], workspace), most_lds, flags["SortProblems"])


def _check_version(item: Item, findings: Findings) -> None:
    if not re.fullmatch(r"[0-9]{1,4}\.[0-9]{1,4}\.[0-9]{1,4}", item.text()):
        raise item.must_be("three numbers, such as 4.33.0")
    version = tuple(map(int, item.text().split(".")))
    if not (4, 0, 0) <= version <= _NEWEST_VERSION:
        findings.note(item, f"this config is for Tensile {item.text()}, but is read as Tensile 4.44 reads its own")


def _fill_code(item: Item, findings: Findings) -> int:
    _, least, _ = _NUMBERS[item.name]
    code = item.value
    if type(code) is not int or code not in (least, *Fill):
        raise item.must_be(f"a fill code from {least} to {Fill.LARGEST_DENORMAL}, or {Fill.NORMAL} for real values")
    if item.name in _SCALAR_FILLS and Fill.SERIAL <= code <= Fill.ABSOLUTE_COSINE:
        raise item.error(f"fill code {code} is a pattern for a matrix. For {item.name} use a constant, such as 1")
    if item.name in _INPUT_FILLS and code in _UNREAL_DATA:
        data = _UNREAL_DATA[Fill(code)]
        findings.note(item, f"{item.name} {code} times kernels on {data}. Validation uses data of its own")
    return code


def _timing(numbers: dict[str, int]) -> Timing:
    # Tensile's own tests set a count to 0 to validate without timing. A winner needs a time.
    launches_per_sync, syncs, repeats = (max(numbers[name], 1) for name in _LAUNCH_COUNTS)
    return Timing(
        cache="cold" if numbers["FlushCount"] > 1 or numbers["FlushMemorySize"] else "warm",
        warmups=numbers["NumWarmups"],
        launches_per_sync=launches_per_sync,
        syncs=syncs,
        repeats=repeats,
        sleep_percent=numbers["SleepPercent"],
    )


def _timed_data(numbers: dict[str, int], c_equals_d: bool, workspace: int | None) -> TimedData:
    codes = (numbers[f"DataInitType{operand}"] for operand in ("A", "B", "C", "Alpha", "Beta"))
    a, b, c, alpha, beta = (Fill(numbers["DataInitTypeAB"] if code < 0 else code) for code in codes)
    at_a, at_b, at_c, at_d = (numbers[name] for name in _OFFSETS)
    offsets = at_a, at_b, at_d if c_equals_d else at_c, at_d
    return TimedData(
        a=a, b=b, c=c, alpha=alpha, beta=beta, c_equals_d=c_equals_d, offsets=offsets, workspace_bytes=workspace
    )
