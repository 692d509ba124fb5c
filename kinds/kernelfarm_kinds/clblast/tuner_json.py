"""Writes the JSON of CLBlast's tuners, which its database script imports."""

import json
from collections.abc import Iterator, Mapping, Sequence

from kernelfarm_kinds.clblast.subject import Subject
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.spaces import SizeKey

Timings = Sequence[tuple[Json, float]]

# A time of 0.000 breaks upstream's script.
SHORTEST_MS = 0.001
# Our own keys: how the times were taken, and why a file must not go into upstream's database.
CONDITIONS, NOT_FOR_UPSTREAM = "kernelfarm_conditions", "kernelfarm_not_for_upstream"
_WITH_ALPHA = {"xaxpy", "xger", "copy", "pad", "transpose", "padtranspose"}
_WITH_BETA = {"xgemv", "xgemv_fast", "xgemv_fast_rot", "xgemm", "xgemm_direct"}


def tuner_files(
    subject: Subject, size: SizeKey, environment: Environment, timings: Timings, remarks: Mapping[str, str]
) -> dict[str, bytes]:
    """Writes a tuner's JSON file for each of CLBlast's variations. Times are in milliseconds.

    The `remarks` come first in each file.
    """
    files = {}
    for variation, kernel, own in _variations(subject, timings):
        results = [
            {
                "kernel": kernel,
                "time": max(round(time, 3), SHORTEST_MS),
                "parameters": dict(sorted({**parameters, "PRECISION": subject.precision.bits}.items())),
            }
            for parameters, time in sorted(own, key=lambda each: each[1])
        ]
        best: Json = results[0]
        content = {
            **remarks,
            "kernel_family": variation,
            "precision": str(subject.precision.bits),
            "best_kernel": kernel,
            "best_time": f"{best['time']:.2f}",
            "best_parameters": " ".join(f"{name}={value}" for name, value in best["parameters"].items()),
            **{f"arg_{name}": str(value) for name, value in arguments(subject, size).items()},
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


def arguments(subject: Subject, size: SizeKey) -> Json:
    """Returns the arguments with which a stock tuner times this size."""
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
