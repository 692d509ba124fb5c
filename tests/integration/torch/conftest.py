import importlib.util

import pytest

from kernelfarm import Library
from kernelfarm_kinds.releases.catalogue import Catalogue
from kernelfarm_runtime.cuda import backend
from kernelfarm_runtime.cuda import driver as cuda
from kernelfarm_runtime.opencl.backend import OpenClBackend
from kernelfarm_runtime.opencl.devices import listings, open_queue
from tests.integration.torch.driver import Driver
from tests.integration.torch.torch_cuda import torch_cuda
from tests.needs import missing
from tests.unit.library.winners import tables


def pytest_pycollect_makemodule():
    if not importlib.util.find_spec("torch"):
        missing("PyTorch is not installed", whole_module=True)


@pytest.fixture(scope="session")
def queue():
    return open_queue(next(each for each in listings() if each.type == "cpu"))


@pytest.fixture
def driver(queue, monkeypatch, tmp_path):
    """PyTorch's CPU passes for a card."""
    from kernelfarm.torch import acceleration, routes, sizes, stopwatch
    from kernelfarm_runtime.library import tensors

    driver = Driver(queue)
    monkeypatch.setenv("KERNELFARM_DATA", str(tmp_path))
    monkeypatch.setattr(cuda, "function", driver.function)
    monkeypatch.setattr(OpenClBackend, "ptx", lambda self, kernel: kernel.source.encode())
    monkeypatch.setattr(backend, "ptx_for_cuda", lambda code, plan: code)
    monkeypatch.setattr(tensors, "_cards", {})
    monkeypatch.setattr(tensors, "current_stream", lambda device: driver.stream)
    monkeypatch.setattr(sizes, "current_stream", lambda device: driver.stream)
    monkeypatch.setattr(sizes, "is_capturing", lambda: driver.capture is not None)
    monkeypatch.setattr(stopwatch, "cuda", torch_cuda(driver))
    monkeypatch.setattr(stopwatch, "EVICTING_BYTES", 64)
    # That is all the alignment that its allocator gives.
    monkeypatch.setattr(routes, "ALIGNMENT", 64)
    for module in (tensors, acceleration):
        monkeypatch.setattr(module, "card_name", lambda device: queue.device.name.strip())
    yield driver
    cuda.primary_context.cache_clear()
    assert (driver.faults, driver.thread.contexts, driver.thread.mode) == ([], 0, 0)


@pytest.fixture
def spoil(monkeypatch):
    """Changes every kernel's source on its way to CUDA."""
    return lambda old, new: monkeypatch.setattr(
        backend, "ptx_for_cuda", lambda code, plan: code.replace(old.encode(), new.encode())
    )


@pytest.fixture
def library_of(queue, driver):
    return lambda *winners: Library(Catalogue(tables(*winners)), queue)


@pytest.fixture
def allow_tf32():
    import torch

    yield lambda: torch.set_float32_matmul_precision("high")
    torch.set_float32_matmul_precision("highest")
