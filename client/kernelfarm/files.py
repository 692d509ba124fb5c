"""Reads configs, kernels and logs from the disk, and makes the folders that commands write to."""

import os
import sys
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

from kernelfarm_kinds.workloads.logs import read_log
from kernelfarm_kinds.workloads.workload import Workload
from kernelfarm_shared.errors import InputError, Mistake
from kernelfarm_shared.jobs import MAX_CONFIG_BYTES

if TYPE_CHECKING:
    from kernelfarm_kinds.user_kernels.draft import KernelFile


def config_name(path: str | Path) -> str:
    """Turns a path into a job's name, which must be valid text although a file's name need not be."""
    return os.fsencode(path).decode(errors="replace")


def read_config(path: str | Path) -> bytes:
    try:
        with Path(path).open("rb") as stream:
            config = stream.read(MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise InputError(Mistake(f"cannot read it ({error.strerror}). Give the path of a config", str(path))) from None
    if len(config) > MAX_CONFIG_BYTES:
        raise InputError(Mistake(f"it is over the limit of {MAX_CONFIG_BYTES >> 20} MiB. Split it", str(path)))
    return config


def read_kernel(path: str | Path, content: bytes, sizes: str | None = None) -> "KernelFile | None":
    """Reads a kernel's YAML or T1 file, with the sources and arrays that it names. Any other content gives None."""
    from kernelfarm_kinds.user_kernels.reading import is_kernel_file, read_kernel_file

    def companion(name: str, most_bytes: int) -> bytes | None:
        named = Path(path).parent / name
        try:
            with named.open("rb") as stream:
                return stream.read(most_bytes + 1)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            return None
        except OSError as error:
            raise InputError(Mistake(f"cannot read it ({error.strerror})", config_name(named))) from None

    return read_kernel_file(config_name(path), content, sizes, companion) if is_kernel_file(content) else None


def read_workload(
    logs: Sequence[str | Path],
    letters: str | None = None,
    transposes: str | None = None,
    on_ignored: Callable[[Mistake, str], None] | None = None,
) -> Workload:
    """Reads logs into one workload. `-` is the standard input."""
    workload = Workload()
    for path in logs:
        try:
            stream = nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb")  # noqa: SIM115
        except OSError as error:
            raise InputError(Mistake(f"cannot read it ({error.strerror}). Give the path of a log", str(path))) from None
        with stream as opened:
            read_log(workload, config_name(path), opened, letters, transposes, on_ignored)
    return workload


def workload_name(logs: Sequence[str | Path]) -> str:
    return config_name(logs[0])[-150:] + f" and {len(logs) - 1} more" * (len(logs) > 1)


def make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(Mistake(f"cannot make this folder ({error.strerror}). Choose another", str(folder))) from None
