"""Releases, finding jobs, housekeeping, and the API's reference."""

from playwright.sync_api import expect

from kernelfarm_kinds.releases.views import ReleaseRequest
from kernelfarm_server import queries
from kernelfarm_server.releasing import Releases
from kernelfarm_server.store import schema
from kernelfarm_shared.views import Filter
from tests.integration.server.simulation import config


def press(visit, name):
    with visit.expect_navigation():
        visit.button(name).click()


def test_releases_are_previewed_made_compared_downloaded_and_revoked(visit):
    farm, card = visit.farm, visit.farm.card()
    farm.finish(farm.submit(project="vision"), card)
    farm.finish(farm.submit(config([(64, 64, 1, 64), (8, 8, 1, 8)], DepthU=[16]), project="vision"), card)
    line, main = Releases(farm.database, project="vision"), visit.locator("main")
    visit.begin("/releases")
    expect(main).to_contain_text("The project default has no release yet")
    visit.follow("vision")
    visit.get_by_label("Jobs").fill("one")
    press(visit, "Preview")
    expect(visit.get_by_role("alert")).to_contain_text("Jobs must be")
    visit.get_by_label("Jobs").fill("1")
    press(visit, "Preview")
    assert ([row[1] for row in visit.cells("Changes")], line.page(Filter()).items) == (["added", "added"], [])
    visit.get_by_label("Note").fill("the first")
    visit.button("Make release 1").dblclick()
    expect(visit.locator("h1")).to_have_text("Release 1 of vision")
    assert visit.download(visit.get_by_role("link", name="Download vision-release-1.zip")) == line.archive(1)

    visit.goto("/releases/preview?project=vision&jobs=2")
    expected = [["64x64x64", "slower"], ["96x32x16", "dropped"], ["8x8x8", "added"]]
    assert [row[:2] for row in visit.cells("Changes")] == expected
    assert visit.fits_a_phone(visit.locator("td .state"))
    form = {"csrf": visit.locator("[name=csrf]").first.input_value(), "project": "vision", "jobs": "2"}
    for sent, why in ({"after": "1"}, "Accept the setbacks."), ({"allow_slower": "true"}, "made after the preview"):
        answer = visit.post("/releases/preview", form=form | sent)
        assert (answer.status, why.lower().rstrip(".") in answer.text().lower()) == (409, True)
    visit.get_by_label("Accept the setbacks").check()
    press(visit, "Make release 2")
    press(visit, "Compare")
    expect(visit.locator("h1")).to_have_text("From release 1 of vision to release 2 of vision")
    assert [row[:2] for row in visit.cells("Changes")] == expected

    farm.finish(farm.submit(project="audio"), card)
    Releases(farm.database, project="audio").create(ReleaseRequest())
    visit.follow("release 1 of vision")
    visit.follow("Revoke")
    expect(main).to_contain_text("It is in release 1 of audio, release 1 of vision")
    visit.get_by_label("Reason").fill("<b>hangs</b>")
    press(visit, "Revoke it")
    [revoked] = visit.cells("Revoked kernels")
    assert revoked[1:3] == ["<b>hangs</b>", "release 1 of audio, release 1 of vision"]
    assert [row[0] for row in visit.cells("Releases")] == ["Release 2", "Release 1 1 revoked"]
    assert list(line.get(1).revoked.values()) == ["<b>hangs</b>"]
    press(visit, "Restore")
    assert (line.revocations(), visit.page.url) == ([], f"{visit.url}/releases?project=vision")


def test_jobs_are_found_edited_and_deleted_and_a_device_is_retired(visit):
    farm, card = visit.farm, visit.farm.card()
    farm.finish(farm.submit(name="beta", labels=["nightly", "commit=1"]), card)
    farm.submit(name="Alpha", project="vision", labels=["nightly"])
    farm.submit(name="gamma", owner="second")
    visit.begin("/jobs?fbclid=x")
    names = visit.locator("tbody td:first-child > a")
    visit.locator("[name=owner]").fill("second")
    visit.keyboard.press("Enter")
    expect(names).to_have_text(["3: gamma"])
    visit.locator("[name=owner]").fill("")
    visit.get_by_label("Order").select_option("name")
    expect(names).to_have_text(["2: Alpha", "1: beta", "3: gamma"])
    visit.get_by_label("Labels").fill("nightly")
    visit.keyboard.press("Enter")
    expect(names).to_have_text(["2: Alpha", "1: beta"])
    visit.locator("[name=project]").select_option("default")
    expect(names).to_have_text(["1: beta"])

    visit.follow("1: beta")
    visit.follow("Edit")
    visit.get_by_label("Project").fill("Not Small")
    visit.get_by_label("Labels").fill("commit=2 nightly")
    press(visit, "Save")
    expect(visit.get_by_role("alert")).to_contain_text("A project's name is up to 64 small letters")
    visit.get_by_label("Project").fill("audio")
    press(visit, "Save")
    assert (farm.job(1).project, sorted(farm.job(1).labels)) == ("audio", ["commit=2", "nightly"])

    visit.follow("Delete…")
    expect(visit.get_by_role("status")).to_contain_text("Would delete job 1 (beta): 2 winners")
    assert len(farm.job(1).winners) == 2
    press(visit, "Delete job 1")
    visit.follow("Go on")
    expect(names).to_have_text(["3: gamma", "2: Alpha"])

    with farm.database.write() as connection:
        connection.execute(schema.devices.update().values(seen_at=1))
    visit.goto("/")
    visit.follow("Retire…")
    expect(visit.get_by_role("status")).to_contain_text("Would retire device 1")
    assert queries.device(farm.database, card.id).state == "offline"
    press(visit, "Retire device 1")
    assert queries.device(farm.database, card.id).state == "retired"


def test_the_reference_has_every_route_and_every_schema_that_it_links_to(visit):
    visit.goto("/docs")
    paths = visit.request.get(f"{visit.url}/openapi.json").json()["paths"]
    routes = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    assert set(visit.locator("summary code").all_inner_texts()) == routes
    assert visit.evaluate("[...document.links].filter(a => a.hash && !document.getElementById(a.hash.slice(1)))") == []
    route = visit.locator("details", has=visit.get_by_text("POST /api/v1/jobs", exact=True))
    route.locator("summary").click()
    expect(route).to_contain_text("default 0; at least -1,000; at most 1,000")
    assert visit.fits_a_phone()
    route.get_by_role("link", name="JobView").click()
    expect(visit.locator(":target")).to_contain_text("winners")
