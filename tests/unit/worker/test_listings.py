"""Made-up OpenCL devices, with the values that their runtimes report."""

import struct
from types import SimpleNamespace

import pyopencl as cl
import pytest

from kernelfarm_runtime.opencl import devices as opencl
from kernelfarm_runtime.opencl import slots
from kernelfarm_worker.host import devices


class Device:
    type = cl.device_type.GPU
    driver_version = opencl_c_version = "1"
    max_compute_units, max_work_group_size, max_work_item_sizes = 304, 256, (1024, 1024, 1024)
    global_mem_size = max_mem_alloc_size = 192 << 30
    global_mem_cache_size = local_mem_size = 64 << 10
    extensions = "cl_khr_fp64"

    def __init__(self, name, pci=None, uuid=None, **facts):
        self.name = name
        self.answers = {slots.PCI_BUS_INFO: pci and struct.pack("4I", *pci), slots.UUID: uuid and uuid.encode()}
        vars(self).update(facts)

    def get_info(self, name):
        return {cl.device_info.MAX_WORK_GROUP_SIZE_AMD: 1024}[name]


def amd(board="AMD Instinct MI300A", bus=2, **facts):
    place = SimpleNamespace(bus=bus, device=0, function=0)
    extensions = "cl_khr_fp64 cl_khr_fp16 cl_amd_device_attribute_query"
    return Device("gfx942:sramecc+:xnack-", extensions=extensions, board_name_amd=board, topology_amd=place, **facts)


def nvidia(name, uuid):
    place = {"pci_domain_id_nv": 0, "pci_bus_id_nv": 0x3B, "pci_slot_id_nv": 0}
    capability = {"compute_capability_major_nv": 9, "compute_capability_minor_nv": 0}
    return Device(name, uuid=uuid, extensions="cl_khr_fp64 cl_nv_device_attribute_query", **place, **capability)


@pytest.fixture
def listed(monkeypatch):
    """Lists a host that has one platform for each list of devices."""
    monkeypatch.setattr(slots, "query", lambda device, name: device.answers[name])
    monkeypatch.setattr(opencl, "loader_variables", dict)

    def listings(*groups):
        platforms = [SimpleNamespace(name="a", version="OpenCL 3.0", get_devices=group.copy) for group in groups]
        for platform in platforms:
            for device in platform.get_devices():
                device.platform = platform
        monkeypatch.setattr(cl, "get_platforms", lambda: platforms)
        return opencl.listings()

    return listings


def environment(listing):
    return listing.environment(listing.claimed_architecture())


def test_four_mi300a_have_their_own_addresses(listed):
    found = listed([amd(pci=(domain, 2, 0, 0)) for domain in range(4)])
    assert [each.slot for each in found] == [f"000{domain}:02:00.0" for domain in range(4)]
    assert len({environment(each).id for each in found}) == 1


@pytest.mark.parametrize("uuids", ["abcd", "aaaa", [None] * 4])
def test_four_mi300a_are_four_devices_even_if_the_runtime_gives_one_address(listed, uuids):
    assert len({each.slot for each in listed([amd(uuid=each) for each in uuids])}) == 4


def test_a_uuid_keeps_the_slot_when_the_order_changes(listed):
    first, second = listed([amd(uuid="a"), amd(uuid="b")])
    assert [each.slot for each in listed([amd(uuid="b"), amd(uuid="a")])] == [second.slot, first.slot]


@pytest.mark.parametrize("addresses", [[(0, 3, 0, 0), (0, 0, 2, 0)], [None, None]])
def test_an_arc_card_and_an_integrated_gpu_are_two_devices(listed, addresses):
    arc, integrated = listed(
        [Device("Intel(R) Arc(TM) A770", addresses[0])], [Device("Intel(R) UHD 770", addresses[1])]
    )
    assert arc.slot != integrated.slot


def test_mig_instances_are_devices_of_their_own_on_their_parents_address(listed):
    name = "NVIDIA H100 80GB HBM3 MIG 1g.10gb"
    together = listed([nvidia(name, "a"), nvidia(name, "b")])
    alone = [*listed([nvidia(name, "a")]), *listed([nvidia(name, "b")])]
    assert [each.slot for each in together] == [each.slot for each in alone]
    assert together[0].slot != together[1].slot
    assert [(each.nvidia_address, each.cuda_card) for each in together] == [("0000:3b:00.0", 0), ("0000:3b:00.0", 1)]


def test_a_whole_nvidia_card_goes_by_its_name_and_address(listed):
    (card,) = listed([nvidia("NVIDIA H200", "a")])
    assert (card.name, card.slot, card.cuda_card) == ("NVIDIA H200", "0000:3b:00.0", "0000:3b:00.0")


@pytest.mark.parametrize("boards", [("AMD Instinct MI300X", "AMD Instinct MI325X"), ("AMD Radeon Graphics",) * 2])
def test_an_mi300x_and_an_mi325x_are_two_environments(listed, boards):
    first, second = map(environment, listed([amd(boards[0]), amd(boards[1], bus=3, global_mem_size=256 << 30)]))
    assert first.id != second.id
    assert first.architecture == second.architecture
    assert (first.architecture.name, "gfx942" in first.device_model) == ("gfx942", True)


def test_an_amd_card_allows_the_threads_that_plan_accepts(listed):
    (card,) = listed([amd()])
    assert card.claimed_architecture().max_threads == 1024


@pytest.mark.parametrize("pci", [(0, 2, 0, 0), None])
def test_a_card_that_rocm_and_rusticl_list_is_one_device_under_rocm(listed, pci):
    found = listed([Device("Radeon (radeonsi, gfx942)", (0, 2, 0, 0), max_compute_units=608)], [amd(pci=pci)])
    assert len({each.slot for each in found}) == 1
    assert min(found, key=devices._preference).amd_target
