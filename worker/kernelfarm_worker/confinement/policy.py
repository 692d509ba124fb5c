"""What a confined process may use, and the steps by which it gives up everything else."""

import ctypes
import os
import resource
import struct
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from kernelfarm_worker.confinement import landlock, seccomp
from kernelfarm_worker.confinement.landlock import Right

# However a process extends its own deadline, one call ends after this long.
LONGEST_CALL_SECONDS = 900
_LARGEST_FILE_BYTES = 1 << 30
_SHARE_OF_MEMORY = 0.5
_SET_NO_NEW_PRIVILEGES = 38
_CAPABILITIES_VERSION = 0x20080522

# Whole names, because a prefix such as NVIDIA_ also begins the names of keys.
_VARIABLES = """
    PATH LD_LIBRARY_PATH PYTHONPATH PYTHONHOME CONDA_PREFIX
    OCL_ICD_VENDORS OCL_ICD_FILENAMES OCL_ICD_PLATFORM_SORT OPENCL_VENDOR_PATH
    CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER CUDA_HOME CUDA_PATH CUDA_MODULE_LOADING
    ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES GPU_DEVICE_ORDINAL HSA_OVERRIDE_GFX_VERSION HSA_XNACK ROCM_PATH
    POCL_DEVICES POCL_AFFINITY POCL_MEMORY_LIMIT POCL_MAX_PTHREAD_COUNT POCL_CPU_MAX_CU_COUNT
    CL_CONFIG_CPU_TARGET_ARCH ZE_AFFINITY_MASK RUSTICL_ENABLE RUSTICL_FEATURES
"""
# Compilers, their linker, and what drivers read about the host.
_SYSTEM_PATHS = """
    /bin /lib /lib64 /usr/bin /usr/lib /usr/lib64 /usr/libexec /usr/include /usr/share
    /opt/rocm* /opt/amdgpu /etc/OpenCL /etc/ld.so.cache /etc/localtime /dev/random /dev/urandom
    /sys/bus /sys/class /sys/dev /sys/devices /sys/module /sys/fs/cgroup /sys/kernel/mm
    /proc/self /proc/cpuinfo /proc/meminfo /proc/stat /proc/devices /proc/modules /proc/filesystems /proc/version
    /proc/driver/nvidia* /proc/sys/vm /proc/sys/kernel/osrelease /proc/sys/kernel/numa_balancing
"""
# CUDA names its threads in /proc/self/task, and does not start unless it can.
_WRITABLE_PATHS = "/dev/null /dev/nvidia* /dev/kfd /dev/dri/renderD* /dev/dxg /proc/self/task"
# Here NVRTC's loader looks for a toolkit.
_LISTABLE_PATHS = "/usr/local"


@dataclass(frozen=True)
class Confinement:
    """The paths that a process needs beside the system's: its code, its drivers and its data."""

    readable: tuple[Path, ...]

    def also_reading(self, paths: Iterable[Path]) -> "Confinement":
        return replace(self, readable=(*self.readable, *paths))

    def folder_that_shows(self, private: Path) -> Path | None:
        """Returns the folder through which a confined process could read this path, if there is one."""
        folders = (each.resolve() for each in (*_existing(_SYSTEM_PATHS), *self.readable))
        return next(filter(private.resolve().is_relative_to, folders), None)

    def variables(self, scratch: Path) -> dict[str, str]:
        """Returns its whole environment. Drivers keep their caches in the home, so these are private too."""
        inherited = {name: os.environ[name] for name in _VARIABLES.split() if name in os.environ}
        return inherited | {"HOME": str(scratch), "TMPDIR": str(scratch), "PYTHONDONTWRITEBYTECODE": "1"}

    def enter(self, scratch: Path) -> None:
        """Confines this process and all that it starts, for good. Raises OSError if any step fails."""
        if len(list(Path("/proc/self/task").iterdir())) > 1:
            raise OSError("the process already has a second thread, which would stay free")
        os.chdir(scratch)
        _limit_resources()
        _give_up_privileges()
        landlock.restrict_to(self._grants(scratch))
        seccomp.restrict()

    def _grants(self, scratch: Path) -> list[tuple[Path, Right]]:
        # Python lists the folders of its path in order to import. One may be a checkout, with settings in it.
        listable = (*_existing(_LISTABLE_PATHS), *map(Path, sys.path))
        return [
            *((each, Right.LIST) for each in listable),
            *((each, landlock.READ) for each in (*_existing(_SYSTEM_PATHS), *self.readable)),
            *((each, landlock.READ_WRITE) for each in _existing(_WRITABLE_PATHS)),
            (scratch, landlock.OWN),
        ]


def _existing(patterns: str) -> Iterator[Path]:
    for path in map(Path, patterns.split()):
        yield from path.parent.glob(path.name)


def _limit_resources() -> None:
    # The address space stays unlimited, because drivers reserve terabytes of it.
    memory_bytes = int(_SHARE_OF_MEMORY * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    for name, most in ((resource.RLIMIT_DATA, memory_bytes), (resource.RLIMIT_FSIZE, _LARGEST_FILE_BYTES)):
        limit = min(each for each in (most, *resource.getrlimit(name)) if each != resource.RLIM_INFINITY)
        resource.setrlimit(name, (limit, limit))
    # When the host runs out of memory, Linux ends this process before any other.
    Path("/proc/self/oom_score_adj").write_text("1000")


def _give_up_privileges() -> None:
    """A worker that runs as root has capabilities, and a program that it starts could gain some."""
    libc = ctypes.CDLL(None, use_errno=True)
    header = ctypes.create_string_buffer(struct.pack("=Ii", _CAPABILITIES_VERSION, 0))
    if libc.prctl(_SET_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0))) or libc.capset(header, bytes(24)):
        raise OSError(f"the process cannot give up its privileges ({os.strerror(ctypes.get_errno())})")
