"""No export, release or race takes a result that is not trusted, or calls one faster under unlike conditions."""

import json
from functools import partial

import pytest
import yaml

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm_kind.kind import GemmKind
from kernelfarm_kinds.gemm_kind.submission import type_submission
from kernelfarm_kinds.registry import kind_named
from kernelfarm_kinds.releases.selection import Selector
from kernelfarm_kinds.releases.views import ReleaseRequest, RevocationRequest
from kernelfarm_server import dispatch, exports, queries, submitting
from kernelfarm_server.errors import Conflict
from kernelfarm_server.releasing import Releases
from kernelfarm_server.store import schema
from kernelfarm_shared.comparison import compare
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.jobs import JobOptions
from kernelfarm_shared.protocol import Calibration, Heartbeat, LeaseLost
from tests.acceptance.commands import kernelfarm
from tests.integration.server.simulation import LARGE, config, counted, enrolment, usual_time, winning_depths

ONE = [(64, 64, 1, 64)]


def with_globals(content, **parameters):
    return json.dumps(json.loads(content) | {"GlobalParameters": parameters}).encode()


def exported(farm, *jobs):
    """Returns the parameters behind each row of the jobs' logic, and the export's notes."""
    export = exports.export(farm.database, [each.id for each in jobs], "logic")
    [logic] = (yaml.safe_load(content) for name, content in export.files.items() if name.endswith(".yaml"))
    return [logic[5][position]["KernelFarm"]["Parameters"] for _, (position, _) in logic[7]], "\n".join(export.notes)


def times(farm, **asked):
    return [row.time_ns for table in farm.release(**asked) for row in table.rows]


def revoke(farm, kernel_hash):
    Releases(farm.database).revoke(RevocationRequest(kernel=kernel_hash, reason="NaN"))


@pytest.fixture(params=["cache", "data"])
def real_and_easy(request, farm):
    """Two jobs on one size. The second has the worse kernel, and a tenth of the time for its easier conditions."""
    real = farm.finish(farm.submit(config(ONE, DepthU=[8]), cache="cold"), farm.card())
    card, content = farm.card(lambda _, each: usual_time(each) // 10), config(ONE, DepthU=[16])
    if request.param == "cache":
        return real, farm.finish(farm.submit(content), card)
    return real, farm.finish(farm.submit(with_globals(content, DataInitTypeAB=0), cache="cold"), card)


def test_in_a_joined_export_or_release_the_job_named_last_decides_between_conditions(farm, real_and_easy):
    real, easy = real_and_easy
    [kernel], notes = exported(farm, easy, real)
    assert (kernel["DepthU"], exported(farm, real, easy)[0][0]["DepthU"]) == (8, 16)
    assert f"taken from job {real.id}, which is named last, as job {easy.id}'s times are of unlike" in notes
    assert "faster" not in notes
    assert times(farm, jobs=[easy.id, real.id]) == [995]


def test_a_default_release_asks_between_conditions_and_then_keeps_what_it_had(farm, real_and_easy):
    real, easy = real_and_easy
    with pytest.raises(Conflict, match=r"under unlike conditions.*Name the jobs to release, or give --newest"):
        farm.release()
    assert [times(farm, jobs=[real.id]), times(farm), times(farm, allow_slower=True)] == [[995]] * 3
    assert f"kept from job {real.id}" in Releases(farm.database).preview(ReleaseRequest()).notes[0]
    with pytest.raises(Conflict, match="times under other conditions"):
        farm.release(jobs=[easy.id])
    assert times(farm, newest=True) == [107]
    assert [each.verdict for each in Releases(farm.database).compare(3, 4).changes] == ["incomparable"]


def test_under_like_conditions_the_faster_job_wins_in_any_order(farm):
    card = farm.card()
    fast = farm.finish(farm.submit(config(ONE, DepthU=[8])), card)
    # A limit on the workspace is no part of the conditions.
    slow = farm.finish(farm.submit(with_globals(config(ONE, DepthU=[16]), WorkspaceSize=4096)), card)
    assert [exported(farm, *jobs)[0][0]["DepthU"] for jobs in ((fast, slow), (slow, fast))] == [8, 8]


def test_a_configs_winner_lies_in_its_own_space_and_a_better_one_is_mentioned(farm):
    card = farm.card(lambda _, each: 2000 // each["GlobalSplitU"])
    atomic = farm.finish(farm.submit(config(ONE, GlobalSplitU=[4])), card)
    plain = farm.finish(farm.submit(config(ONE, GlobalSplitU=[1])), card)
    assert [each["GlobalSplitU"] for each in exported(farm, plain)[0]] == [1]
    assert f"job {atomic.id} found a faster kernel outside of this config's space" in plain.notes[-1]
    assert "split-K 4: 0.500 us against 2.00 us" in plain.notes[-1]


def test_a_narrow_config_neither_blocks_nor_slows_the_default_release(farm):
    farm.finish(farm.submit(config(ONE, DepthU=[8])), card := farm.card())
    farm.release()
    farm.finish(farm.submit(config(ONE, DepthU=[16])), card)
    [note] = Releases(farm.database).preview(ReleaseRequest()).notes
    assert note == "Sizes kept from job 1, as job 2's winner is slower and did not race it: fp32 NT at 64x64x64"
    assert [times(farm), times(farm, allow_slower=True)] == [[995], [1075]]


def test_a_reused_race_brings_no_runner_up_from_outside_the_space(farm):
    farm.finish(farm.submit(config(ONE, DepthU=[8, 4, 16])), card := farm.card())
    job = farm.finish(farm.submit(config(ONE, DepthU=[8, 16])), card)
    revoke(farm, job.winners[0].kernel_hash)
    assert (job.winners[0].reused, exported(farm, job)[0][0]["DepthU"]) == (True, 16)


def test_an_incumbent_of_the_space_races_even_if_the_budget_never_reaches_it(farm):
    card = farm.card(lambda _, each: 500 if (each["DepthU"], each["WorkGroupMapping"]) == (62, 16) else 1000)
    farm.finish(farm.submit(config(ONE, DepthU=[62], WorkGroupMapping=[16])), card)
    wide = config(ONE, DepthU=list(range(2, 64, 2)), WorkGroupMapping=list(range(1, 17)))
    job = farm.finish(farm.submit(wide, budget_seconds=1, search="exhaustive"), card, seconds_per_round=5)
    assert (winning_depths(job), job.winners[0].incumbent) == ([62], True)


def test_a_winner_that_is_later_found_wrong_is_not_trusted_on_that_size(farm):
    first = farm.finish(farm.submit(), farm.card())
    card = farm.card(lambda task, each: "wrong_result")
    farm.finish(farm.submit(config(ONE, DepthU=[8], PrefetchGlobalRead=[1]), fresh=True, cache="cold"), card)
    assert [each.doubt for each in farm.job(first.id).winners] == ["wrong", None]
    assert times(farm) == [1000, 995]
    kernels, notes = exported(farm, first)
    assert [each["PrefetchGlobalRead"] for each in kernels] == [0, 1]
    assert "its kernel later gave a wrong result on that size: fp32 NT at 64x64x64" in notes

    card.quarantine()
    dispatch.clear_quarantine(farm.farm, card.id)
    assert [each.doubt for each in farm.job(first.id).winners] == ["quarantined"] * 2


def test_a_wrong_result_of_a_card_that_is_quarantined_counts_against_no_kernel(farm):
    first = farm.finish(farm.submit(), farm.card())
    dispatch.heartbeat(farm.farm, "worker", 1, Heartbeat(state="offline"))
    farm.finish(farm.submit(fresh=True), bad := farm.card(lambda *_: "wrong_result", slot="1"))
    bad.quarantine()
    assert [each.doubt for each in farm.job(first.id).winners] == [None, None]


def misjudged(task, solution):
    return {8: "wrong_result", 16: 500}.get(solution["DepthU"]) or usual_time(solution)


@pytest.mark.parametrize("until", ["screen", "race"])
@pytest.mark.parametrize("read", [False, True])
def test_what_a_card_measured_before_its_quarantine_is_measured_again(farm, until, read):
    # These are more sizes than one batch races, so the job goes on after its first winners.
    bad, job_id = farm.card(misjudged), farm.submit(config([(16 * n, 64, 1, 64) for n in range(1, 53)]))
    while not bad.pairs(until):
        farm.tick()
        bad.work()
    if read:
        farm.tick()
        assert bool(farm.job(job_id).winners) == (until == "race")
    bad.quarantine()
    job = farm.finish(job_id, good := farm.card(slot="1"))
    assert {(each.solution["DepthU"], each.device, each.doubt) for each in job.winners} == {(8, good.id, None)}
    assert (counted(job), len(job.winners), job.runs[0].sizes_decided) == ({"ok": 6 * 52}, 52, 52)
    assert {each.void for each in farm.measurements(device=bad.id)} == {True}


def test_a_quarantined_cards_wrong_results_neither_stop_a_job_nor_cost_its_budget(farm):
    bad, job_id = farm.card(lambda *_: "wrong_result"), farm.submit(LARGE, budget_seconds=100, search="exhaustive")
    farm.tick()
    batch = bad.claim()
    farm.tick(99)
    bad.report(batch, bad.measure(batch))
    bad.quarantine()
    job = farm.finish(job_id, farm.card(slot="1"))
    assert (job.state, counted(job)) == ("done", {"ok": 48 * 29})


def test_after_a_quarantine_the_best_trusted_winner_is_released(farm):
    good = farm.card()
    for depth in (8, 4):
        farm.finish(farm.submit(config(ONE, DepthU=[depth])), good)
    latest = farm.finish(farm.submit(config(ONE, DepthU=[16])), bad := farm.card(misjudged, slot="1"))
    bad.quarantine()
    assert times(farm) == [995]
    with pytest.raises(Conflict, match=f"quarantined afterwards; 'kernelfarm retime {latest.id}'"):
        exported(farm, latest)
    with pytest.raises(InputError, match="Not trusted"):
        compare("1", str(latest.id), partial(queries.every_winner, farm.database))


def test_a_card_stays_quarantined_under_another_tokens_name(farm):
    farm.card().quarantine()
    again = dispatch.enrol(farm.farm, "renamed", enrolment())
    assert (again.state, dispatch.enrol(farm.farm, "renamed", enrolment(slot="1")).state) == ("quarantined", "ready")
    dispatch.clear_quarantine(farm.farm, again.id)
    assert [dispatch.enrol(farm.farm, name, enrolment()).state for name in ("worker", "renamed")] == ["ready"] * 2


def quarantine_a_namesake(farm):
    namesake = dispatch.enrol(farm.farm, "other", enrolment()).id
    dispatch.heartbeat(farm.farm, "other", namesake, Heartbeat(calibration=Calibration(time_ns=None)))
    assert queries.device(farm.database, namesake).state == "quarantined"


def test_another_token_cannot_get_a_working_card_quarantined(farm):
    job = farm.finish(farm.submit(), card := farm.card())
    quarantine_a_namesake(farm)
    assert farm.finish(farm.submit(fresh=True), card).state == "done"
    assert dispatch.enrol(farm.farm, "worker", enrolment()).state == "ready"
    assert [each.doubt for each in farm.job(job.id).winners] == [None, None]


def test_a_card_that_returns_to_an_earlier_name_stays_quarantined_and_that_names_results_stand(farm):
    job = farm.finish(farm.submit(), card := farm.card())
    quarantine_a_namesake(farm)
    status = dispatch.enrol(farm.farm, "worker", enrolment())
    assert (status.state, "as device 2 of other" in status.reason) == ("quarantined", True)
    assert [each.doubt for each in farm.job(job.id).winners] == [None, None]
    assert dispatch.clear_quarantine(farm.farm, card.id).state == "ready"
    assert [each.doubt for each in farm.job(job.id).winners] == [None, None]


@pytest.mark.parametrize("again", ["same", "fresh", "retime", "automatic"])
def test_a_revoked_kernel_does_not_race(farm, again):
    card = farm.card(lambda _, each: 500 if (each["DepthU"], each["WorkGroupMapping"]) == (6, 3) else 1000)
    first = farm.finish(farm.submit(content := config(ONE, DepthU=[6, 8], WorkGroupMapping=[3])), card)
    [revoked] = first.winners
    revoke(farm, revoked.kernel_hash)
    if again == "retime":
        job_id = submitting.submit(farm.farm, "first", *submitting.retiming_of(farm.farm, first.id))
    elif again == "automatic":
        options = JobOptions(budget_seconds=1, search="random")
        job_id = submitting.submit(farm.farm, "first", type_submission("S", "NT", "64x64x64"), options)
    else:
        job_id = farm.submit(content, fresh=again == "fresh")
    [winner] = farm.finish(job_id, card, seconds_per_round=5).winners
    raced = {each.kernel_hash for each in farm.measurements(job=job_id) if each.purpose == "race"}
    assert (winner.problem_type, winner.time_ns) == (revoked.problem_type, 1000)
    assert revoked.kernel_hash not in raced


def test_a_runner_up_of_an_earlier_generator_is_passed_over(farm, monkeypatch):
    job = farm.finish(farm.submit(config(ONE, DepthU=[4, 8, 16])), farm.card(lambda _, each: 1000 + each["DepthU"]))
    revoke(farm, job.winners[0].kernel_hash)
    generated = GemmKind.kernel

    def upgraded(kind, problem, solution, architecture):
        kernel = generated(kind, problem, solution, architecture)
        return kernel.model_copy(update={"source": "new"}) if solution["DepthU"] == 8 else kernel

    monkeypatch.setattr(GemmKind, "kernel", upgraded)
    assert ([each["DepthU"] for each in exported(farm, job)[0]], times(farm)) == ([16], [1016])


def test_a_space_that_the_farm_chose_takes_any_incumbent(farm):
    card = farm.card(lambda _, each: 500 if each["WorkGroupMapping"] == 3 else 1000)
    farm.finish(farm.submit(config(ONE, WorkGroupMapping=[3])), card)
    options = JobOptions(budget_seconds=1, search="random")
    job_id = submitting.submit(farm.farm, "first", type_submission("S", "NT", "64x64x64"), options)
    [winner] = farm.finish(job_id, card, seconds_per_round=5).winners
    assert (winner.time_ns, winner.incumbent) == (500, True)


@pytest.mark.parametrize("export_format", ["logic", "c"])
def test_no_export_holds_a_revoked_general_kernel(farm, export_format):
    job = farm.finish(farm.submit(), farm.card())

    def held():
        return b"".join(exports.export(farm.database, [job.id], export_format).files.values())

    general = next(table.general for table in farm.release() if table.rows)
    assert general[:12].encode() in held()
    revoke(farm, general)
    assert general[:12].encode() not in held()


@pytest.mark.parametrize(("size", "time_ns"), [((64, 64, 1, 64), 1), ((4096, 4096, 1, 4096), 150_000)])
def test_an_impossible_time_is_refused_and_its_card_quarantined(farm, size, time_ns):
    bad = farm.card(lambda _, each: time_ns if each["DepthU"] == 16 else 10**6)
    job_id = farm.submit(config([size]))
    farm.tick()
    with pytest.raises(LeaseLost, match=f"it reported {time_ns:,} ns for a kernel that cannot take less than"):
        bad.work()
    assert (farm.measurements(), queries.device(farm.database, bad.id).state) == ([], "quarantined")
    job = farm.finish(job_id, farm.card(lambda _, each: 1000 * usual_time(each), slot="1"))
    assert winning_depths(job) == [8]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize(
    ("size", "measured_ns"),
    [((4096, 4096, 1, 4096), 2_756_400), ((7680, 1, 1, 2560), 27_100), ((64, 64, 1, 64), 1900)],
    ids=["arithmetic", "memory", "launch"],
)
def test_a_known_card_may_be_twice_as_fast_as_it_has_been_but_not_ten_times(farm, size, measured_ns):
    def h100(time_ns, slot):
        return farm.card(lambda *_: time_ns, model="NVIDIA H100 80GB HBM3", units=132, slot=slot)

    job_id, faulty = farm.submit(config([size], DepthU=[8])), h100(measured_ns // 10, "0")
    farm.tick()
    with pytest.raises(LeaseLost, match="cannot take less than"):
        faulty.work()
    assert [each.time_ns for each in farm.finish(job_id, h100(measured_ns // 2, "1")).winners] == [measured_ns // 2]


def test_a_matrix_that_a_batch_shares_counts_once_towards_the_least_time():
    problem, gemm = ProblemType.from_letters("S", "NN").to_problem(), kind_named("gemm")
    shared = 64, 1, 1000, 64, 64, 64, 64, 64, 64, 64, 0, 64
    moved = gemm.operations(problem, shared) / gemm.intensity(problem, shared, {}).operations_per_byte
    assert moved == pytest.approx(4 * (64 * 64 + 2 * 64 * 1000))


def test_an_impossible_time_that_was_stored_neither_ships_nor_is_reused(farm):
    first = farm.finish(farm.submit(), card := farm.card())
    with farm.database.write() as connection:
        for table in (schema.measurements, schema.winners):
            connection.execute(table.update().filter_by(time_ns=995).values(time_ns=1))
    assert [each.doubt for each in farm.job(first.id).winners] == ["impossible"] * 2
    assert times(farm) == [1000, 1000]
    again = farm.finish(farm.submit(), card)
    assert (again.reused, [each.time_ns for each in again.winners]) == (10, [995, 995])


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_gate_on_regressions_fails_if_nothing_was_measured(farm, tmp_path):
    card = farm.card()
    for fresh in (False, False, True):
        farm.finish(farm.submit(fresh=fresh), card)

    def gate(new, status):
        arguments = "compare", 1, new, "--max-regression", 5, "--local"
        return kernelfarm(*arguments, data=tmp_path, status=status)

    failed, message = gate(2, 1)
    assert "nothing was measured. Submit with --fresh, or run 'kernelfarm retime 2'" in message
    assert (failed["passed"], gate(3, 0)[0]["passed"]) == (False, True)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("empty", [(32, 32, 1, 0), (0, 32, 1, 32), (32, 0, 1, 32), (0, 0, 1, 0)])
def test_a_winner_with_a_side_of_0_goes_into_releases_and_exports(farm, empty):
    card = farm.card(lambda task, each: 1000 + each["DepthU"] * (1 if 0 in task.size else -1))
    farm.finish(farm.submit(config([(32, 32, 1, 32)], DepthU=[4])), card)
    job = farm.finish(farm.submit(config([empty], DepthU=[2])), card)
    [table] = (each for each in farm.release() if each.rows)
    assert {row.size[:4] for row in table.rows} == {empty, (32, 32, 1, 32)}
    assert all(each.weights.min() >= 0 for each in Selector(table).estimates.values())
    source = b"".join(exports.export(farm.database, [job.id], "c").files.values())
    assert job.winners[0].kernel_hash[:12].encode() in source
    assert exported(farm, job)[0][0]["DepthU"] == 2
