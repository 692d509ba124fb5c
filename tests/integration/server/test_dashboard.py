import csv
import io
import json
import re
from dataclasses import replace
from html import unescape
from html.parser import HTMLParser

import pytest
from fastapi.testclient import TestClient

from kernelfarm_kinds.gemm_kind.submission import config_submission
from kernelfarm_server import submitting
from kernelfarm_server.access import create_token, revoke_tokens
from kernelfarm_server.app import create_app
from kernelfarm_server.dashboard import explore, routes
from kernelfarm_server.dashboard.draft import Draft
from kernelfarm_server.dashboard.overview import overview
from kernelfarm_server.dashboard.uploads import Upload
from kernelfarm_server.store import schema
from kernelfarm_shared.jobs import JobOptions
from kernelfarm_shared.views import Role
from tests.integration.server.simulation import config, usual_time
from tests.integration.server.test_race_order_and_noise import busy

HOSTILE = """=1+1"'></textarea></script><img src=x onerror=alert(1)>{{7*7}}"""
BUILD_LOG = f"{HOSTILE}\nptxas info : Used 77 registers, 4096 bytes smem"
ON_SQLITE = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self._texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self._texts.append(data)

    @property
    def text(self):
        return " ".join(" ".join(self._texts).split())

    def values(self, attribute):
        return [attributes[attribute] for _, attributes in self.tags if attribute in attributes]


class Visitor(TestClient):
    def page(self, path):
        answer = self.get(path)
        assert answer.status_code == 200, (path, answer.text)
        return Page(answer.text)

    def send_form(self, path, *, source="/jobs", files=None, **fields):
        csrf = re.search(r'name="csrf" value="(\w+)"', self.get(source).text)[1]
        return self.post(path, data={"csrf": csrf} | fields, files=files, follow_redirects=False)


@pytest.fixture
def visitor(farm):
    app = create_app(farm.farm)

    def signed_in(role, name="first"):
        client = Visitor(app)
        if role:
            client.send_form("/sign-in", source="/sign-in", token=create_token(farm.database, name, Role(role)))
        return client

    return signed_in


def hostile_job(farm):
    """Its name, owner, comment, device, failure and build log all hold HTML and a formula."""
    card = farm.card(
        lambda task, solution: "compile_error" if solution["DepthU"] == 4 else usual_time(solution),
        model=HOSTILE,
        driver=HOSTILE,
        slot=HOSTILE,
    )
    measure = card.measure
    texts = {"build_log": BUILD_LOG, "detail": HOSTILE}
    card.measure = lambda batch: [each.model_copy(update=texts) for each in measure(batch)]
    submission = config_submission(HOSTILE, f"# {HOSTILE}\n".encode() + config(), None)
    return farm.finish(submitting.submit(farm.farm, HOSTILE, submission, JobOptions()), card)


@ON_SQLITE
def test_the_winners_page_marks_a_noisy_time(farm, visitor):
    client = visitor("admin")
    farm.finish(farm.submit(), farm.card())
    assert "too noisy" not in client.page("/winners").text
    farm.finish(farm.submit(fresh=True), busy(farm.card()))
    assert client.page("/winners").text.count("too noisy") == 2


def test_every_link_leads_to_a_page_in_which_other_peoples_text_stays_text(farm, visitor):
    job, client = hostile_job(farm), visitor("admin", HOSTILE)
    farm.release(note=HOSTILE)
    waiting, pages = ["/", "/releases/preview?jobs=1", f"/compare?a={job.id}&b={job.id}", f"/jobs/{job.id}/plan"], {}
    while waiting:
        if (path := waiting.pop()) in pages:
            continue
        answer = client.get(path)
        assert answer.status_code == 200, (path, answer.text)
        pages[path] = page = Page(answer.text if "text/html" in answer.headers["content-type"] else "")
        assert "img" not in dict(page.tags), path
        assert not any("<img" in figure for figure in page.values("data-figure")), path
        waiting += [each["href"] for tag, each in page.tags if tag == "a" and each["href"].startswith("/")]
    kernels = [page for path, page in pages.items() if re.fullmatch("/kernels/[^/]+", path)]
    assert len(kernels) == 12
    assert all(" ".join(BUILD_LOG.split()) in page.text and "77 registers" in page.text for page in kernels)
    assert sum("Why it failed" in page.text for page in kernels) == 4
    for path in ("/", "/jobs", f"/jobs/{job.id}", f"/jobs/{job.id}/report.html", "/explore"):
        assert f"{job.id}: {HOSTILE}" in pages[path].text
    assert all(HOSTILE in pages[path].text for path in ("/releases", "/releases/1?project=default"))
    assert all(each.startswith("data:") for each in pages[f"/jobs/{job.id}/report.html"].values("href"))
    assert not pages[f"/jobs/{job.id}/report.html"].values("src")

    echoed = Page(client.send_form("/submit", name=HOSTILE, config=f"# {HOSTILE}\n{HOSTILE}: [").text)
    assert "img" not in dict(echoed.tags)
    assert f"# {HOSTILE}" in echoed.text
    for path in (f"/jobs/{job.id}/measurements.csv", f"/explore/measurements.csv?job={job.id}"):
        rows = list(csv.DictReader(io.StringIO(client.get(path).text)))
        assert {row["detail"] for row in rows} == {f"'{HOSTILE}"}
        assert not any(cell.startswith("=") for row in rows for cell in row.values())


@ON_SQLITE
def test_an_empty_farm_says_what_to_do(visitor):
    client = visitor("viewer")
    advice = {"/": "kernelfarm worker", "/jobs": "Submit one", "/explore": "Submit one", "/compare": "Submit"}
    advice |= {"/winners": "Submit a job", "/releases": "no release yet", "/releases/preview": "nothing to release"}
    for path, words in advice.items():
        assert words in client.page(path).text
    refusals = {"/jobs/9": 404, "/kernels/x": 422, f"/kernels/1-{'0' * 32}": 404, "/explore?job=x": 422}
    for path, status in (refusals | {"/jobs/9?page=0": 422, "/explore?job=9": 404, "/assets/x": 404}).items():
        answer = client.get(path)
        assert (answer.status_code, answer.headers["content-type"][:9]) == (status, "text/html")


@ON_SQLITE
def test_every_page_needs_a_sign_in_and_every_form_its_own_secret(farm, visitor):
    job_id, stranger, admin = farm.submit(), visitor(None), visitor("admin")
    others = re.search(r'name="csrf" value="(\w+)"', visitor("admin", "other").get("/").text)[1]
    for route in (each for router in routes.GUARDED for each in router.routes):
        [method], path = route.methods, re.sub("{.*?}", str(job_id), route.path.replace("{action}", "cancel"))
        assert stranger.request(method, path, follow_redirects=False).headers["location"].startswith("/sign-in")
        if method == "POST":
            assert [admin.post(path, data=data).status_code for data in ({}, {"csrf": others})] == [403, 403]
    assert farm.job(job_id).state == "queued"
    assert admin.get("/api/v1/jobs").status_code == 401
    assert (
        stranger.post("/sign-in", data={"token": create_token(farm.database, "first", Role.ADMIN)}).status_code == 403
    )
    long_field = admin.post("/submit", data={"config": " " * (13 << 20)})
    assert (long_field.status_code, "maximum size" in long_field.text) == (400, True)
    assert admin.post("/submit", headers={"content-length": str(300 << 20)}).status_code == 413
    revoke_tokens(farm.database, "first")
    assert admin.get("/").url.path == "/sign-in"


@ON_SQLITE
def test_signing_in_leads_only_to_this_site(farm, visitor):
    client, token = visitor(None), create_token(farm.database, "first", Role.VIEWER)
    for wanted, reached in {"/jobs?state=done": "/jobs?state=done", "//a.test": "/", "/\\a.test": "/"}.items():
        answer = client.send_form("/sign-in", source="/sign-in", token=token, next=wanted)
        assert answer.headers["location"] == reached
        assert "HttpOnly" in answer.headers["set-cookie"]
    client.send_form("/sign-out")
    assert client.get("/").url.path == visitor("worker").get("/").url.path == "/sign-in"


@ON_SQLITE
def test_roles_apply(farm, visitor):
    job_id, viewer = farm.submit(owner="first"), visitor("viewer")
    callers = viewer, visitor("submitter", "second"), visitor("submitter", "first")
    assert [each.send_form(f"/jobs/{job_id}/pause").status_code for each in callers] == [403, 403, 303]
    assert farm.job(job_id).state == "paused"
    assert ["Resume" in each.page(f"/jobs/{job_id}").text for each in callers] == [False, False, True]
    assert viewer.send_form("/submit", action="queue", config=config().decode()).status_code == 403
    (card := farm.card()).quarantine()
    for action in ("release", "retire"):
        assert callers[2].send_form(f"/devices/{card.id}/{action}").status_code == 403
    assert ["Clear the quarantine" in each.page("/").text for each in (viewer, visitor("admin"))] == [False, True]
    fields = {"name": "mine", "project": "mine", "kernel": "0" * 32, "reason": "none"}
    for path in ("/releases/preview", "/revocations", f"/revocations/{'0' * 32}/restore"):
        assert viewer.send_form(path, **fields).status_code == 403
    for path in (f"/jobs/{job_id}/edit", f"/jobs/{job_id}/delete"):
        assert [each.send_form(path, **fields).status_code for each in callers[:2]] == [403, 403]


@ON_SQLITE
def test_a_plan_counts_rejections_and_time_and_queues_nothing(farm, visitor):
    farm.finish(farm.submit(), farm.card())
    client = visitor("submitter")
    upload = {"file": ("mine.yaml", config(ThreadTile=[[4, 4], [3, 3]], VectorWidth=[4]))}
    plan = Page(client.send_form("/submit", files=upload).text).text
    assert all(each in plan for each in ("vector-width-divides-tile", "Up to 2 measurements", "that takes about"))
    assert (
        "The budget ends it after about 1 min 0 s"
        in Page(client.send_form("/submit", type="S", sizes="8x8x8").text).text
    )
    assert "The budget ends it" not in client.send_form("/submit", files=upload, budget="2h").text
    for wrong, message in ({"budget": "soon"}, "not a duration"), ({"priority": "high"}, "priority"):
        assert message in client.send_form("/submit", action="queue", type="S", sizes="8x8x8", **wrong).text
    twice = [client.send_form("/submit", action="queue", key="same", files=upload) for _ in range(2)]
    assert [each.headers["location"] for each in twice] == ["/jobs/2", "/jobs/2"]
    assert farm.job(2).name == "mine.yaml"


@ON_SQLITE
def test_an_uploaded_log_is_planned_and_then_queued_from_its_table(farm, visitor):
    farm.card()
    client = visitor("submitter")
    call = "./rocblas-bench -f gemm -r f32_r --transposeA N --transposeB N -m {} -n 32 -k 16\n"
    shown = client.send_form("/submit", files={"log": ("app.log", call.format(64) * 3 + call.format(48))}).text
    table = unescape(re.search(r'name="workload"[^>]*>(.*?)</textarea>', shown, re.DOTALL)[1])
    queued = client.send_form("/submit", action="queue", name="app.log", workload=table)
    assert queued.headers["location"] == "/jobs/1"
    job = farm.finish(1, farm.card())
    assert sorted(each.size for each in job.winners) == [(48, 32, 1, 16), (64, 32, 1, 16)]


def test_a_long_log_gives_way_to_its_table_and_its_remarks_go_with_that(tmp_path, monkeypatch):
    monkeypatch.setattr("kernelfarm_server.dashboard.draft._LONGEST_LOG_SHOWN", 10)
    (path := tmp_path / "0").write_text("M,N,K\n8,8,8\n8,8,8\n8,8,many\n")
    draft = Draft(uploads=(Upload("log", "app.csv", path),)).with_uploads_read()
    assert "\nS,NN,2," in draft.workload
    edited = replace(draft, workload=draft.workload.replace("S,NN", "D,NN"))
    assert ["1 ignored" in str(each.request().submission.definition) for each in (draft, edited)] == [True, False]


@ON_SQLITE
def test_explore_ranks_parameters_and_holds_its_filters_in_the_url(farm, visitor):
    farm.finish(farm.submit(), farm.card())
    client = visitor("viewer")
    assert re.findall(r"(\w+) \d+% of the variance, fastest with (\w+)", client.page("/explore").text) == [
        ("DepthU", "8"),
        ("PrefetchGlobalRead", "1"),
    ]
    page = client.page("/explore?job=1&size=64x64x64&where=DepthU%3D16")
    assert "2 correct kernels" in page.text
    rows = csv.DictReader(io.StringIO(client.get("/explore/measurements.csv?job=1&size=64x64x64&where=DepthU=16").text))
    assert {(row["size"], row["DepthU"]) for row in rows} == {("64x64x64", "16")}
    assert "No correct kernel passes" in client.page("/explore?where=DepthU%3D3").text
    assert client.get("/explore/measurements.csv?job=1&size=3x3x3").status_code == 404


@ON_SQLITE
def test_explore_finds_the_fastest_beyond_its_sample_and_shows_a_job_that_only_raced(farm, visitor, monkeypatch):
    farm.finish(farm.submit(), card := farm.card())
    farm.finish(farm.submit(retime_of=1, fresh=True), card)
    assert explore.exploration(farm.database, explore.Selection(job=2))["found"]["kept"] > 0
    monkeypatch.setattr(explore, "_MOST_KERNELS", 1)
    monkeypatch.setattr(explore, "_FASTEST_SHOWN", 2)
    found = explore.exploration(farm.database, explore.Selection(job=1, where=["DepthU=16"]))["found"]
    assert [each.solution["DepthU"] for each in found["fastest"]] == [16, 16]


@ON_SQLITE
def test_sizes_on_a_grid_get_cells_and_others_get_points(farm):
    def trace(sizes):
        job = farm.finish(
            farm.submit(config([(m, 8, 1, k) for m, k in sizes], DepthU=[8], PrefetchGlobalRead=[0])), farm.card()
        )
        return explore.exploration(farm.database, explore.Selection(job=job.id))["found"]["heat_map"].chart["data"][0]

    assert trace([(8, 8), (8, 16), (16, 8)])["text"] == [["#1", "#1"], ["#1", ""]]
    scattered = trace([(8 * each, 9 * each) for each in range(1, 11)])
    assert (scattered["y"][-1], len(scattered["marker"]["color"])) == (90, 10)


@ON_SQLITE
def test_a_job_waits_for_those_of_a_higher_priority_and_shares_with_its_equals(farm, visitor):
    farm.card()
    first, second, last = (farm.submit(priority=each, fresh=True) for each in (1, 1, 0))
    farm.tick()
    found, alone = overview(farm.database)["turns"], farm.job(first).runs[0].eta_seconds
    assert alone > 0
    assert found == {first: (0, 2 * alone), second: (0, 2 * alone), last: (2 * alone, pytest.approx(3 * alone))}
    assert "its turn comes in about" in visitor("viewer").page("/").text


@ON_SQLITE
def test_a_job_past_its_budget_shows_no_estimate(farm, visitor):
    card, job_id, client = farm.card(), farm.submit(budget_seconds=1), visitor("viewer")
    farm.tick()
    card.claim()
    farm.tick(21)
    for path in ("/", f"/jobs/{job_id}"):
        text = client.page(path).text
        assert "past its budget, 2 sizes to finish" in text and "<progress value" not in text


@ON_SQLITE
def test_an_address_that_leads_nowhere_gets_a_page(visitor):
    client = visitor("viewer")
    for address in "/job/1", "/jobs/99/winners.csv", "/jobs/99/measurements.csv":
        answer = client.get(address)
        assert (answer.status_code, answer.headers["content-type"]) == (404, "text/html; charset=utf-8")


@ON_SQLITE
def test_a_reused_winner_shows_its_runner_up_its_samples_and_a_measured_roof(farm, visitor):
    card, client = farm.card(), visitor("viewer")
    farm.finish(farm.submit(), card)
    job = farm.finish(farm.submit(), card)
    page = client.page(f"/jobs/{job.id}")
    assert "0.5% slower PrefetchGlobalRead 0" in page.text
    answer = client.get(next(each for each in page.values("href") if each.startswith("/kernels/")))
    figures = [json.loads(unescape(each)) for each in re.findall('data-figure="(.*?)"', answer.text)]
    roof, own, _ = figures[0]["data"]
    # A config's beta is not 0 by default, so there are four matrices of floats.
    assert (roof["name"], own["x"]) == ("best measured", [2 * 64**3 / (4 * 4 * 64**2)])
    assert [each["y"] for each in figures[1]["data"]] == [[0.995], [0.995]]


def is_signed_in(client):
    return client.get("/jobs", follow_redirects=False).status_code == 200


def test_the_cookie_is_a_session_that_is_no_token_and_that_signing_out_ends(farm, visitor):
    person, thief, token = visitor(None), visitor(None), create_token(farm.database, "first", Role.ADMIN)
    person.send_form("/sign-in", source="/sign-in", token=token)
    session = person.cookies["kernelfarm_session"]
    assert token not in person.cookies.values()
    assert thief.get("/api/v1/jobs", headers={"Authorization": f"Bearer {session}"}).status_code == 401
    thief.send_form("/sign-in", source="/sign-in", token=session)
    assert not is_signed_in(thief)
    thief.cookies.set("kernelfarm_session", token)
    assert not is_signed_in(thief)

    thief.cookies.set("kernelfarm_session", session)
    assert is_signed_in(thief)
    assert person.get("/jobs").headers["cache-control"] == "no-store"
    person.send_form("/sign-out")
    assert not is_signed_in(thief)


@pytest.mark.parametrize("table", [schema.tokens, schema.sessions])
def test_a_session_ends_when_it_or_its_token_expires(farm, visitor, table):
    person = visitor("viewer")
    assert is_signed_in(person)
    with farm.database.write() as connection:
        connection.execute(table.update().values(expires_at=1))
    assert not is_signed_in(person)


@ON_SQLITE
def test_a_cookie_that_holds_a_token_is_deleted(farm, visitor):
    headers = {"Cookie": f"kernelfarm_token={create_token(farm.database, 'first', Role.ADMIN)}"}
    assert visitor(None).get("/jobs", headers=headers, follow_redirects=False).status_code == 303
    assert 'kernelfarm_token=""; expires' in visitor(None).get("/sign-in", headers=headers).headers["set-cookie"]


@ON_SQLITE
def test_pages_say_what_is_not_trusted_and_what_the_baseline_was(farm, visitor):
    job = farm.finish(farm.submit(cache="cold"), card := farm.card(baseline_version="12.1"))
    card.quarantine()
    person = visitor("viewer")
    page = person.page(f"/jobs/{job.id}")
    assert "not trusted: its device was quarantined afterwards" in page.text
    text = person.page(next(each for each in page.values("href") if each.startswith("/kernels/"))).text
    assert "This result is not trusted: its device was quarantined afterwards" in text
    assert "Its conditions: a cold cache, data with A random, alpha two" in text
    assert re.search("0.90. the speed of cuBLAS 12.1, which took 0.900 µs: keep cuBLAS 2.00. the speed of its", text)
