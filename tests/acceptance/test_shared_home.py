"""Hosts that share a home folder, as the nodes of a cluster do."""

import gzip

import pytest

from tests.acceptance.commands import kernelfarm
from tests.migration.stored import FOLDER


@pytest.fixture
def data(tmp_path):
    """The default data folder."""
    return tmp_path / "share/kernelfarm"


@pytest.fixture
def on_host(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, socket; socket.gethostname = lambda: os.environ['TEST_HOST']"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "share"))
    return lambda host, *arguments, **options: kernelfarm(*arguments, variables={"TEST_HOST": host}, **options)


def test_each_host_has_its_own_database(on_host, data, config_file, tmp_path):
    on_host("login", "migrate")
    job, _ = on_host("node/7", "tune", config_file([4]), "--out", tmp_path / "out")
    own = data / "hosts/node%2F7"
    assert (job["state"], set(data.rglob("*.sqlite"))) == ("done", {data / "farm.sqlite", own / "farm.sqlite"})

    listed, messages = on_host("login", "jobs", "--local")
    assert (listed, f"--data {own} opens it" in messages) == ([], True)
    assert on_host("login", "status", job["id"], "--data", own)[0]["state"] == "done"


def test_a_database_from_before_stays_in_sight(on_host, data):
    data.mkdir(parents=True)
    (data / "farm.sqlite").write_bytes(gzip.decompress((FOLDER / "farm.sqlite.gz").read_bytes()))
    job, messages = on_host("first", "status", 1, "--local")
    assert (job["state"], messages) == ("done", "")

    hint = f"the host first has its own database. While that host is idle, --data {data} opens it"
    assert hint in on_host("second", "status", 1, "--local", status=2)[1]
    assert hint in on_host("second", "migrate")[1]
