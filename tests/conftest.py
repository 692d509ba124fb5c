"""Servers that any test may ask for. A test that stops one starts its own, from tests/servers.py."""

import gc
import os

import pytest

from tests import servers

os.environ["KERNELFARM_BASELINE"] = "off"
# With PyTorch and every test loaded, a full collection takes most of a second.
gc.set_threshold(50_000)


@pytest.fixture(scope="session")
def postgres():
    with servers.Postgres() as server:
        yield server


@pytest.fixture
def postgres_url(postgres):
    """An empty database."""
    return postgres.new_database()


@pytest.fixture
def redis():
    with servers.Redis() as server:
        yield server


@pytest.fixture
def redis_url(redis):
    return redis.url


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'farm.sqlite'}"
    return request.getfixturevalue("postgres_url")


def pytest_collection_modifyitems(items):
    """Starts with the longest test. At the end it would run alone, while the other processes idle."""
    items.sort(key=lambda item: item.path.name != "test_fuzzing.py")


def pytest_collection_finish():
    gc.freeze()
