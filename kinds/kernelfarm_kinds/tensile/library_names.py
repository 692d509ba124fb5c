"""Reads LibraryLogic: the names under which winners are exported."""

from dataclasses import dataclass

from kernelfarm_kinds.tensile.findings import Findings
from kernelfarm_kinds.tensile.item import Item

_KEYS = ("ScheduleName", "ArchitectureName", "DeviceNames", "SolutionImportanceMin")


@dataclass(frozen=True)
class LibraryNames:
    """The names in a config's LibraryLogic section, as written. What is left empty comes from the device."""

    schedule: str = ""
    architecture: str = ""
    devices: tuple[str, ...] = ()


def read_library_names(section: Item | None, findings: Findings) -> LibraryNames:
    names: dict[str, tuple[str, ...]] = {}
    with findings.attempt():
        entries = findings.known_entries(section, _KEYS, "LibraryLogic key") if section else {}
        for key, entry in entries.items():
            with findings.attempt():
                if key == "SolutionImportanceMin":
                    findings.note(entry, f"{key} has no effect here: every size keeps its own winner")
                elif not entry.is_null:
                    items = entry.items() if key == "DeviceNames" and entry.is_list else [entry]
                    names[key] = tuple(each.text() for each in items)
    (schedule,), (architecture,) = (names.get(key, ("",)) for key in ("ScheduleName", "ArchitectureName"))
    return LibraryNames(schedule, architecture, names.get("DeviceNames", ()))
