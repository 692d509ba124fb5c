"""A device's slot: a name that differs for each device of a host, and is the same in every runtime that lists it."""

import contextlib
import ctypes
import hashlib
import struct
from functools import cache
from typing import Any

import pyopencl as cl

from kernelfarm_runtime.listing import CPU_SLOT, is_mig_instance
from kernelfarm_shared.environment import slug

# From cl_khr_device_uuid and cl_khr_pci_bus_info. Each answer has 16 bytes.
UUID, PCI_BUS_INFO = 0x106A, 0x410F
_ANSWER_BYTES = 16


def slot_of(device: cl.Device) -> str:
    """Returns the device's PCI address, if it has one. A suffix tells apart the devices that share an address."""
    if device.type & cl.device_type.CPU:
        return CPU_SLOT
    place = _place(device)
    alike = [each for each in device.platform.get_devices() if _place(each) == place]
    uuids = [_uuid_digest(each) for each in alike]
    own = _uuid_digest(device)
    if len(alike) > 1 and device in alike:
        return f"{place}-{own if own and uuids.count(own) == 1 else alike.index(device)}"
    # A process often sees only one of a card's MIG instances.
    return f"{place}-{own}" if own and is_mig_instance(device.name) else place


def _place(device: cl.Device) -> str:
    return _pci_address(device) or f"{slug(device.name)}-{_uuid_digest(device) or 0}"


def _pci_address(device: cl.Device) -> str | None:
    with contextlib.suppress(cl.Error, AttributeError):
        if "cl_nv_device_attribute_query" in device.extensions:
            return f"{device.pci_domain_id_nv:04x}:{device.pci_bus_id_nv:02x}:{device.pci_slot_id_nv:02x}.0"
    if answer := query(device, PCI_BUS_INFO):
        return "{:04x}:{:02x}:{:02x}.{:x}".format(*struct.unpack("4I", answer))
    with contextlib.suppress(cl.Error, AttributeError):
        if "cl_amd_device_attribute_query" in device.extensions:
            # This query has no PCI domain, in which alone the four MI300A of a node differ.
            place = device.topology_amd
            return f"0000:{place.bus & 0xFF:02x}:{place.device:02x}.{place.function:x}"
    return None


def _uuid_digest(device: cl.Device) -> str | None:
    """Returns a short digest of the UUID, because some runtimes' UUIDs differ in only a few bytes."""
    uuid = query(device, UUID)
    return hashlib.sha256(uuid).hexdigest()[:8] if uuid else None


def query(device: cl.Device, name: int) -> bytes | None:
    """Asks for one of the facts that pyopencl does not know. Returns None if the runtime lacks it."""
    answer = ctypes.create_string_buffer(_ANSWER_BYTES)
    failed = _get_device_info()(device.int_ptr, name, _ANSWER_BYTES, answer, None)
    return answer.raw if not failed and any(answer.raw) else None


@cache
def _get_device_info() -> Any:
    """Returns clGetDeviceInfo from the loader that pyopencl is linked with, which may be its own copy."""
    function = ctypes.CDLL(cl._cl.__file__).clGetDeviceInfo
    function.argtypes = ctypes.c_void_p, ctypes.c_uint32, ctypes.c_size_t, ctypes.c_void_p, ctypes.c_void_p
    return function
