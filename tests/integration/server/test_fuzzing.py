"""Schemathesis against a real server on loopback."""

import re
import subprocess
import sys

import pytest

from kernelfarm_server.store.database import Database
from tests import servers
from tests.integration.server.simulation import Simulation, config


@pytest.mark.timeout(600)
def test_no_request_gets_a_5xx(postgres_url, tmp_path):
    with servers.Api(database_url=postgres_url) as api:
        token = api.token("worker", "admin")
        api.stop()
        farm = Simulation(Database(postgres_url))
        farm.finish(farm.submit(), card := farm.card())
        farm.submit(config(data_type="d"))
        farm.tick()
        card.claim()
        farm.database.close()
        # Without these, an event stream and a long poll would each wait for their time.
        (tmp_path / "schemathesis.toml").write_text('[parameters]\n"query.seconds" = 0\n"body.wait_seconds" = 0\n')
        api.start()
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{api.url}/openapi.json", "--no-color"]
        command += ["--header", f"Authorization: Bearer {token}", "--checks", "not_a_server_error"]
        command += ["--phases", "examples,coverage,fuzzing", "--max-examples", "10", "--seed", "1"]
        done = subprocess.run([*command, "--request-timeout", "40"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr
    assert int(re.search(r"(\d+) generated", done.stdout)[1]) > 1000
