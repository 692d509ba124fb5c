import pytest

from tests.integration.server.simulation import config


@pytest.fixture
def config_file(tmp_path):
    """Writes a config of kernels that compile quickly."""

    def write(depths, name="config.yaml", **options):
        path = tmp_path / name
        path.write_bytes(config(ThreadTile=[[1, 1]], PrefetchGlobalRead=[0], DepthU=depths, **options))
        return path

    return write


@pytest.fixture
def slow_compiler(tmp_path, monkeypatch):
    """PoCL's own cache would end a job before a test could interrupt it."""
    monkeypatch.setenv("POCL_CACHE_DIR", str(tmp_path / "pocl"))
