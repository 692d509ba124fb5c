"""What is typed or clicked is not lost."""

import hashlib
import json
import re

import pytest
from playwright.sync_api import expect

from kernelfarm_kinds.tensile.config import read_config
from kernelfarm_server import data_files, queries
from kernelfarm_server.access import revoke_tokens
from kernelfarm_server.errors import NotFound
from kernelfarm_shared.architectures import GENERIC, UserKernelSupport
from kernelfarm_shared.views import JobFilter
from tests.integration.server.simulation import LARGE
from tests.unit.clblast.test_spaces import architecture

CONFIG = """\
BenchmarkProblems:
  - - {OperationType: GEMM, DataType: s, TransposeB: True, Batched: True}
    - ForkParameters:
        - WorkGroup: [[8, 8, 1]]
        - ThreadTile: [[4, 4]]
      BenchmarkFinalParameters:
        - ProblemSizes: [Exact: [32, 32, 1, 32]]
"""
KERNEL = """\
kernel: twice
source: twice.cl
parameters: {block: [16, 32, 64]}
restrictions: [block > 0]
sizes: [{n: 64, passes: 1}, {n: 64, passes: 2}]
arguments:
  y: {type: float32, shape: [n], access: write}
  x: {type: float32, shape: [n], access: read, file: data/x.bin}
launch: {block: [block], problem_size: [n]}
"""


def file(name, text):
    return {"name": name, "mimeType": "text/plain", "buffer": text.encode()}


def plan(visit):
    """Presses the button, and returns the plan once the answer has replaced it."""
    key = visit.locator("[name=key]")
    before = key.input_value()
    visit.button("Show the plan").click()
    expect(key).not_to_have_value(before)
    return visit.locator("#plan")


def queue(visit):
    visit.button("Queue the job").dblclick()
    visit.wait_for_url(re.compile("/jobs/[0-9]+$"))
    return visit.farm.job(int(visit.page.url.rpartition("/")[2]))


def job_count(visit):
    return len(queries.job_page(visit.farm.database, JobFilter()).items)


def test_a_table_takes_the_type_and_the_name_that_are_chosen_and_a_draft_outlives_its_job(visit):
    visit.begin("/submit", "submitter")
    visit.get_by_label("Name").fill("my layers")
    visit.get_by_label("Or upload a log").set_input_files(file("layers.csv", "\ufeffM,N,K\r\n64,32,16\r\n48,32,16\r\n"))
    expect(plan(visit)).to_contain_text("its sizes are float. The field Type says otherwise")
    expect(visit.locator("#plan")).to_contain_text(re.compile(r"64x32x16,\s+48x32x16|48x32x16,\s+64x32x16"))
    visit.get_by_role("combobox", name="Type").select_option("D")
    visit.get_by_role("combobox", name="Transposes").select_option("TN")
    expect(plan(visit)).to_contain_text("fp64 TN")
    expect(visit.locator("#plan")).not_to_contain_text("says otherwise")
    visit.locator("#workload").fill("type,trans,M,N,K\nS,TN,8,8,8")
    expect(plan(visit)).to_contain_text("the workload names its own types, and none is D")
    visit.locator("#workload").fill("M,N,K\n24,8,8")
    plan(visit)
    first = queue(visit)
    assert (first.name, job_count(visit)) == ("my layers", 1)
    expect(visit.table("Size groups")).to_contain_text("24x8x8")

    visit.button("Cancel").click()
    expect(visit.locator("h1 .state")).to_have_text("cancelled")
    while not visit.page.url.endswith("/submit"):
        visit.go_back()
    expect(visit.locator("#workload")).to_have_value("M,N,K\n24,8,8")
    plan(visit)
    assert queue(visit).id == first.id + 1
    visit.follow("Submit")
    expect(visit.locator("#workload")).to_have_value("")

    visit.get_by_label("Name").fill("by type")
    visit.get_by_role("combobox", name="Type").select_option("S")
    visit.get_by_label("Sizes, which").fill("8x8x8")
    plan(visit)
    assert queue(visit).name == "by type"


def test_a_config_is_refused_in_plain_words_and_outlives_the_session(visit):
    visit.begin("/submit", "submitter")
    editor, transposes = visit.locator("#config"), visit.get_by_role("combobox", name="Transposes")
    slips = CONFIG.replace("TransposeB", "TransposB").replace("ForkParameters", "ForkParameter")
    visit.get_by_label("Or upload one").set_input_files(file("slips.yaml", slips))
    expect(plan(visit).get_by_role("button")).to_have_text(["Line 2", "Line 3"])
    editor.fill(CONFIG.replace("[[4, 4]]", "[[3, 3]]\n        - VectorWidth: [4]"))
    expect(plan(visit)).to_contain_text("No candidate can run here")
    expect(visit.button("Queue the job")).to_have_count(0)
    editor.fill(CONFIG)
    transposes.select_option("TN")
    expect(plan(visit)).to_contain_text("a config names its own types and transposes")
    transposes.select_option("")
    visit.get_by_label("Priority").fill("high")
    expect(plan(visit)).to_contain_text("Priority must be a whole number. It is “high”")

    typed = {"Priority": "5", "Name": "nightly run", "Project": "vision", "Labels": "nightly, commit=3f2a"}
    for label, text in (typed | {"Sizes, which": "16x24x8,8x8x8:2"}).items():
        visit.get_by_label(label).fill(text)
    revoke_tokens(visit.farm.database, "first")
    visit.button("Show the plan").click()
    expect(visit.get_by_role("alert")).to_contain_text("Your session has ended")
    visit.sign_in("submitter", max_priority=2)
    expect(editor).to_have_value(CONFIG)
    plan(visit)
    visit.button("Queue the job").click()
    expect(visit.locator("#plan")).to_contain_text("priority 5 is above this token's ceiling of 2")
    visit.get_by_label("Priority").fill("2")
    plan(visit)
    job = queue(visit)
    assert (job.name, job.project, sorted(job.labels)) == ("nightly run", "vision", ["commit=3f2a", "nightly"])

    visit.button("Sign out").click()
    expect(visit.get_by_label("Token")).to_be_visible()
    assert "nightly run" not in visit.evaluate("JSON.stringify(sessionStorage)")
    visit.goto(f"/jobs/{job.id}/config.yaml")
    with visit.expect_download() as saving:
        visit.sign_in("viewer")
    expect(visit.locator("h1")).to_have_text("You are signed in")
    [group] = read_config("", saving.value.path().read_text()).groups
    assert group.sizes == ((16, 24, 1, 8), (8, 8, 2, 8))


def test_clblast_is_submitted_by_family(visit):
    card = visit.farm.card(lambda _, each: each["WGS1"] + each["WPT1"], clblast=architecture(XgemvSingle=(512, 1)))
    visit.begin("/submit", "submitter")
    visit.locator("#config").fill("this belongs to the other kind")
    visit.get_by_label("CLBlast", exact=True).check()
    expect(plan(visit)).to_contain_text("choose at least one family")
    visit.get_by_label("Xgemv", exact=True).check()
    visit.get_by_label("Sizes, if not").fill("64x32")
    expect(plan(visit)).to_contain_text("64x32")
    job = visit.farm.finish(queue(visit).id, card)
    assert (job.kind, [each.size for each in job.winners]) == ("clblast", [(64, 32)])

    for path in f"/jobs/{job.id}", f"/explore?job={job.id}", "/compare?a=1&b=1", "/winners":
        visit.goto(path)
        expect(visit.locator("main")).to_contain_text("GB/s")
        assert "GFLOPS" not in visit.content()
        if path.startswith(("/explore", "/winners")):
            assert {row["speed_unit"] for row in visit.csv()} == {"GB/s"}
    with visit.expect_navigation():
        visit.table("Winners").get_by_role("link").first.click()
    assert ("GB/s" in visit.content(), "GFLOPS" in visit.content()) == (True, False)


def test_a_running_page_updates_without_losing_a_selection_or_a_click(visit):
    farm, card = visit.farm, visit.farm.card()
    finished, running = farm.finish(farm.submit(), card).id, farm.submit(LARGE)
    farm.tick()
    visit.begin(f"/jobs/{running}")
    verdicts = visit.locator(".tile", has_text="verdicts").locator("b")

    def let_it_advance():
        card.work()
        farm.tick()
        count = f"{sum(farm.job(running).outcomes.values()):,}"
        expect(verdicts).to_have_text(count)
        return count

    visit.get_by_role("heading", name="Winners").select_text()
    first = let_it_advance()
    assert visit.evaluate("String(getSelection())").strip() == "Winners"
    visit.button("Pause").hover()
    visit.mouse.down()
    assert let_it_advance() != first != "0"
    visit.mouse.up()
    expect(visit.locator("h1 .state")).to_have_text("paused")
    expect(visit.locator(".tile").first).to_contain_text("waiting to be resumed")
    expect(visit.locator("main")).not_to_contain_text("kernelfarm resume")

    visit.goto(f"/jobs/{finished}")
    form = {name: visit.locator(f"form[action$=retime] [name={name}]").input_value() for name in ("csrf", "key")}
    visit.button("Race again").dblclick()
    expect(visit.locator("main")).to_contain_text(f"It races the finalists of job {finished} again")
    assert visit.post(f"/jobs/{finished}/retime", form=form).url == visit.page.url
    assert job_count(visit) == 3


def test_a_kernel_of_ones_own_comes_with_its_files_and_is_shown_in_times(visit):
    source = '#include "twice.h"\n__kernel void twice(__global float *y, __global const float *x) { TWICE; }\n'
    companions = [
        file("twice.cl", source),
        file("twice.h", "#define TWICE y[0] = 2 * x[0]\n"),
        file("x.bin", "abcd" * 64),
    ]
    visit.begin("/submit", "submitter")

    def fill_in():
        visit.get_by_label("Your own kernel").check()
        visit.get_by_label("Or upload that file").set_input_files(file("twice.yaml", KERNEL))
        expect(plan(visit)).to_contain_text(re.compile(r"Line 2\s+there is no file 'twice.cl'. Choose it under"))
        visit.get_by_label("Its source, headers and arrays").set_input_files(companions)
        expect(plan(visit)).to_contain_text("Up to 6 measurements")
        assert visit.fits_a_phone(visit.table("Size groups").get_by_role("columnheader", name="Kernels"))

    fill_in()
    expect(visit.locator("#plan")).to_contain_text("takes a token with that right")
    form = {"csrf": visit.locator("[name=csrf]").first.input_value(), "kind": "kernel", "action": "queue"}
    inline = KERNEL.replace("twice.cl", '"__kernel void twice() {}"')
    answer = visit.post("/submit", multipart=form | {"kernel": inline, "companions": companions[2]})
    assert "may not submit kernels of its own" in answer.text()
    with pytest.raises(NotFound):
        data_files.size(visit.farm.database, digest := hashlib.sha256(b"abcd" * 64).hexdigest())

    visit.begin("/submit", "submitter", own_kernels=True)
    fill_in()
    job_id = queue(visit).id
    assert data_files.get(visit.farm.database, digest) == b"abcd" * 64
    offering = GENERIC.model_copy(update={"user_kernels": UserKernelSupport()})
    card = visit.farm.card(lambda _, each: 64_000 // each["block"], clblast=offering)
    card.architectures["kernel"] = offering
    visit.farm.finish(job_id, card)

    visit.reload()
    assert visit.cells("Winners")[0][:2] == ["64x1", "1.00"]
    expect(visit.get_by_role("heading", name="Winners")).to_have_text("Winners by n x passes")
    expect(visit.locator("main")).not_to_contain_text("GFLOPS")
    visit.goto("/winners")
    expect(visit.table("Winners").locator("th")).to_have_text(["Size", "µs", "Kernel", "Job"])
    visit.goto(f"/explore?job={job_id}&size=64x1")
    heat_map = json.loads(visit.locator(".chart").last.get_attribute("data-figure"))
    assert heat_map["layout"]["xaxis"]["title"]["text"] == "passes"
    assert [row[1] for row in visit.cells("The fastest kernels")] == ["1.00", "2.00", "4.00"]
    expect(visit.locator("main")).not_to_contain_text("GFLOPS")
    visit.table("The fastest kernels").get_by_role("link").last.click()
    expect(visit.locator("#rank")).to_contain_text("the winner took 1.00 µs")
    expect(visit.locator("main")).to_contain_text("twice at 64x1 (n x passes)")
    expect(visit.locator(".source").last).to_have_text(re.compile(r'^1#include "twice.h"\s+2__kernel'))
    expect(visit.locator("details", has_text="#define TWICE").locator("summary")).to_have_text("twice.h")
    expect(visit.locator("main")).not_to_contain_text("GFLOPS")
