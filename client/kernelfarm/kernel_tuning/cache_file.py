"""Writes a call's results as Kernel Tuner's cache file. Reuse needs no such file: it comes from the database."""

import itertools
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernelfarm.kernel_tuning.errors import warn
from kernelfarm.kernel_tuning.metrics import Result
from kernelfarm.kernel_tuning.parameters import stored_value
from kernelfarm.kernel_tuning.results import Env
from kernelfarm.writing import write_file
from kernelfarm_kinds.user_kernels.definition import KernelJob
from kernelfarm_shared.errors import InputError


def cache_path(cache: Any) -> Path:
    """Returns the file that `cache=` names. Raises InputError, before the job, if it cannot be written."""
    if not isinstance(cache, str | os.PathLike):
        raise InputError("cache must be the name of a file")
    path = Path(f"{os.fspath(cache).removesuffix('.json')}.json").absolute()
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"cache: cannot write {path}. Name a file in a folder that exists")
    return path


def write_cache(path: Path, job: KernelJob, results: Sequence[Result], env: Env, objective: str) -> None:
    """With several card models, each gets a file with its environment's name in it."""
    names, (size,) = [name for name, _ in job.parameters], job.sizes
    for device in env["devices"]:
        own = (each for each in results if each["environment"] == device["environment"])
        content = {
            "device_name": device["device_name"],
            "kernel_name": job.code.function,
            "problem_size": size[0] if len(size) == 1 else size,
            "tune_params_keys": names,
            "tune_params": dict(job.parameters),
            "objective": objective,
            "cache": {",".join(str(each[name]) for name in names): each for each in own},
        }
        own_path = path if len(env["devices"]) == 1 else path.with_suffix(f".{device['environment']}.json")
        _set_aside_unless_ours(own_path)
        write_file(own_path, json.dumps(content, indent=1, default=stored_value).encode())


def _set_aside_unless_ours(path: Path) -> None:
    """What we wrote is in the database too. Any other file may be the only copy of its results."""
    if not path.exists():
        return
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        if all("outcome" in each for each in json.loads(path.read_bytes())["cache"].values()):
            return
    kept = next(each for number in itertools.count(1) if not (each := path.with_suffix(f".{number}.json")).exists())
    path.rename(kept)
    warn(f"cache: {path} does not say which source it timed, so its results were not used. It is now {kept.name}")
