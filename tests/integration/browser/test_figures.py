"""Figures mean what their labels say, and agree from page to page."""

import re

from playwright.sync_api import expect

from kernelfarm_server.store import schema
from tests.integration.server.simulation import LARGE, config, usual_time


def test_the_figures_of_a_real_card(h100):
    h100.begin("/explore?job=10")
    expect(h100.table("The fastest kernels")).to_contain_text("GFLOPS, scaled screen")
    assert h100.cells("The fastest kernels")[0][1] == "1,581,952"
    top = max(h100.csv(), key=lambda row: float(row["scaled_gflops"] or 0))
    assert [round(float(top[name])) for name in ("scaled_gflops", "gflops")] == [1_581_952, 1_544_881]
    expect(h100.get_by_role("heading", name="Winners over sizes")).to_have_count(0)

    h100.table("The fastest kernels").get_by_role("link").first.click()
    expect(h100.locator("#scaled")).to_contain_text("1,581,952 GFLOPS")
    assert [(row[0], row[3]) for row in h100.cells("Measurements")] == [("screen", "1,544,881"), ("race", "1,335,254")]

    h100.with_charts("/explore?job=5")
    names = [row[0] for row in h100.cells("The fastest kernels")]
    assert (len(set(names)), [at for at, name in enumerate(names) if name.endswith("winner")]) == (15, [0])
    labels = h100.get_by_role("img", name="Speed against MacroTile").locator(".xtick")
    expect(labels).to_have_count(16)
    assert "256x128" in labels.all_text_contents()

    h100.table("The fastest kernels").get_by_role("link").first.click()
    expect(h100.locator("h1")).to_contain_text("slower than cuBLAS")
    expect(h100.locator(".tiles")).to_contain_text(re.compile("0.65.the speed of cuBLAS, which took 188.2 µs"))
    h100.goto("/jobs/5")
    assert h100.cells("Winners")[0][1:4] == ["0.65\u00d7", "288.2", "188.2"]
    assert h100.fits_a_phone(h100.locator("b.slower"))

    for name, own in ("4552329ade34fc9a3df27efc452f288f", "48,341"), ("cd107751bc12bb71fce7c555d5662fe0", "48,282"):
        h100.goto(f"/kernels/15-{name}")
        expect(h100.locator(".tile").first).to_have_text(f"{own}GFLOPS in the first 14 rounds of its race")
        expect(h100.locator("#rank")).to_contain_text("In those rounds the winner reached 49,169 GFLOPS")

    h100.goto("/jobs/5/measurements")
    screened = h100.table("Measurements").locator("tr", has_text="screen").locator("td:first-child").all_inner_texts()
    assert len(set(screened)) == len(screened) == 55

    h100.goto("/releases/1")
    expect(h100.locator("tr", has_text="3000x5000x4200")).to_contain_text("keep cuBLAS")
    expect(h100.locator("tr", has_text="6144x4x2048")).not_to_contain_text("keep cuBLAS")

    # The log of job 8's winner is empty, and that of job 14's has only a warning.
    for job in 8, 14:
        h100.goto(f"/jobs/{job}")
        h100.table("Winners").get_by_role("link").first.click()
        expect(h100.locator("main")).to_contain_text("not when it finds a kernel in its own cache")
        expect(h100.locator(".tiles")).not_to_contain_text("unknown")


def test_progress_and_the_queue_are_true(visit):
    farm, card = visit.farm, visit.farm.card()
    begun = farm.submit(LARGE)
    farm.tick()
    card.work()
    farm.tick(60)
    with farm.database.write() as connection:
        connection.execute(schema.devices.update().values(seen_at=1))
    farm.tick(5)
    visit.begin(f"/jobs/{begun}")
    expect(visit.locator(".tile").first).to_have_text(re.compile(r"^0%\s+waiting for a device"))
    visit.button("Cancel").click()
    expect(visit.locator("h1 .state")).to_have_text("cancelled")
    expect(visit.locator(".tile b").first).to_have_text("0%")

    small = config([(8, 8, 1, 8)], DepthU=[8])
    queued = [farm.submit(small, priority=int(at == 50)) for at in range(105)]
    visit.goto("/")
    expect(visit.locator(".tiles")).to_contain_text("105jobs in the queue")
    assert [int(row[0].partition(":")[0]) for row in visit.cells("Queue")] == [queued.pop(50), *queued]
    visit.goto("/jobs")
    assert visit.fits_a_phone(visit.locator("td .state"))


def test_explore_keeps_its_form_charts_and_csv_in_step(visit):
    visit.farm.finish(visit.farm.submit(), visit.farm.card())
    visit.begin("/explore?utm_source=x")
    main, depth = visit.locator("main"), visit.get_by_role("combobox", name="DepthU")
    depth.select_option("16")
    expect(main).to_contain_text("of 2 correct kernels")
    assert (visit.page.url.count("where="), {row["DepthU"] for row in visit.csv()}) == (1, {"16"})
    visit.go_back()
    expect(main).to_contain_text("of 6 correct kernels")
    expect(depth).to_have_value("")
    assert {row["DepthU"] for row in visit.csv()} == {"4", "8", "16"}
    visit.goto("/explore?where=DepthU=3")
    expect(main).to_contain_text("No correct kernel passes these filters")
    visit.goto("/explore?job=latest")
    expect(main).to_contain_text("Job must be a whole number. It is “latest”")


def test_winners_are_trusted_worst_first_and_kept_apart_by_conditions(visit, tmp_path):
    farm = visit.farm
    times = {16: 1800, 32: 450, 48: 900, 64: 100}
    card = farm.card(lambda task, _: times[task.size[0]], baseline_version="12.1")

    def tune(*sides, cards=(card,), **options):
        return farm.finish(
            farm.submit(config([(m, 8, 1, 8) for m in sides], DepthU=[8]), fresh=True, **options), *cards
        )

    tune(32, 48)
    tune(16, project="other")
    tune(64, cache="cold")
    faulty = farm.card(lambda _, solution: usual_time(solution) // 10, slot="1", baseline_version="12.1")
    tune(16, 80, cards=[faulty])
    faulty.quarantine()

    visit.begin("/jobs", "viewer")
    visit.with_charts("/winners")
    assert [[*row[:4], row[-1]] for row in visit.cells("Winners")] == [
        ["16x8x8", "0.50\u00d7", "1.80", "0.900", "2"],
        ["48x8x8", "1.00\u00d7", "0.900", "0.900", "1"],
        ["32x8x8", "2.00\u00d7", "0.450", "0.900", "1"],
    ]
    expect(visit.locator(".tile b")).to_have_text(["1.00\u00d7", "1", "1", "1"])
    expect(visit.locator("#untrusted li")).to_have_text(["80x8x8 of job 4: its device was quarantined afterwards"])
    expect(visit.locator(".chart .point")).to_have_count(3)
    assert visit.fits_a_phone(visit.locator("td b.slower"))
    visit.get_by_label("Verdict").select_option("faster")
    expect(visit.locator(".chart .point")).to_have_count(1)
    assert [(row["size"], row["speedup"], row["baseline_ns"]) for row in visit.csv()] == [("32x8x8", "2.0", "900")]
    visit.goto("/winners?project=other")
    assert [row[0] for row in visit.cells("Winners")] == ["16x8x8"]
    visit.goto("/winners")
    with visit.expect_navigation():
        visit.table("Sets of conditions").get_by_role("link").last.click()
    assert [(row["size"], "a cold cache" in row["conditions"]) for row in visit.csv()] == [("64x8x8", True)]

    visit.goto("/compare?a=1&b=1")
    assert visit.fits_a_phone(visit.locator("td b"), visit.locator("td .state"))
    expect(visit.locator("#command")).to_have_text(
        f"KERNELFARM_URL={visit.url} kernelfarm compare 1 1 --max-regression 5"
    )
    with farm.database.write() as connection:
        connection.execute(schema.jobs.update().values(local_environment_id="a"))
    visit.reload()
    expect(visit.locator("#command")).to_have_text(f"kernelfarm compare 1 1 --max-regression 5 --data {tmp_path}")
