"""What stands around a deployed farm: a proxy, PgBouncer and systemd."""

import os
import re
import shlex
import subprocess
from contextlib import closing
from pathlib import Path

import httpx
import sqlalchemy as sa

from kernelfarm_server.store.database import Database
from kernelfarm_server.store.migration import migrate
from tests import servers
from tests.integration.server.simulation import Simulation

ROOT = Path(__file__).parents[2]


def test_a_proxy_that_is_not_on_localhost_gets_secure_cookies():
    from_elsewhere = httpx.HTTPTransport(local_address="127.0.0.2")
    with servers.Api() as api, httpx.Client(base_url=api.url, transport=from_elsewhere) as proxy:
        for scheme in ("https", "http"):
            cookie = proxy.get("/sign-in", headers={"X-Forwarded-Proto": scheme}).headers["set-cookie"]
            assert ("Secure" in cookie) == (scheme == "https")


def test_a_job_runs_through_pgbouncer(postgres):
    with servers.PgBouncer(postgres) as pooler, closing(Database(pooler.url(postgres.new_database()))) as database:
        migrate(database)
        farm = Simulation(database)
        assert farm.finish(farm.submit(), farm.card()).state == "done"


def test_the_urls_own_options_hold_beside_the_limit_on_idle_transactions(postgres_url):
    url = sa.make_url(postgres_url).update_query_dict({"options": "-c statement_timeout=7s"})
    with closing(Database(url.render_as_string(hide_password=False))) as database, database.write() as connection:
        names = "statement_timeout", "idle_in_transaction_session_timeout"
        assert [connection.scalar(sa.text(f"SHOW {name}")) for name in names] == ["7s", "1min"]


def test_the_unit_finds_its_token_on_systemd_249():
    lines = [line for line in (ROOT / "deploy/kernelfarm-worker.service").read_text().splitlines() if line[:1] != "#"]
    assert set(re.findall("%.", "".join(lines))) == {"%S"}
    (start,) = (line.removeprefix("ExecStart=") for line in lines if line.startswith("ExecStart="))
    command = shlex.split(start.replace("${CREDENTIALS_DIRECTORY}", "/run/credentials/unit"))
    launcher = command[: command.index("/opt/kernelfarm/bin/kernelfarm")]
    shown = subprocess.check_output([*launcher, "printenv", "KERNELFARM_TOKEN_FILE"], env={"PATH": os.defpath})
    assert shown == b"/run/credentials/unit/token\n"
