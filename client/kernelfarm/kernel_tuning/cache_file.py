"""Writes a call's results as Kernel Tuner's cache file. Reuse needs no such file: it comes from the database."""

import itertools
import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from kernelfarm.kernel_tuning.errors import warn
from kernelfarm.kernel_tuning.metrics import Result, configuration_in
from kernelfarm.kernel_tuning.parameters import solution_of, stored_value
from kernelfarm.writing import write_file
from kernelfarm_kinds.user_kernels.definition import KernelJob
from kernelfarm_kinds.user_kernels.exports import unlaunchable_in
from kernelfarm_kinds.user_kernels.recordings import cache_content, failure_keys
from kernelfarm_kinds.user_kernels.space import spaces_of
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.errors import InputError


def cache_path(cache: Any) -> Path:
    """Returns the file that `cache=` names. Raises InputError, before the job, if it cannot be written."""
    if not isinstance(cache, str | os.PathLike):
        raise InputError("cache must be the name of a file")
    path = Path(f"{os.fspath(cache).removesuffix('.json')}.json").absolute()
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise InputError(f"cache: cannot write {path}. Name a file in a folder that exists")
    return path


def write_cache(
    path: Path, job: KernelJob, results: Sequence[Result], environments: Mapping[str, Environment], objective: str
) -> None:
    """With several card models, each gets a file with its environment's name in it."""
    for name, environment in environments.items():
        (space,) = spaces_of(job, job.sizes, environment.architecture)
        own = [_entry(each) for each in results if each["environment"] == name]
        content = cache_content(
            job, environment.device_model, job.sizes[0], {"objective": objective}, own, unlaunchable_in(space)
        )
        own_path = path if len(environments) == 1 else path.with_suffix(f".{name}.json")
        _set_aside_unless_ours(own_path)
        write_file(own_path, content)


def _entry(result: Result) -> tuple[Json, Json]:
    # A metric may be of any type.
    entry = json.loads(json.dumps(result, default=stored_value))
    solution = solution_of(configuration_in(result))
    return solution, entry | solution | (failure_keys(entry["outcome"]) if "__error__" in entry else {})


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
