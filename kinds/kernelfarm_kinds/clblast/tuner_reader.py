"""Reads the JSON of CLBlast's tuners, and ours in that form."""

import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field, ValidationError

from kernelfarm_kinds.clblast.families import FAMILIES
from kernelfarm_kinds.clblast.precisions import PRECISIONS
from kernelfarm_kinds.clblast.sections import Section, Values
from kernelfarm_kinds.clblast.subject import Subject
from kernelfarm_kinds.clblast.tuner_json import NOT_FOR_UPSTREAM, SHORTEST_MS, arguments
from kernelfarm_shared.architectures import ClblastDevice, Text
from kernelfarm_shared.errors import InputError, Mistake

_NOT_A_TUNERS = "it is not the JSON of a CLBlast tuner"
_XDOT_NAMES = FAMILIES["xdot"].names
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f]")
_SCALARS = "arg_alpha", "arg_beta"


class _Result(BaseModel):
    time: float = Field(ge=0, le=1e12)
    parameters: dict[str, Annotated[int, Field(ge=0, lt=1 << 32)]]


class _File(BaseModel, extra="allow"):
    kernel_family: str
    precision: int
    clblast_device_type: Text
    clblast_device_vendor: Text
    clblast_device_architecture: Text
    clblast_device_name: Text
    results: list[_Result] = Field(min_length=1)

    @cached_property
    def family(self) -> str:
        return re.sub(r"_[0-9]+$", "", self.kernel_family)

    @cached_property
    def conditions(self) -> dict[str, str]:
        """Returns the size, the scalars, the driver, the clock and whatever else the file says of its times."""
        given = (self.model_extra or {}).items()
        return {key: str(value) for key, value in given if not key.startswith(("best_", NOT_FOR_UPSTREAM))}


class TunerResults(NamedTuple):
    sections: list[Section]
    # By the name of each file that gives nothing, why not.
    unusable: dict[str, Mistake]


def read_tuner_files(files: Mapping[str, bytes]) -> TunerResults:
    """Reads tuners' JSON. Files that differ only in their variation and their results make one section."""
    alike: defaultdict[tuple[object, ...], dict[str, _File]] = defaultdict(dict)
    results = TunerResults([], {})
    for name, content in files.items():
        try:
            file = _read(name, content)
        except InputError as error:
            results.unusable[name] = error.mistakes[0]
        else:
            alike[file.family, file.precision, _device(file), *sorted(file.conditions.items())][name] = file
    for group in alike.values():
        if times := _times(list(group.values())):
            results.sections.append(_section(group, times))
        else:
            cause = "Xdot's row needs both of its files, xdot_1 and xdot_2, of the same size"
            results.unusable.update({name: Mistake(cause, name) for name in group})
    return results


def _read(name: str, content: bytes) -> _File:
    try:
        text = content.decode("utf-8-sig")
        document = json.loads(text)
    except UnicodeDecodeError:
        raise InputError(Mistake("this is not UTF-8 text. Save it as UTF-8", name)) from None
    except json.JSONDecodeError as error:
        cause = f"it is cut off or is no JSON ({error.msg}). Run its tuner again"
        if text.lstrip().startswith("```"):
            cause = "it is no JSON. Remove the Markdown fence around it"
        raise InputError(Mistake(cause, name, error.lineno)) from None
    except (RecursionError, ValueError):
        raise InputError(Mistake(f"{_NOT_A_TUNERS} (it is nested too deeply, or a number is too long)", name)) from None
    keys = document.keys() if isinstance(document, dict) else set()
    if "kernel_family" not in keys:
        raise InputError(Mistake(f"{_NOT_A_TUNERS} (it has no kernel_family)", name))
    if "device" in keys and not any(key.startswith("clblast_device_") for key in keys):
        cause = "it is of an old tuner, which does not name the device as CLBlast looks it up"
        raise InputError(Mistake(f"{cause}. Tune with CLBlast 1.4 or newer", name))
    try:
        file = _File.model_validate_json(text)
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join(filter(None, [".".join(map(str, first["loc"]))[:80], first["msg"]]))
        raise InputError(Mistake(f"{_NOT_A_TUNERS} ({cause})", name)) from None
    for field, value in _device(file):
        if _CONTROL_CHARACTER.search(value):
            cause = f"clblast_device_{field} holds a control character, so no device would match its row. Remove it"
            raise InputError(Mistake(cause, name))
    _require_known_parameters(name, file)
    return file


def _require_known_parameters(name: str, file: _File) -> None:
    if file.family not in FAMILIES or file.precision not in PRECISIONS:
        cause = f"CLBlast's database has no family {file.family[:40]!r} in precision {file.precision}"
        raise InputError(Mistake(cause, name))
    names = FAMILIES[file.family].names
    for result in file.results:
        missing = [each for each in names if each not in result.parameters]
        # Each of Xdot's two files holds one of its parameters.
        if len(missing) > (1 if file.family == "xdot" else 0):
            cause = f"it is of an old tuner, as a result lacks {', '.join(missing)}. Tune with CLBlast 1.4 or newer"
            raise InputError(Mistake(cause, name))
        if (bits := result.parameters.get("PRECISION", file.precision)) != file.precision:
            raise InputError(Mistake(f"it is of precision {file.precision}, but a result has PRECISION {bits}", name))


def _device(file: _File) -> ClblastDevice:
    return ClblastDevice(**{field: getattr(file, f"clblast_device_{field}") for field in ClblastDevice.model_fields})


def _times(files: Sequence[_File]) -> dict[Values, float]:
    results = sorted((result for file in files for result in file.results), key=lambda each: each.time)
    if files[0].family != "xdot":
        return _least_times(results, FAMILIES[files[0].family].names)
    first, second = (list(_least_times(results, [name]).items())[:32] for name in _XDOT_NAMES)
    return {one + other: time + later for one, time in first for other, later in second}


def _least_times(fastest_first: Sequence[_Result], names: Sequence[str]) -> dict[Values, float]:
    times: dict[Values, float] = {}
    for result in fastest_first:
        if all(name in result.parameters for name in names):
            times.setdefault(tuple(result.parameters[name] for name in names), max(result.time, SHORTEST_MS))
    return times


def _section(files: Mapping[str, _File], times: dict[Values, float]) -> Section:
    name, file = next(iter(files.items()))
    subject = Subject.of(file.family, file.precision)
    size = {key[4:]: value for key, value in file.conditions.items() if key.startswith("arg_") and key not in _SCALARS}
    default = arguments(subject, subject.family.default_sizes[0])
    return Section(
        device=_device(file),
        family=file.family,
        precision=file.precision,
        winner=min(times, key=times.__getitem__),
        times=list(times.items()),
        origin=f"{name!r} ({' '.join(f'{key}={value}' for key, value in size.items())[:120]})",
        on_default_size=all(str(default.get(key, value)) == value for key, value in size.items()),
    )
