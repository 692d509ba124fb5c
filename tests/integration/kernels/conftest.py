import os
from functools import cache

import pyopencl as cl
import pytest

from kernelfarm_worker.processes import intel_runtime_variables
from tests.needs import missing

# With Intel's runtime, a queue does not keep its context alive.
lasting_context = cache(lambda device: cl.Context([device]))


def queue_on(wanted):
    os.environ |= intel_runtime_variables()
    try:
        devices = [device for platform in cl.get_platforms() for device in platform.get_devices() if wanted(device)]
    except cl.Error:
        return None
    return cl.CommandQueue(lasting_context(devices[0])) if devices else None


@pytest.fixture(scope="session")
def cpu_queue():
    return queue_on(lambda device: device.type & cl.device_type.CPU) or missing("no OpenCL runtime offers the CPU")


@pytest.fixture(scope="session")
def hopper_queue():
    queue = queue_on(lambda device: "NVIDIA" in device.vendor and device.compute_capability_major_nv == 9)
    return queue or pytest.skip("needs an H100 or H200")
