"""Chromium on the dashboard of a farm whose cards make their timings up."""

import csv
import gzip
import io
import threading
from contextlib import contextmanager

import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from kernelfarm_server.access import create_token
from kernelfarm_server.app import create_app
from kernelfarm_server.serving import listen
from kernelfarm_server.store.database import Database
from kernelfarm_server.store.migration import migrate
from kernelfarm_shared.views import Role
from tests import needs, servers
from tests.integration.server.simulation import Simulation

PATIENCE_MS = 90_000
# Loading Plotly and drawing cost a second or more on each page, so it is done only where a test looks at a chart.
IDLE_PLOTLY = "window.Plotly = {newPlot(chart) { chart.on = () => {}; }, purge() {}}"


class Visit:
    """A person at a farm's dashboard. What is not defined here is the browser's page's."""

    def __init__(self, page, url, farm):
        self.page, self.url, self.farm = page, url, farm
        self._draws_charts = False
        page.route("**/assets/plotly.js*", self._send_plotly)

    def _send_plotly(self, route):
        if self._draws_charts:
            route.continue_()
        else:
            route.fulfill(body=IDLE_PLOTLY, content_type="text/javascript")

    def goto(self, path):
        self.page.goto(self.url + path)

    def post(self, path, **body):
        """Sends a form that no button sends, with this person's session."""
        return self.page.request.post(self.url + path, **body)

    def with_charts(self, path):
        self._draws_charts = True
        self.goto(path)
        self._draws_charts = False

    def __getattr__(self, name):
        return getattr(self.page, name)

    def sign_in(self, role="admin", name="first", **rights):
        """Fills in the sign-in form that is on the screen."""
        self.get_by_label("Token").fill(create_token(self.farm.database, name, Role(role), **rights))
        with self.expect_navigation():
            self.keyboard.press("Enter")

    def begin(self, path, *token, **rights):
        self.goto(f"/sign-in?next={path}")
        self.sign_in(*token, **rights)

    def button(self, name):
        return self.get_by_role("button", name=name)

    def follow(self, name):
        with self.expect_navigation():
            self.get_by_role("link", name=name, exact=True).first.click()

    def table(self, name):
        return self.get_by_role("region", name=name, exact=True)

    def cells(self, name):
        """Returns a table's rows, each a list of its cells' first lines."""
        rows = (
            self.table(name)
            .locator("tbody tr")
            .evaluate_all("all => all.map(row => [...row.cells].map(cell => cell.innerText))")
        )
        return [[cell.strip().partition("\n")[0] for cell in row] for row in rows]

    def download(self, element):
        with self.expect_download() as saving:
            element.click()
        return saving.value.path().read_bytes()

    def csv(self):
        return list(csv.DictReader(io.StringIO(self.download(self.button("Download CSV")).decode())))

    def fits_a_phone(self, *shown):
        """Says whether the page needs no sideways scrolling at 360 pixels, and these elements need none either."""
        self.set_viewport_size({"width": 360, "height": 700})
        self.wait_for_function("() => document.documentElement.scrollWidth <= innerWidth")
        boxes = [each.first.bounding_box() for each in shown]
        self.set_viewport_size({"width": 1280, "height": 720})
        return all(box["x"] + box["width"] <= 345 for box in boxes)


@pytest.fixture(scope="module")
def page():
    """A module's tests share one tab, as a new window costs more than most of them."""
    with sync_playwright() as playwright:
        expect.set_options(timeout=PATIENCE_MS)
        page = playwright.chromium.launch(executable_path=needs.chromium()).new_page()
        page.set_default_timeout(PATIENCE_MS)
        page.on("dialog", lambda dialog: dialog.accept())
        yield page


@contextmanager
def visiting(page, folder):
    migrate(database := Database.in_folder(folder))
    farm, listener = Simulation(database), listen(servers.HOST, 0)
    url = f"http://{servers.HOST}:{listener.getsockname()[1]}"
    server = uvicorn.Server(uvicorn.Config(create_app(farm.farm), log_config=None, timeout_graceful_shutdown=5))
    thread = threading.Thread(target=server.run, args=([listener],))
    thread.start()
    errors, requests = [], []
    handlers = {
        "pageerror": lambda error: errors.append(error),
        "console": lambda message: "Content Security" in message.text and errors.append(message.text),
        "request": lambda request: requests.append(request.url),
    }
    for event, handler in handlers.items():
        page.on(event, handler)
    try:
        yield Visit(page, url, farm)
    finally:
        for event, handler in handlers.items():
            page.remove_listener(event, handler)
        page.unroute_all(behavior="ignoreErrors")
        page.goto("about:blank")
        page.context.clear_cookies()
        server.should_exit = True
        thread.join()
        database.close()
    assert errors == []
    assert [each for each in requests if not each.startswith(f"{url}/")] == []


@pytest.fixture
def visit(page, tmp_path):
    with visiting(page, tmp_path) as visit:
        yield visit


@pytest.fixture
def h100(page, tmp_path):
    """A visit to what 0.1.0 stored on an H100."""
    packed = needs.corpus() / "released/6cc8e65/h100-farm.sqlite.gz"
    if not packed.exists():
        needs.missing("the corpus has no released/6cc8e65")
    (tmp_path / "farm.sqlite").write_bytes(gzip.decompress(packed.read_bytes()))
    with visiting(page, tmp_path) as visit:
        yield visit
