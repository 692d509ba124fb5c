import pytest

from kernelfarm_runtime.opencl.devices import listings, open_queue
from tests.needs import missing


def queue_on(wanted):
    return next((open_queue(each) for each in listings() if wanted(each)), None)


@pytest.fixture(scope="session")
def cpu_queue():
    return queue_on(lambda listing: listing.type == "cpu") or missing("no OpenCL runtime offers the CPU")


@pytest.fixture(scope="session")
def hopper_queue():
    return queue_on(lambda listing: listing.compute_capability == (9, 0)) or pytest.skip("needs an H100 or H200")
