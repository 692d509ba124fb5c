import struct
from dataclasses import replace

import pyopencl as cl
import pytest

from kernelfarm_runtime.opencl import slots
from kernelfarm_runtime.opencl.devices import open_queue
from kernelfarm_shared.architectures import KernelPath
from kernelfarm_worker.host import devices, proofs
from kernelfarm_worker.host.devices import NoDeviceError, usable_devices


def test_a_cpu_counts_once_under_the_first_runtime_that_works(cpu, monkeypatch, caplog):
    broken = replace(cpu.listing, platform="broken", platform_version="broken", platform_index=99)
    monkeypatch.setattr(devices, "_listings", lambda: [broken, cpu.listing, cpu.listing])
    [device] = usable_devices()
    assert (device.slot, device.environment) == ("cpu", cpu.environment)
    assert "(broken) fails the probe" in caplog.text


def test_a_text_that_matches_nothing_lists_the_choices(cpu):
    with pytest.raises(NoDeviceError, match=r"no device matches 'abacus'. This host has: .*\(cpu\)"):
        usable_devices("abacus")


def test_with_no_device_the_error_says_what_to_install(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.prefix = '/no/cpu/extra'")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.delenv("OCL_ICD_FILENAMES", raising=False)
    monkeypatch.setenv("OCL_ICD_VENDORS", str(tmp_path))
    with pytest.raises(NoDeviceError, match=r"no OpenCL device was found.*pocl-opencl-icd.*proprietary"):
        usable_devices()


def test_paths_that_fail_their_proof_are_not_offered(cpu):
    false_hopper = replace(cpu.listing, compute_capability=(9, 0), local_memory_bytes=48 << 10)
    architecture = proofs.prove(false_hopper, cpu.sandbox, cpu.pool).architecture
    assert (architecture.paths, architecture.local_memory_bytes) == ((KernelPath.VECTOR,), 48 << 10)


def test_a_real_runtime_answers_the_queries_that_pyopencl_lacks(cpu):
    device = open_queue(cpu.listing).device
    assert slots.query(device, cl.device_info.MAX_COMPUTE_UNITS) == struct.pack("I12x", device.max_compute_units)
    assert slots.query(device, 0x7FFF) is None


def test_a_device_without_cuda_says_what_a_cuda_job_needs(cpu):
    device = cpu.taking_own_kernels()
    assert device.environment_for("kernel") == device.environments[-1] != cpu.environment
    with pytest.raises(NoDeviceError, match="needs an NVIDIA card"):
        device.environment_for("cuda-kernel")
    with pytest.raises(NoDeviceError, match=r"needs NVRTC.*kernelfarm\[cuda\]"):
        replace(device, listing=replace(cpu.listing, compute_capability=(9, 0))).environment_for("cuda-kernel")
