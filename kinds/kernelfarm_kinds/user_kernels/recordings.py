"""Writes all that was measured on one size: as T4 JSON, and as Kernel Tuner's cache file.

Each file says under the key `kernelfarm` what it was measured on, so that a later export can join it.
"""

import json
from collections.abc import Callable, Iterable
from datetime import UTC, datetime

from kernelfarm_kinds.user_kernels.definition import KernelJob
from kernelfarm_kinds.user_kernels.submission import submitted_job
from kernelfarm_shared.canonical import Json, canonical_json, digest
from kernelfarm_shared.spaces import SizeKey, Trial, Winner

T4_SUFFIX, CACHE_SUFFIX = ".t4.json", ".cache.json"
NOT_VALIDATED = "NOT VALIDATED: the job had no reference, so any of these kernels may give wrong results"

_INVALIDITIES = {
    "ok": "correct",
    "wrong_result": "correctness",
    "compile_error": "compile",
    "timeout": "timeout",
    "launch_error": "runtime",
    "crash": "runtime",
    "rejected": "constraints",
    "skipped": "constraints",
}
_KERNEL_TUNER_ERRORS = {"compile": "CompilationFailedConfig", "constraints": "InvalidConfig"}


def t4_file(winner: Winner) -> bytes:
    job = submitted_job(winner.submission)
    metadata = {"timeunit": "milliseconds", "kernel_name": job.code.function}
    metadata["device_name"] = winner.environment.device_model
    results = [
        {
            "timestamp": _timestamp(trial),
            "configuration": {name: trial.solution[name] for name, _ in job.parameters},
            "objectives": ["time"],
            "times": {"runtimes": [each / 1e6 for each in trial.samples_ns]},
            "invalidity": _INVALIDITIES[trial.outcome],
            "correctness": int(trial.time_ns is not None),
            "measurements": _measurements(trial, job.data.is_validated),
            "kernel_hash": trial.kernel_hash,
        }
        for trial in winner.trials
    ]
    return _text({"schema_version": "1.0.0", "metadata": metadata, "kernelfarm": _about(winner), "results": results})


def _measurements(trial: Trial, is_validated: bool) -> list[Json]:
    if trial.time_ns is None:
        return []
    time = {"name": "time", "value": trial.time_ns / 1e6, "unit": "ms"}
    return [time, {"name": "validated", "value": int(is_validated), "unit": ""}]


def cache_file(winner: Winner, unlaunchable: Iterable[Json]) -> bytes:
    entries = [(each.solution, _cache_entry(each)) for each in winner.trials]
    heading = {"objective": "time", "kernelfarm": _about(winner)}
    job, device_name = submitted_job(winner.submission), winner.environment.device_model
    return cache_content(job, device_name, winner.size, heading, entries, unlaunchable)


def cache_content(
    job: KernelJob,
    device_name: str,
    size: SizeKey,
    heading: Json,
    measured: Iterable[tuple[Json, Json]],
    unlaunchable: Iterable[Json],
) -> bytes:
    """Returns a cache file of solutions with their entries.

    Kernel Tuner's simulation knows no thread limit, so it needs the `unlaunchable` configurations too.
    """
    names = [name for name, _ in job.parameters]
    entries = [*((each, failure_keys("rejected") | _costs(0)) for each in unlaunchable), *measured]
    return _text(
        {
            "device_name": device_name,
            "kernel_name": job.code.function,
            "problem_size": size[0] if len(size) == 1 else size,
            "tune_params_keys": names,
            "tune_params": dict(job.parameters),
            **heading,
            "cache": {
                ",".join(str(solution[name]) for name in names): {name: solution[name] for name in names} | entry
                for solution, entry in entries
            },
        }
    )


def _cache_entry(trial: Trial) -> Json:
    known = {"timestamp": _timestamp(trial), "kernel_hash": trial.kernel_hash}
    if trial.time_ns is None:
        return failure_keys(trial.outcome) | _costs(0) | known
    times = [each / 1e6 for each in trial.samples_ns]
    return {"time": trial.time_ns / 1e6, "times": times} | _costs(sum(times)) | known


def kernel_tuner_error(outcome: str) -> str:
    """Returns Kernel Tuner's word for a failure."""
    return _KERNEL_TUNER_ERRORS.get(_INVALIDITIES[outcome], "RuntimeFailedConfig")


def failure_keys(outcome: str) -> Json:
    """Returns what marks an entry of a cache file as failed."""
    error = kernel_tuner_error(outcome)
    # Newer versions of Kernel Tuner look under the second key, and older ones under the first.
    return {"time": error, "__error__": error, "outcome": outcome}


def _costs(benchmark_ms: float) -> Json:
    """Kernel Tuner needs all five. The other four are not measured for each configuration."""
    unknown = dict.fromkeys(("compile_time", "verification_time", "strategy_time", "framework_time"), 0)
    return unknown | {"benchmark_time": benchmark_ms}


def _timestamp(trial: Trial) -> str:
    return str(datetime.fromtimestamp(trial.measured_at, UTC))


def _about(winner: Winner) -> Json:
    job = submitted_job(winner.submission)
    names = [name for name, _ in job.parameters]
    checks = job.data.model_dump(mode="json", include={"checks", "reference", "verifier"})
    return {
        # Results join only those with the same source, launch, data and checks.
        "subject": digest([winner.problem.definition, winner.conditions.model_dump(mode="json"), checks, names])[:8],
        "kind": winner.problem.kind,
        "environment": winner.environment.name,
        "size": dict(zip(job.size_names, winner.size, strict=True)),
        "winner": {name: winner.solution[name] for name in names},
        "raced": winner.raced,
        "validated": job.data.is_validated,
    } | ({} if job.data.is_validated else {"warning": NOT_VALIDATED})


def joined_recording(new: Json, earlier: Json, is_trusted: Callable[[str], bool]) -> tuple[bytes, int]:
    """Adds the earlier file's results for other configurations. Also counts those that are no longer trusted."""
    own, held = _by_configuration(new), _by_configuration(earlier)
    others = {key: result for key, result in held.items() if key not in own}
    # A failure stays true when its kernel is not trusted.
    kept = {key: each for key, each in others.items() if _has_failed(each) or is_trusted(each.get("kernel_hash", ""))}
    if "results" in new:
        return _text(new | {"results": [*own.values(), *kept.values()]}), len(others) - len(kept)
    values = {
        name: list({canonical_json(each): each for each in (*listed, *earlier["tune_params"][name])}.values())
        for name, listed in new["tune_params"].items()
    }
    return _text(new | {"tune_params": values, "cache": own | kept}), len(others) - len(kept)


def _by_configuration(recording: Json) -> dict[str, Json]:
    if "results" in recording:
        return {canonical_json(each["configuration"]): each for each in recording["results"]}
    return dict(recording["cache"])


def _has_failed(result: Json) -> bool:
    return "__error__" in result or result.get("invalidity", "correct") != "correct"


def _text(recording: Json) -> bytes:
    """Writes each result, under the last key, on a line.

    Kernel Tuner appends to a cache file by cutting off its last three characters, which must close it.
    """
    *heading, (key, results) = recording.items()
    lines = [f"{json.dumps(name)}: {json.dumps(value)}," for name, value in heading]
    if isinstance(results, dict):
        rows, opening, closing = [f"{json.dumps(name)}: {json.dumps(each)}" for name, each in results.items()], "{", "}"
    else:
        rows, opening, closing = list(map(json.dumps, results)), "[", "]"
    return "\n".join(["{", *lines, f"{json.dumps(key)}: {opening}", ",\n".join(rows) + closing, "}\n"]).encode()
