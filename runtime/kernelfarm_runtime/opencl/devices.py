"""Finds and opens the host's OpenCL devices."""

import contextlib
import os
import sys
from pathlib import Path
from typing import cast

import pyopencl as cl

from kernelfarm_runtime.listing import Listing
from kernelfarm_runtime.opencl.slots import slot_of

_NVIDIA_RUNTIME = "libnvidia-opencl.so.1"
_NVIDIA_DEVICE_FILE = Path("/dev/nvidiactl")
_VENDORS_FOLDER = Path("/etc/OpenCL/vendors")
# What AMD's runtime calls a board that the host's table of ids lacks.
_UNKNOWN_BOARDS = "", "AMD Radeon Graphics", "AMD Instinct Graphics"


def loader_variables() -> dict[str, str]:
    """Returns the environment variables that show OpenCL's loader the runtimes which no vendor file names."""
    unnamed = []
    # The vendor file of the `cpu` extra holds a placeholder path.
    if (intel := Path(sys.prefix, "lib", "libintelocl.so")).exists():
        unnamed.append(str(intel))
    # NVIDIA's container toolkit brings the runtime, but no vendor file. A user's own choice of vendors stands.
    if _NVIDIA_DEVICE_FILE.exists() and "OCL_ICD_VENDORS" not in os.environ and not _has_nvidia_vendor_file():
        unnamed.append(_NVIDIA_RUNTIME)
    named = filter(None, os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep))
    return {"OCL_ICD_FILENAMES": os.pathsep.join(dict.fromkeys([*named, *unnamed]))} if unnamed else {}


def _has_nvidia_vendor_file() -> bool:
    readable = (each for each in _VENDORS_FOLDER.glob("*.icd") if os.access(each, os.R_OK))
    return any(b"libnvidia-opencl" in each.read_bytes() for each in readable)


def listings() -> list[Listing]:
    """Loads every driver. The loader reads `loader_variables` at a process's first call, and never again."""
    os.environ.update(loader_variables())
    found = []
    # OpenCL reports "no platform" and "no device" as errors.
    with contextlib.suppress(cl.Error):
        for platform_index, platform in enumerate(cl.get_platforms()):
            with contextlib.suppress(cl.Error):
                found += [listing_of(each, platform_index) for each in platform.get_devices()]
    return found


class _Queue(cl.CommandQueue):
    """A queue that holds its context. With Intel's runtime, a plain one lets the context die."""

    held_context: cl.Context


def open_queue(listing: Listing, *, profiling: bool = False) -> cl.CommandQueue:
    """Returns an in-order queue in a new context."""
    os.environ.update(loader_variables())
    device = cl.get_platforms()[listing.platform_index].get_devices()[listing.device_index]
    if (found := listing_of(device, listing.platform_index)).slot != listing.slot:
        raise RuntimeError(f"{found.name} at {found.slot} has taken the place of {listing.name}; restart the worker")
    context = cl.Context([device])
    queue = (
        _Queue(context, device, cl.command_queue_properties.PROFILING_ENABLE) if profiling else _Queue(context, device)
    )
    queue.held_context = context
    return queue


def listing_of(device: cl.Device, platform_index: int = 0) -> Listing:
    siblings = device.platform.get_devices()
    extensions = frozenset(device.extensions.split())
    nvidia = "cl_nv_device_attribute_query" in extensions
    kind = "cpu" if device.type & cl.device_type.CPU else "gpu" if device.type & cl.device_type.GPU else "other"
    amd = kind == "gpu" and "cl_amd_device_attribute_query" in extensions
    return Listing(
        platform_index=platform_index,
        # A sub-device is not among them.
        device_index=siblings.index(device) if device in siblings else 0,
        platform=device.platform.name.strip(),
        platform_version=" ".join(device.platform.version.split()),
        name=_amd_model(device) if amd else device.name.strip(),
        type=kind,
        slot=slot_of(device),
        driver=device.driver_version.strip(),
        language=device.opencl_c_version.strip(),
        compute_units=device.max_compute_units,
        memory_bytes=device.global_mem_size,
        largest_buffer_bytes=device.max_mem_alloc_size,
        cache_bytes=device.global_mem_cache_size,
        local_memory_bytes=device.local_mem_size,
        max_threads=min(_amd_group_limit(device) if amd else device.max_work_group_size, device.max_work_item_sizes[0]),
        extensions=extensions,
        compute_capability=(device.compute_capability_major_nv, device.compute_capability_minor_nv) if nvidia else None,
        amd_target=device.name.strip() if amd else "",
    )


def _amd_model(device: cl.Device) -> str:
    """Names the board. The device's own name is only its target, which an MI300X shares with an MI325X."""
    board = ""
    with contextlib.suppress(cl.Error):
        board = device.board_name_amd.strip()
    if board in _UNKNOWN_BOARDS:
        board = f"AMD GPU with {round(device.global_mem_size / (1 << 30))} GiB"
    return f"{board} ({device.name.strip()})"


def _amd_group_limit(device: cl.Device) -> int:
    """Returns the most threads of a group. The standard query gives only the number that AMD prefers."""
    try:
        return max(device.max_work_group_size, cast(int, device.get_info(cl.device_info.MAX_WORK_GROUP_SIZE_AMD)))
    except cl.Error:
        return device.max_work_group_size
