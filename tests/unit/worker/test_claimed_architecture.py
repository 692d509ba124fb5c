from dataclasses import replace

import pytest

from kernelfarm_runtime.listing import Listing
from kernelfarm_shared.architectures import architecture_named

CARD = Listing(
    0, 0, "", "", "card", "gpu", "0000:01:00.0", "", "", 132, 80 << 30, 20 << 30, 0, 48 << 10, 1024, frozenset(), None
)


@pytest.mark.parametrize(
    ("capability", "name", "paths", "local_kb"),
    [
        ((7, 5), "generic", ("vector",), 48),
        ((8, 6), "sm_80", ("vector", "mma"), 48),
        ((8, 9), "sm_89", ("vector", "mma"), 48),
        ((9, 0), "sm_90", ("vector", "mma", "wgmma"), 227),
        ((12, 0), "sm_89", ("vector", "mma"), 48),
    ],
)
def test_nvidia_cards(capability, name, paths, local_kb):
    claimed = replace(CARD, compute_capability=capability).claimed_architecture()
    assert (claimed.name, claimed.paths, claimed.local_memory_bytes >> 10) == (name, paths, local_kb)
    assert claimed.native_half


@pytest.mark.parametrize("name", ["sm_52", "sm_75", "sm_80", "sm_86", "sm_89", "sm_90", "sm_100", "sm_120"])
def test_plan_knows_each_nvidia_card_as_its_worker_does(name):
    card = replace(CARD, compute_capability=divmod(int(name[3:]), 10), extensions=frozenset(["cl_khr_fp64"]))
    assert architecture_named(name) == architecture_named(f"{name.upper()}a") == card.claimed_architecture()


@pytest.mark.parametrize(
    ("reported", "name", "paths", "encoding"),
    [
        ("gfx942:sramecc+:xnack-", "gfx942", ("vector", "mfma"), "fnuz"),
        ("gfx1102", "gfx1102", ("vector", "wmma"), "ocp"),
        ("gfx1031", "gfx1031", ("vector",), "ocp"),
        ("gfx803", "generic", ("vector",), "ocp"),
    ],
)
def test_amd_cards(reported, name, paths, encoding):
    claimed = replace(CARD, amd_target=reported).claimed_architecture()
    assert (claimed.name, claimed.paths, claimed.float8_encoding) == (name, paths, encoding)


def test_a_small_device_narrows_the_generic_entry():
    claimed = replace(CARD, max_threads=256, local_memory_bytes=32 << 10).claimed_architecture()
    assert (claimed.max_threads, claimed.local_memory_bytes) == (256, 32 << 10)
    assert not (claimed.double or claimed.native_half)
