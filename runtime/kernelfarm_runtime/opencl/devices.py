"""Finds and opens the host's OpenCL devices."""

import contextlib
import os
import sys
from pathlib import Path

import pyopencl as cl

from kernelfarm_runtime.listing import CPU_SLOT, Listing

_NVIDIA_RUNTIME = "libnvidia-opencl.so.1"
_NVIDIA_DEVICE_FILE = Path("/dev/nvidiactl")
_VENDORS_FOLDER = Path("/etc/OpenCL/vendors")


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
                found += [listing_of(each, platform_index, at) for at, each in enumerate(platform.get_devices())]
    return found


class _Queue(cl.CommandQueue):
    """A queue that holds its context. With Intel's runtime, a plain one lets the context die."""

    held_context: cl.Context


def open_queue(listing: Listing, *, profiling: bool = False) -> cl.CommandQueue:
    """Returns an in-order queue in a new context."""
    os.environ.update(loader_variables())
    device = cl.get_platforms()[listing.platform_index].get_devices()[listing.device_index]
    if (found := listing_of(device, listing.platform_index, listing.device_index)).slot != listing.slot:
        raise RuntimeError(f"{found.name} at {found.slot} has taken the place of {listing.name}; restart the worker")
    context = cl.Context([device])
    queue = (
        _Queue(context, device, cl.command_queue_properties.PROFILING_ENABLE) if profiling else _Queue(context, device)
    )
    queue.held_context = context
    return queue


def listing_of(device: cl.Device, platform_index: int = 0, device_index: int = 0) -> Listing:
    extensions = frozenset(device.extensions.split())
    nvidia = "cl_nv_device_attribute_query" in extensions
    kind = "cpu" if device.type & cl.device_type.CPU else "gpu" if device.type & cl.device_type.GPU else "other"
    address = CPU_SLOT if kind == "cpu" else _pci_address(device, extensions)
    return Listing(
        platform_index=platform_index,
        device_index=device_index,
        platform=device.platform.name.strip(),
        platform_version=" ".join(device.platform.version.split()),
        name=device.name.strip(),
        type=kind,
        slot=address or f"{kind}-{device.vendor_id:x}-{device_index}",
        driver=device.driver_version.strip(),
        language=device.opencl_c_version.strip(),
        compute_units=device.max_compute_units,
        memory_bytes=device.global_mem_size,
        largest_buffer_bytes=device.max_mem_alloc_size,
        cache_bytes=device.global_mem_cache_size,
        local_memory_bytes=device.local_mem_size,
        max_threads=min(device.max_work_group_size, device.max_work_item_sizes[0]),
        extensions=extensions,
        compute_capability=(device.compute_capability_major_nv, device.compute_capability_minor_nv) if nvidia else None,
    )


def _pci_address(device: cl.Device, extensions: frozenset[str]) -> str | None:
    with contextlib.suppress(cl.Error, AttributeError):
        if "cl_nv_device_attribute_query" in extensions:
            return f"{device.pci_domain_id_nv:04x}:{device.pci_bus_id_nv:02x}:{device.pci_slot_id_nv:02x}.0"
        if "cl_amd_device_attribute_query" in extensions:
            place = device.topology_amd
            return f"0000:{place.bus & 0xFF:02x}:{place.device:02x}.{place.function:x}"
    return None
