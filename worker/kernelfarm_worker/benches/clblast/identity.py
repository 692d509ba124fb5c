"""A device and its library as CLBlast sees them."""

import pyopencl as cl

from kernelfarm_kinds.clblast.precisions import PRECISIONS
from kernelfarm_kinds.clblast.subject import Subject
from kernelfarm_shared.architectures import Architecture, ClblastBuild, ClblastDevice
from kernelfarm_worker.benches.clblast.library import Clblast

_TYPES = {cl.device_type.CPU: "CPU", cl.device_type.GPU: "GPU", cl.device_type.ACCELERATOR: "accelerator"}
_VENDORS = {
    "Intel(R) Corporation": "Intel",
    "GenuineIntel": "Intel",
    "Advanced Micro Devices, Inc.": "AMD",
    "NVIDIA Corporation": "NVIDIA",
}
_ARCHITECTURES = {"gfx803": "Fiji", "gfx900": "Vega"}
_NAMES_ADRENO_SINCE = 1, 6, 0


def device_names(device: cl.Device, version: tuple[int, ...]) -> ClblastDevice:
    """Returns the names under which the library looks its parameters up."""
    device_type, name, architecture = _TYPES.get(device.type, "default"), device.name, ""
    if "cl_nv_device_attribute_query" in device.extensions:
        architecture = f"SM{device.compute_capability_major_nv}.{device.compute_capability_minor_nv}"
    elif "cl_amd_device_attribute_query" in device.extensions:
        architecture, name = _ARCHITECTURES.get(name, name), device.board_name_amd
    elif (device.vendor, device_type) == ("QUALCOMM", "GPU") and version >= _NAMES_ADRENO_SINCE:
        architecture = device.opencl_c_version
    vendor = _VENDORS.get(device.vendor, device.vendor)
    return ClblastDevice(
        type=device_type, vendor=vendor, architecture=architecture, name=name.replace("pthread-", "", 1)
    )


def architecture_with(clblast: Clblast) -> Architecture:
    """The library goes by what the runtime reports, not by what our own kernels have proved."""
    device = clblast.queue.device
    names = device_names(device, clblast.version)
    extra = names.name if "cl_amd_device_attribute_query" in device.extensions else ""
    tuner_facts = {
        "platform_vendor": device.platform.vendor,
        "platform_version": device.platform.version,
        "device_vendor": device.vendor,
        "device_core_clock": str(device.max_clock_frequency),
        "device_extra_info": names.architecture if names.vendor == "NVIDIA" else extra,
    }
    built_in = [
        (Subject.of(family_id, precision.bits).name, tuple(parameters.values()))
        for precision in PRECISIONS.values()
        for family_id, parameters in clblast.built_in(precision).items()
    ]
    return Architecture(
        name="clblast",
        local_memory_bytes=device.local_mem_size,
        max_threads=min(device.max_work_group_size, *device.max_work_item_sizes[:2]),
        native_half="cl_khr_fp16" in device.extensions,
        double="cl_khr_fp64" in device.extensions,
        clblast=ClblastBuild(
            version=clblast.version,
            digest=clblast.digest,
            device=names,
            tuner_facts=tuple(tuner_facts.items()),
            built_in=tuple(built_in),
        ),
    )
