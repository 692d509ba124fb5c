import json
from collections import Counter
from dataclasses import replace

import pytest

from kernelfarm import Client
from kernelfarm.commands.fleet import list_fleet
from kernelfarm.display import headline
from kernelfarm_kinds.gemm_kind.kind import GemmKind
from kernelfarm_kinds.gemm_kind.submission import type_submission
from kernelfarm_server import control, dispatch, exports, queries, submitting
from kernelfarm_server.access import Caller
from kernelfarm_server.dashboard.overview import overview
from kernelfarm_server.errors import Conflict
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.jobs import JobOptions
from kernelfarm_shared.protocol import Heartbeat, Report
from kernelfarm_shared.views import Role
from tests.integration.server.simulation import LARGE, config, counted, enrolment

OWNER = Caller("first", Role.SUBMITTER)


def test_a_job_runs_once_in_each_environment_that_it_targets(farm):
    cards = [farm.card(slot="0"), farm.card(slot="1"), farm.card(slot="2", driver="2"), farm.card(slot="3", model="B")]
    job = farm.finish(farm.submit(on=["card a"]), *cards)
    assert (counted(job), len({each.environment for each in job.winners})) == ({"ok": 24}, 2)
    assert not cards[3].batches


def test_a_waiting_job_says_what_it_waits_for(farm):
    anywhere, picky = farm.submit(LARGE), farm.submit(on=["H100"])
    farm.tick()
    assert farm.job(anywhere).state == "queued"
    assert "kernelfarm worker" in farm.job(anywhere).waiting_for
    card, behind = farm.card(), farm.submit()
    farm.tick()
    card.claim()
    assert farm.job(anywhere).waiting_for is None
    assert "'H100'" in farm.job(picky).waiting_for
    assert "its turn" in farm.job(behind).waiting_for


def test_a_short_job_is_not_stuck_behind_anothers_long_ones(farm):
    card = farm.card()
    long = [farm.submit(LARGE, fresh=True) for _ in range(3)]
    farm.tick()
    card.work()
    assert farm.finish(farm.submit(config(data_type="d"), owner="second"), card).state == "done"
    assert len(card.batches) <= 5
    assert not any(farm.job(each).finished_at for each in long)


def test_priority_comes_before_fair_share(farm):
    card, low = farm.card(), farm.submit(config(data_type="d"), owner="second")
    farm.finish(farm.submit(LARGE, priority=1), card)
    assert not farm.measurements(job=low)


def test_pause_frees_the_device_and_resume_goes_on(farm):
    card, job_id = farm.card(), farm.submit()
    farm.tick()
    batch = card.claim()
    control.pause(farm.farm, OWNER, job_id)
    assert not card.report(batch, card.measure(batch)[:4], final=False).proceed
    card.report(batch, [])
    farm.tick()
    assert (card.claim(), farm.job(job_id).state) == (None, "paused")
    assert "best kernel so far" in exports.export(farm.database, [job_id], "logic").notes[-1]
    control.resume(farm.farm, OWNER, job_id)
    assert counted(farm.finish(job_id, card)) == {"ok": 12}


def test_a_cancelled_job_keeps_what_it_measured(farm):
    card, job_id = farm.card(), farm.submit(LARGE)
    farm.tick()
    card.work()
    control.cancel(farm.farm, OWNER, job_id)
    job = farm.finish(job_id, card)
    assert (job.state, counted(job), len(card.batches)) == ("cancelled", {"ok": card.pairs("screen")}, 1)
    with pytest.raises(Conflict, match="cancelled"):
        control.resume(farm.farm, OWNER, job_id)


def test_a_spent_budget_ends_the_job_with_a_winner_for_every_size(farm):
    job = farm.finish(farm.submit(LARGE, budget_seconds=10), farm.card(), seconds_per_round=4)
    assert (job.state, len(job.winners)) == ("done", 29)
    assert counted(job)["ok"] < 48 * 29 / 2


def test_a_budget_is_shared_among_sizes_and_not_among_spaces(farm):
    forks = {"DepthU": [4, 8, 16, 32], "WorkGroupMapping": list(range(1, 33)), "LdsPadA": [0, 1, 2, 4]}
    many, one = (json.loads(config([(16 * n, 64, 1, 64) for n in each], **forks)) for each in (range(2, 22), [1]))
    both = json.dumps({"BenchmarkProblems": many["BenchmarkProblems"] + one["BenchmarkProblems"]}).encode()
    farm.finish(farm.submit(both, budget_seconds=40, search="random"), farm.card(), seconds_per_round=2)
    tried = Counter(each.size[0] for each in farm.measurements() if each.purpose == "screen")
    assert tried[16] < 4 * tried[32]


def test_the_budget_stands_still_while_the_job_waits(farm):
    card, job_id = farm.card(), farm.submit(budget_seconds=60)
    farm.tick()
    farm.tick(3600)
    assert counted(farm.finish(job_id, card)) == {"ok": 12}


def test_the_estimate_falls_as_the_job_goes_on(farm):
    card, job_id = farm.card(), farm.submit(LARGE)
    estimates = []
    for _ in range(4):
        farm.tick()
        card.work()
        farm.tick(5)
        estimates.append(farm.job(job_id).eta_seconds)
    assert estimates[0] > estimates[-1] > 0


def test_progress_counts_the_races_that_outlast_the_budget(farm):
    card, job_id = farm.card(), farm.submit(LARGE, budget_seconds=5)
    for seconds in (0, 6):
        farm.tick()
        card.work()
        farm.tick(seconds)
    job = farm.job(job_id)
    assert job.runs[0].used_seconds > 5
    assert job.runs[0].sizes_decided == 0
    assert job.eta_seconds > 1
    assert job.progress < 0.9
    assert headline(job).endswith(f"; 1s past its budget, {job.runs[0].sizes} sizes to finish")


def test_a_job_of_which_nothing_can_run_is_refused_with_the_rule(farm):
    with pytest.raises(InputError, match=r"2 fail vector-width-divides-tile \(VectorWidth 8 must divide"):
        farm.submit(config(VectorWidth=[8], DepthU=[8, 16]))


@pytest.mark.parametrize("groups", ["", ", {ForkParameters: [{StaggerU: [0, 32]}]}"])
def test_a_config_that_sets_nothing_of_effect_tunes_the_defaults(farm, groups):
    job = farm.finish(farm.submit(f"BenchmarkProblems: [[{{DataType: s}}{groups}]]".encode()), farm.card())
    assert (job.state, counted(job)) == ("done", {"ok": 4})


def test_an_export_joins_jobs(farm):
    card = farm.card()
    contents = config([(8, 8, 1, 8)]), config([(24, 8, 1, 8)]), config(data_type="d")
    files = exports.export(farm.database, [farm.finish(farm.submit(each), card).id for each in contents], "logic").files
    double, single = (files[name].decode() for name in sorted(files) if name.endswith(".yaml"))
    assert "[8, 8, 1, 8" in single
    assert "[24, 8, 1, 8" in single
    assert "[96, 32, 1, 16" in double


def test_a_sole_device_is_told_what_it_will_screen_next(farm):
    def upcoming(card, batch):
        farm.tick()
        report = Report(fencing_token=batch.fencing_token, look_ahead=True)
        return dispatch.report(farm.farm, "worker", batch.id, report).upcoming

    card = farm.card(device_type="cpu")
    farm.submit(LARGE)
    farm.tick()
    first = card.claim()
    [foretold] = upcoming(card, first)
    assert card.claim().tasks[0] == foretold
    assert upcoming(card, first) == ()


def test_a_change_of_driver_in_the_middle_of_a_job_does_not_hang_it(farm):
    card, job_id = farm.card(), farm.submit()
    farm.tick()
    card.work()
    job = farm.finish(job_id, farm.card(driver="2"), seconds_per_round=100)
    assert [(run.state, bool(run.failure)) for run in job.runs] == [("cancelled", True), ("done", False)]
    assert job.state == "done"


def test_the_device_of_a_tune_that_shares_the_database_is_not_the_farms(farm, monkeypatch, capsys):
    local = dispatch.enrol(farm.farm, "local-12345678", enrolment(model="B")).id
    card = farm.card()
    assert len(farm.finish(farm.submit(), card).runs) == 1
    for owner, device in (("local-12345678", local), ("worker", card.id)):
        dispatch.heartbeat(farm.farm, owner, device, Heartbeat(state="offline"))
    monkeypatch.setenv("KERNELFARM_TOKEN", "unused")
    monkeypatch.setattr(Client, "devices", lambda _, wanted: queries.device_page(farm.database, wanted).items)
    list_fleet()
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines() if "offline" in line] == [str(card.id)]
    shown = overview(farm.database)
    assert ([each.device.id for each in shown["devices"]], shown["device_states"]) == ([card.id], {"offline": 1})


def test_where_joined_jobs_overlap_the_faster_winner_stays(farm):
    times = [1000, 4000]
    jobs = [farm.finish(farm.submit(fresh=True), farm.card(lambda *_, each=each: each)).id for each in times]
    [logic] = (each for name, each in exports.export(farm.database, jobs, "logic").files.items() if "yaml" in name)
    assert b"524.288" in logic


def test_a_kind_that_expects_wrong_results_goes_on_after_many(farm, monkeypatch):
    monkeypatch.setattr(GemmKind, "expects_wrong_results", True)
    card = farm.card(lambda task, solution: 1000 if solution["WorkGroupMapping"] == 16 else "wrong_result")
    job = farm.finish(farm.submit(config(WorkGroupMapping=list(range(1, 17)))), card)
    assert (job.state, counted(job)) == ("done", {"ok": 2, "wrong_result": 30})


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_job_tries_no_more_kernels_than_it_allows(farm):
    job = farm.finish(farm.submit(max_kernels=4, search="random"), farm.card())
    assert (job.state, counted(job)) == ("done", {"ok": 8})


@pytest.mark.parametrize("change", [lambda space: [space] * 2, lambda space: [replace(space, axes=space.axes[:2])]])
def test_a_job_whose_spaces_change_in_an_upgrade_races_what_it_has_tried(farm, monkeypatch, change):
    submission, card = type_submission("S", "NN", "16x16x16"), farm.card()
    job_id = submitting.submit(farm.farm, "first", submission, JobOptions(budget_seconds=1000))
    farm.tick()
    card.work()
    farm.tick()
    spaces = GemmKind.spaces
    monkeypatch.setattr(GemmKind, "spaces", lambda *given: change(*spaces(*given)))
    farm.restart()
    job = farm.finish(job_id, card)
    assert (job.state, len(job.winners)) == ("done", 1)
    assert any("upgraded" in each for each in job.notes)


def test_the_space_with_the_fastest_kernel_gets_most_of_a_budget(farm):
    forks = {"WorkGroupMapping": list(range(1, 65)), "LdsPadA": [0, 1, 2, 4], "LdsPadB": [0, 1, 2, 4]}
    groups = [json.loads(config([(64, 64, 1, 64)], DepthU=[each], **forks))["BenchmarkProblems"][0] for each in (4, 8)]
    job_id = farm.submit(json.dumps({"BenchmarkProblems": groups}).encode(), budget_seconds=20, search="random")
    farm.finish(job_id, farm.card(lambda task, solution: solution["DepthU"] * 10**6), seconds_per_round=2)
    tried = Counter(each.solution["DepthU"] for each in farm.measurements() if each.purpose == "screen")
    assert tried[4] > 1.5 * tried[8] > 0
