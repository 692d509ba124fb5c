"""The JSON that CLBlast's tuners write, and that its database script imports."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from kernelfarm_kinds.clblast.database import Section, Values
from kernelfarm_kinds.clblast.families import FAMILIES
from kernelfarm_kinds.clblast.precisions import PRECISIONS
from kernelfarm_kinds.clblast.subject import Subject
from kernelfarm_shared.architectures import ClblastDevice
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.errors import InputError, Mistake
from kernelfarm_shared.spaces import SizeKey

Timings = Sequence[tuple[Json, float]]

# A time of 0.000 breaks upstream's script.
_SHORTEST_MS = 0.001
_WITH_ALPHA = {"xaxpy", "xger", "copy", "pad", "transpose", "padtranspose"}
_WITH_BETA = {"xgemv", "xgemv_fast", "xgemv_fast_rot", "xgemm", "xgemm_direct"}


class _Result(BaseModel):
    time: float = Field(ge=0, allow_inf_nan=False)
    parameters: dict[str, NonNegativeInt]


class _File(BaseModel, extra="allow"):
    kernel_family: str
    precision: int
    clblast_device_type: str
    clblast_device_vendor: str
    clblast_device_architecture: str
    clblast_device_name: str
    results: list[_Result] = Field(min_length=1)


def tuner_files(subject: Subject, size: SizeKey, environment: Environment, timings: Timings) -> dict[str, bytes]:
    """Writes a tuner's JSON file for each of CLBlast's variations. Times are in milliseconds."""
    files = {}
    for variation, kernel, own in _variations(subject, timings):
        results = [
            {
                "kernel": kernel,
                "time": max(round(time, 3), _SHORTEST_MS),
                "parameters": dict(sorted({**parameters, "PRECISION": subject.precision.bits}.items())),
            }
            for parameters, time in sorted(own, key=lambda each: each[1])
        ]
        best: Json = results[0]
        content = {
            "kernel_family": variation,
            "precision": str(subject.precision.bits),
            "best_kernel": kernel,
            "best_time": f"{best['time']:.2f}",
            "best_parameters": " ".join(f"{name}={value}" for name, value in best["parameters"].items()),
            **{f"arg_{name}": str(value) for name, value in _arguments(subject, size).items()},
            **_device_facts(environment),
            "results": results,
        }
        name = variation.replace("trsv_routine", "routine_xtrsv")
        files[f"clblast_{name}_{subject.precision.bits}.json"] = json.dumps(content, indent=2).encode() + b"\n"
    return files


def _variations(subject: Subject, timings: Timings) -> Iterator[tuple[str, str, Timings]]:
    family = subject.family
    if family.id == "xdot":
        # Upstream tunes its two kernels apart, so each value gets the best time that it had with any other.
        for number, kernel in ((1, "Xdot"), (2, "XdotEpilogue")):
            best = {each[f"WGS{number}"]: time for each, time in sorted(timings, key=lambda each: -each[1])}
            yield f"xdot_{number}", kernel, [({f"WGS{number}": value}, time) for value, time in best.items()]
    elif family.id == "xgemm":
        for number, gemmk in ((2, 0), (12, 1)):
            if own := [each for each in timings if each[0]["GEMMK"] == gemmk]:
                yield f"xgemm_{number}", family.kernel, own
    else:
        yield family.id + "_2" * (family.id == "xgemm_direct"), family.kernel, timings


def _arguments(subject: Subject, size: SizeKey) -> Json:
    family_id, precision = subject.family.id, subject.precision
    if family_id == "xconvgemm":
        height, width, channels, filters, batch = size
        image = {"channels": channels, "height": height, "width": width}
        return image | {"kernel_h": 3, "kernel_w": 3, "num_kernels": filters, "batch_count": batch}
    names = {1: "n", 2: "mn", 3: "nmk", 4: "mn_k"}[len(size)]
    scalar = "2.00+0.50i" if precision.is_complex else "2.000000" if precision.letter == "H" else "2.00"
    scalars = ["alpha", "beta"] if family_id in _WITH_BETA else ["alpha"] * (family_id in _WITH_ALPHA)
    sides: Json = {name: side for name, side in zip(names, size, strict=True) if name != "_"}
    return sides | dict.fromkeys(scalars, scalar)


def _device_facts(environment: Environment) -> dict[str, str]:
    build = environment.architecture.clblast
    assert build
    return {
        **{f"clblast_device_{name}": value for name, value in build.device},
        "device": environment.device_model,
        "device_type": build.device.type,
        "device_compute_units": str(environment.compute_units),
        **dict(build.tuner_facts),
    }


def read_tuner_files(files: Mapping[str, bytes]) -> list[Section]:
    """Reads tuners' JSON. Files that differ only in their variation make one section."""
    found: defaultdict[tuple[str, int, ClblastDevice, str], list[tuple[str, _Result]]] = defaultdict(list)
    for name, content in files.items():
        file, device = _read(name, content)
        conditions = sorted((key, str(v)) for key, v in (file.model_extra or {}).items() if not key.startswith("best_"))
        key = re.sub(r"_[0-9]+$", "", file.kernel_family), file.precision, device, str(conditions)
        if key[0] not in FAMILIES or file.precision not in PRECISIONS:
            raise InputError(Mistake(f"CLBlast has no family {key[0][:40]!r} in precision {file.precision}", name))
        found[key] += [(name, result) for result in file.results]
    sections = []
    for (family_id, bits, device, _), results in found.items():
        times = _times(family_id, results)
        winner = min(times, key=times.__getitem__)
        described = {"device": device, "family": family_id, "precision": bits, "times": list(times.items())}
        sections.append(Section(winner=winner, winner_time=times[winner], **described))
    return sections


def _read(name: str, content: bytes) -> tuple[_File, ClblastDevice]:
    try:
        file = _File.model_validate_json(content.decode("utf-8-sig", errors="replace"))
        names = {field: getattr(file, f"clblast_device_{field}") for field in ClblastDevice.model_fields}
        return file, ClblastDevice(**names)
    except ValidationError as error:
        first = error.errors()[0]
        cause = ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
        raise InputError(Mistake(f"it is not the JSON of a CLBlast tuner ({cause})", name)) from None


def _times(family_id: str, results: Sequence[tuple[str, _Result]]) -> dict[Values, float]:
    timings = [(result.parameters, max(result.time, _SHORTEST_MS)) for _, result in results]
    if family_id == "xdot":
        first, second = (
            {each[name]: time for each, time in sorted(timings, key=lambda each: -each[1]) if name in each}
            for name in ("WGS1", "WGS2")
        )
        if not (first and second):
            raise InputError(Mistake("Xdot's row needs both of its files, xdot_1 and xdot_2", results[0][0]))
        return {(a, b): first[a] + second[b] for a in list(first)[-32:] for b in list(second)[-32:]}
    names = FAMILIES[family_id].names
    times: dict[Values, float] = {}
    for (file, _), (parameters, time) in zip(results, timings, strict=True):
        if missing := [name for name in names if name not in parameters]:
            raise InputError(Mistake(f"a result lacks {', '.join(missing)}. Tune with CLBlast 1.4 or newer", file))
        values = tuple(parameters[name] for name in names)
        times[values] = min(time, times.get(values, time))
    return times
