"""One short path through each dependency. CI also runs it on the lowest versions that pyproject.toml allows."""

import base64
import hashlib
import re
import subprocess

from celery.app.defaults import DEFAULTS

from kernelfarm import Client, JobOptions, Library
from kernelfarm_worker.host import broker
from tests import servers
from tests.acceptance.commands import kernelfarm
from tests.migration.products import check_product
from tests.migration.stored import dashboard

# The makers of htmx publish this digest of its version 2.0.11.
HTMX_SHA384 = "2OatzQy1H+Zd/IIrjr1TcuDGqLXeHhbooAyJY1KdQMKnr4LZ22k31GBLdYKHmVjg"


def test_help():
    shown = subprocess.check_output([*servers.KERNELFARM, "tune", "--help"], text=True)
    assert "workload" in shown


def test_celery_knows_each_of_the_workers_settings():
    assert broker._SETTINGS.keys() - DEFAULTS.keys() == set()


def test_tune_gives_a_library(config_file, tmp_path, monkeypatch):
    job, _ = kernelfarm("tune", config_file([4]), "--sizes", "16x8x4", "--out", tmp_path / "out", data=tmp_path)
    assert job["state"] == "done"
    monkeypatch.setenv("KERNELFARM_DATA", str(tmp_path))
    check_product(Library.load(tmp_path / "out", device="cpu"), "float32", "NT", (16, 8, 1, 4), reason="tuned")


def test_a_farm_runs_a_job_and_shows_it(postgres_url, redis_url, config_file):
    with servers.Api(database_url=postgres_url, broker_url=redis_url) as api:
        token = api.token("me", "admin")
        with servers.Worker(api, token, broker_url=redis_url), Client(api.url, token) as farm:
            job = farm.wait(farm.submit(config_file([4, 8]), JobOptions(search="model")).id)
        assert job.state == "done"
        with dashboard(api, token) as browser:
            pages = "".join(browser.get(path).raise_for_status().text for path in (f"/jobs/{job.id}", "/openapi.json"))
            assert job.name in pages
            htmx = browser.get(re.search(r'/assets/htmx[^"]+', pages)[0]).content
    assert base64.b64encode(hashlib.sha384(htmx).digest()).decode() == HTMX_SHA384
