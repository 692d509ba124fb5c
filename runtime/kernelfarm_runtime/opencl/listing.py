"""What OpenCL says about the host's devices. A driver is only ever loaded in a child process."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

import pyopencl as cl

from kernelfarm_worker.processes import intel_runtime_variables

CPU_SLOT = "cpu"


@dataclass(frozen=True)
class Listing:
    """One device as one runtime lists it."""

    platform_index: int
    device_index: int
    platform: str
    platform_version: str
    name: str
    type: str
    slot: str
    driver: str
    language: str
    compute_units: int
    memory_bytes: int
    local_memory_bytes: int
    max_threads: int
    extensions: frozenset[str]
    compute_capability: tuple[int, int] | None

    def open(self) -> tuple[cl.Context, cl.Device]:
        device = cl.get_platforms()[self.platform_index].get_devices()[self.device_index]
        if (found := _listing(self.platform_index, self.device_index, device)).slot != self.slot:
            raise RuntimeError(f"{found.name} at {found.slot} has taken the place of {self.name}; restart the worker")
        return cl.Context([device]), device


def child_variables() -> dict[str, str]:
    # The worker has its own cache of binaries. NumPy's threads would slow the start and disturb timing on a CPU.
    return {"PYOPENCL_NO_CACHE": "1", "OPENBLAS_NUM_THREADS": "1", **intel_runtime_variables()}


class Runtimes:
    def listings(self) -> list[Listing]:
        return list(self._listings())

    def _listings(self) -> Iterator[Listing]:
        # OpenCL reports "no platform" and "no device" as errors.
        with contextlib.suppress(cl.Error):
            for platform_index, platform in enumerate(cl.get_platforms()):
                with contextlib.suppress(cl.Error):
                    for device_index, device in enumerate(platform.get_devices()):
                        yield _listing(platform_index, device_index, device)


def _listing(platform_index: int, device_index: int, device: cl.Device) -> Listing:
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
