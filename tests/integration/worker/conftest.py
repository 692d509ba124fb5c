import pytest

from kernelfarm_worker.host.devices import NoDeviceError, devices_to_tune_on
from tests.integration.worker.plain_kernels import PlainKind
from tests.needs import missing


@pytest.fixture(scope="session")
def cpu():
    try:
        [device] = devices_to_tune_on("cpu")
    except NoDeviceError as error:
        missing(str(error))
    yield device
    device.close()


@pytest.fixture(scope="session")
def binaries(tmp_path_factory):
    return tmp_path_factory.mktemp("data")


@pytest.fixture
def plain_kernels(monkeypatch):
    monkeypatch.setattr("kernelfarm_worker.building.builds.kind_named", lambda name: PlainKind())
