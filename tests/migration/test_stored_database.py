"""A database of 0.1.0 opens whole after `kernelfarm migrate`, in SQLite and in Postgres."""

import html
import re
import tarfile

import pytest

from kernelfarm import Client
from tests.acceptance.commands import kernelfarm
from tests.migration.stored import ANSWERS, FOLDER, RELEASE, TOKENS, UNFINISHED_JOB, dashboard, rest, upgraded
from tests.servers import Api

JOBS = {answer["id"]: answer for route, answer in ANSWERS.items() if route.startswith("/jobs/")}
JOBS_WITH_RESULTS = [number for number, job in JOBS.items() if job["best_so_far"]]

# Fields that follow the clock or the devices that are present, and so are not stored.
LIVE_IN_DEVICES = {"state", "reason"}
LIVE_IN_UNFINISHED_JOB = {"progress", "eta_seconds", "waiting_for", "used_seconds", "spent"}
LIVE_FIELDS = {"/devices": LIVE_IN_DEVICES, f"/jobs/{UNFINISHED_JOB}": LIVE_IN_UNFINISHED_JOB}


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def api(request, tmp_path_factory):
    with Api(database_url=upgraded(request, tmp_path_factory.mktemp("data"))) as server:
        yield server


@pytest.fixture
def farm(api):
    with Client(api.url, TOKENS["viewer"]) as client:
        yield client


def differences(old, new, live_fields, place=""):
    """Yields what `new` has lost or changed of `old`. An object may gain fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old:
            if name not in new:
                yield f"{place}.{name} is missing"
            elif name not in live_fields:
                yield from differences(old[name], new[name], live_fields, f"{place}.{name}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from differences(*pair, live_fields, f"{place}[{index}]")
    elif new != (pytest.approx(old, rel=1e-12) if isinstance(old, float) else old):
        yield f"{place} was {old!r}, and is {new!r}"


@pytest.mark.parametrize("route", ANSWERS)
def test_the_api_answers_all_that_it_did(api, route):
    with rest(api, TOKENS["viewer"]) as client:
        answer = client.get(route).raise_for_status().json()
    assert list(differences(ANSWERS[route], answer, LIVE_FIELDS.get(route, ()))) == []


def test_each_token_keeps_its_role(api):
    def statuses(token):
        with rest(api, token) as client, dashboard(api, token) as browser:
            # Only an admin may release a device, and one that is not quarantined stays as it is.
            answers = client.get("/jobs"), client.post("/devices/2/release"), browser.get("/")
        return tuple(each.status_code for each in answers)

    assert {name: statuses(token) for name, token in TOKENS.items()} == {
        "viewer": (200, 403, 200),
        "submitter": (200, 403, 200),
        "admin": (200, 200, 200),
        "worker": (403, 403, 303),
        "revoked": (401, 401, 303),
    }


@pytest.mark.parametrize("job", JOBS)
def test_every_page_and_download_of_a_job_opens(api, job):
    with dashboard(api, TOKENS["viewer"]) as browser:
        page = browser.get(f"/jobs/{job}").raise_for_status().text
        assert JOBS[job]["name"] in page
        assert JOBS[job]["name"] in browser.get("/jobs").raise_for_status().text
        assert JOBS[job]["name"] in browser.get(f"/jobs/{job}/report.html").raise_for_status().text

        page += browser.get(f"/jobs/{job}/measurements").raise_for_status().text
        links = {
            html.unescape(each) for each in re.findall(r'(?:href|hx-get)="(/(?:jobs/|kernels/|explore).*?)"', page)
        }
        assert any(each.startswith("/kernels/") for each in links) == (job in JOBS_WITH_RESULTS)
        links -= {f"/jobs/{job}/report.html"}
        assert {each: status for each in links if (status := browser.get(each).status_code) != 200} == {}


@pytest.mark.parametrize("job", JOBS_WITH_RESULTS)
def test_a_job_exports_in_every_format_that_it_had(farm, job):
    empty = [each for each in JOBS[job]["export_formats"] if not farm.export([job], each).files]
    # Logic cannot state job 3's bias.
    assert empty == (["logic"] if job == 3 else [])


def test_a_new_export_has_the_kernels_that_were_timed(farm):
    with tarfile.open(FOLDER / "logic.tar.gz") as packed:
        timed = {each.name: packed.extractfile(each).read() for each in packed if each.name.endswith(".cl")}
    exported = farm.export([2]).files
    assert len(timed) == 3
    assert {name: exported.get(name) for name in timed} == timed


def test_the_release_has_the_same_bytes(api, tmp_path):
    kernelfarm("release", "download", 1, "--out", tmp_path / "release.zip", url=api.url, token=TOKENS["viewer"])
    assert (tmp_path / "release.zip").read_bytes() == RELEASE.read_bytes()
