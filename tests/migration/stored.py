"""The files that 0.1.0 stored, and the steps by which a user upgrades them. See 6cc8e65/README.md."""

import gzip
import json
import re
from contextlib import contextmanager
from pathlib import Path

import httpx

from tests.acceptance.commands import kernelfarm

FOLDER = Path(__file__).parent / "6cc8e65"
RELEASE = FOLDER / "release.zip"
TOKENS = json.loads((FOLDER / "tokens.json").read_text())
ANSWERS = json.loads(gzip.decompress((FOLDER / "answers.json.gz").read_bytes()))
UNFINISHED_JOB = 6


def upgraded_sqlite(folder, packed=FOLDER / "farm.sqlite.gz"):
    """Unpacks a database into a data folder and migrates it. Returns its URL."""
    (folder / "farm.sqlite").write_bytes(gzip.decompress(packed.read_bytes()))
    kernelfarm("migrate", data=folder)
    return f"sqlite:///{folder / 'farm.sqlite'}"


def upgraded_postgres(folder, postgres):
    """Restores the dump into a new database and migrates it. Returns its URL."""
    url, dump = postgres.new_database(), folder / "farm.sql"
    dump.write_bytes(gzip.decompress((FOLDER / "farm.sql.gz").read_bytes()))
    postgres.run("psql", "--no-psqlrc", "--set=ON_ERROR_STOP=1", "--file", dump, url)
    kernelfarm("migrate", data=folder, database_url=url)
    return url


def upgraded(request, folder):
    """Upgrades the database that a fixture's parameter names, `sqlite` or `postgres`. Returns its URL."""
    if request.param == "sqlite":
        return upgraded_sqlite(folder)
    return upgraded_postgres(folder, request.getfixturevalue("postgres"))


def rest(api, token):
    return httpx.Client(base_url=f"{api.url}/api/v1", headers={"Authorization": f"Bearer {token}"}, timeout=60)


@contextmanager
def dashboard(api, token):
    """Yields an HTTP client that has sent the sign-in form with this token."""
    with httpx.Client(base_url=api.url, timeout=60) as browser:
        csrf = re.search(r'name="csrf" value="(\w+)"', browser.get("/sign-in").text)[1]
        browser.post("/sign-in", data={"csrf": csrf, "token": token})
        yield browser
