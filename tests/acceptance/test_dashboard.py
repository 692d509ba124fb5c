"""A person's way through the dashboard, in Chromium, with a real server and a real CPU worker."""

import shlex
import zipfile

import pytest
from playwright.sync_api import expect, sync_playwright

from kernelfarm_server.store.database import Database
from kernelfarm_server.store.migration import migrate
from tests import needs, servers
from tests.acceptance.commands import kernelfarm
from tests.integration.server.simulation import Simulation, usual_time

CONFIG = """\
# </textarea><img src=x onerror=alert(1)>
BenchmarkProblems:
  - - {OperationType: GEMM, DataType: s, TransposeB: True, Batched: True}
    - ForkParameters:
        - WorkGroup: [[8, 8, 1]]
        - ThreadTile: [[1, 1]]
        - DepthV: [4, 8]
      BenchmarkFinalParameters:
        - ProblemSizes: [Exact: [32, 32, 1, 32]]
"""
NAME = "<img src=x onerror=alert(1)>.yaml"


@pytest.fixture
def page():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=needs.chromium())
        page = browser.new_page()
        page.set_default_timeout(120_000)
        expect.set_options(timeout=120_000)
        yield page
        browser.close()


def test_from_signing_in_to_the_logic_and_a_rerun(page, tmp_path):
    errors, requests = [], []
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requests.append(request.url))

    def download(name):
        with page.expect_download() as saving:
            page.get_by_role("link", name=name).click()
        saving.value.save_as(path := tmp_path / saving.value.suggested_filename)
        return path

    with servers.Api() as api:
        token = api.token("first", "admin")
        page.goto(f"{api.url}/submit")
        page.get_by_label("Token").fill(token)
        page.keyboard.press("Enter")

        page.locator("#config").fill(CONFIG)
        page.get_by_label("Name").fill(NAME)
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("unknown parameter 'DepthV'. Did you mean 'DepthU'?")
        page.get_by_role("button", name="Line 7").click()
        page.keyboard.insert_text("        - DepthU: [4, 8]")
        page.get_by_role("button", name="Show the plan").click()
        expect(page.locator("#plan")).to_contain_text("Up to 2 measurements")
        page.get_by_role("button", name="Queue the job").click()

        expect(page.locator("h1")).to_have_text(f"Job 1: {NAME} queued")
        with servers.Worker(api, token):
            expect(page.locator("h1 .state")).to_have_text("done")
        expect(page.get_by_role("heading", name="From permutations to kernels")).to_be_visible()
        expect(page.locator(".chart .scatterlayer .point").first).to_be_visible()

        page.get_by_role("region", name="Winners").get_by_role("link").first.click()
        expect(page.locator("h1 .state")).to_have_text("winner")
        expect(page.get_by_role("region", name="Source")).to_contain_text("get_local_id")
        expect(page.locator(".chart.js-plotly-plot")).to_have_count(2)
        setting, _, *arguments = shlex.split(page.locator("#rerun").inner_text())
        again, _ = kernelfarm(*arguments, variables=dict([setting.split("=")]), token=token)
        assert (again["outcome"], again["kernel_hash"]) == ("ok", again["before"]["kernel_hash"])

        page.get_by_role("link", name="job 1").click()
        with zipfile.ZipFile(download("Download logic")) as logic:
            [name] = (each for each in logic.namelist() if each.endswith(".yaml"))
            assert b"KernelFarm" in logic.read(name)
        report = download("report.html").as_uri()
        page.set_viewport_size({"width": 360, "height": 700})
        for address in (f"{api.url}/", f"{api.url}/explore", f"{api.url}/compare?a=1&b=1", report):
            page.goto(address)
            expect(page.locator(".chart.js-plotly-plot").first).to_be_visible()
            assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), address
    assert errors == []
    assert [each for each in requests if each != report and not each.startswith(f"{api.url}/")] == []


def test_compare_exits_with_1_past_the_given_regression(tmp_path):
    migrate(database := Database.in_folder(tmp_path))
    farm = Simulation(database)
    for model, card in (("A", usual_time), ("B", lambda solution: usual_time(solution) * 5 // 4)):
        worker = farm.card(lambda task, solution, time=card: time(solution), model=model, slot=model)
        farm.finish(farm.submit(on=[model]), worker)
    database.close()
    compared, messages = kernelfarm("compare", 1, 2, "--max-regression", "10%", "--data", tmp_path, status=1)
    assert (round(compared["geometric_mean"]["ratio"], 2), compared["regressions"]) == (0.8, 2)
    assert "2 is more than 10% slower on 2 sizes" in messages
    assert kernelfarm("compare", 1, 2, "--max-regression", "25", "--data", tmp_path)[0]["passed"]
    assert "percentage" in kernelfarm("compare", 1, 2, "--max-regression", "nan", status=2)[0]["error"]


def test_back_after_signing_out_shows_nothing(page):
    with servers.Api() as api:
        page.goto(f"{api.url}/jobs")
        page.get_by_label("Token").fill(api.token("first", "viewer"))
        page.keyboard.press("Enter")
        page.get_by_role("link", name="Compare").click()
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        page.go_back()
        expect(page).to_have_url(f"{api.url}/sign-in?next=%2Fcompare")
        expect(page.get_by_role("button", name="Sign out")).to_have_count(0)
