import json

import pytest

from kernelfarm.display import kernel_table
from kernelfarm_kinds.releases.views import ReleaseRequest
from kernelfarm_server import dispatch, exports
from kernelfarm_server.errors import Conflict
from kernelfarm_server.releasing import Releases
from kernelfarm_shared.protocol import Report
from tests.integration.server.simulation import config, usual_time
from tests.integration.server.test_clblast import WITH_CLBLAST, submit


def busy(card, only=lambda measurement: True):
    """Gives the card's races intervals of 80% either way."""
    steady = card.measure

    def widened(each):
        ends = {"low_ns": each.time_ns // 5, "high_ns": each.time_ns * 9 // 5}
        return each.model_copy(update={"standing": each.standing and each.standing.model_copy(update=ends)})

    card.measure = lambda batch: [widened(each) if only(each) else each for each in steady(batch)]
    return card


def with_a_noisy_baseline(card):
    card.baseline = {"baseline_version": "13.1.0", "baseline_was_noise": True}
    return card


@pytest.mark.parametrize("disturbed", [busy, with_a_noisy_baseline])
def test_a_race_that_is_noise_claims_no_speedup_says_so_and_is_not_reused(farm, disturbed):
    noisy = farm.finish(farm.submit(), disturbed(farm.card(baseline_version="13.1.0")))
    assert [(each.baseline, each.speedup) for each in noisy.winners] == [(None, None)] * 2
    assert sum("too busy" in each for each in noisy.notes) == 1

    quiet = farm.finish(farm.submit(), farm.card(baseline_version="13.1.0"))
    assert [(each.reused, each.baseline) for each in quiet.winners] == [(False, "cuBLAS")] * 2
    assert not any("too busy" in each for each in quiet.notes)


@pytest.mark.parametrize("factor", [0.2, 5])
def test_a_release_calls_noise_neither_faster_nor_slower_and_keeps_its_steady_kernel(farm, factor):
    sizes, releases = [(64, 64, 1, 64)], Releases(farm.database)
    farm.finish(farm.submit(config(sizes, DepthU=[8])), farm.card())
    farm.release()
    card = busy(farm.card(lambda _, each: round(factor * usual_time(each))))
    noisy = farm.finish(farm.submit(config(sizes, DepthU=[16])), card)
    assert not any("faster" in each for each in noisy.notes)
    assert releases.preview(ReleaseRequest()).notes == [
        "Sizes kept from job 1, as job 2's device was too busy to time on: fp32 NT at 64x64x64"
    ]
    assert [row.time_ns for table in farm.release() for row in table.rows] == [995]
    with pytest.raises(Conflict, match="Nothing was made"):
        farm.release(jobs=[noisy.id])
    farm.release(allow_slower=True)
    assert [releases.compare(*pair).changes[0].verdict for pair in ((2, 3), (3, 2))] == ["incomparable", "replaced"]


def test_clblast_gets_no_gain_and_no_row_from_noise(farm):
    card = busy(farm.card(lambda _, each: 1000 + each["WGS1"], clblast=WITH_CLBLAST))
    job = farm.finish(submit(farm, "xgemv"), card)
    export = exports.export(farm.database, [job.id], "clblast")
    assert ([each.speedup for each in job.winners], export.files) == ([None], {})
    assert "too busy to tell their winners from the built-in parameters: XgemvSingle at 2048x2048" in export.notes[-1]


def test_a_steady_winner_claims_no_gain_over_a_starting_point_that_is_noise(farm):
    def card():
        return farm.card(lambda _, each: 1000 + each["WGS1"], clblast=WITH_CLBLAST)

    noisy = farm.finish(submit(farm, "xgemv"), busy(card(), only=lambda each: each.time_ns == 1512))
    assert [(each.solution["WGS1"], each.speedup) for each in noisy.winners] == [(32, None)]
    assert sum("too busy" in each for each in noisy.notes) == 1
    assert {each.header: list(each.cells) for each in kernel_table(noisy.winners, "").columns}["gain"] == ["too noisy"]
    assert exports.export(farm.database, [noisy.id], "clblast").files == {}
    [quiet] = farm.finish(submit(farm, "xgemv"), card()).winners
    assert (quiet.reused, quiet.speedup) == (False, 1512 / 1032)


def test_noise_on_one_size_leaves_out_the_whole_family(farm):
    card = farm.card(lambda task, each: task.size[0] + each["WGS1"], clblast=WITH_CLBLAST)
    job = farm.finish(submit(farm, "xgemv", sizes="1024x1024,4096x4096"), busy(card, lambda each: each.time_ns > 4096))
    assert [each.speedup is None for each in job.winners] == [False, True]
    assert exports.export(farm.database, [job.id], "clblast").files == {}


def test_the_threshold_is_left_out_with_a_winner_that_was_in_use_when_it_raced(farm):
    card = farm.card(lambda _, each: 1000 + each.get("XGEMM_MIN_INDIRECT_SIZE", 5000), clblast=WITH_CLBLAST)
    job_id = submit(farm, "xgemv", "gemm_routine", sizes="64x64x64")
    job = farm.finish(job_id, busy(card, lambda each: each.time_ns == 6000))
    assert next(each.speedup for each in job.winners if each.problem_type == "GemmRoutineSingle")
    export = exports.export(farm.database, [job_id], "clblast")
    assert export.files == {}
    assert any("in use that are left out: GemmRoutineSingle at 64x64x64" in each for each in export.notes)


def asking(batch):
    return Report(fencing_token=batch.fencing_token, look_ahead=True)


def test_without_a_budget_races_run_between_screens_and_the_next_screen_is_compiled_meanwhile(farm):
    forks = {"DepthU": [4, 8, 16, 32], "PrefetchGlobalRead": [0, 1], "ThreadTile": [[1, 1], [2, 2], [4, 4], [2, 4]]}
    groups = [json.loads(config(data_type=each, **forks))["BenchmarkProblems"][0] for each in "sdcz"]
    card, job = farm.card(), farm.submit(json.dumps({"BenchmarkProblems": groups}).encode())
    looked_ahead = []
    while farm.tick() or not farm.job(job).finished_at:
        if batch := card.claim():
            farm.tick()
            if batch.tasks[0].purpose == "race":
                looked_ahead.append(bool(dispatch.report(farm.farm, "worker", batch.id, asking(batch)).upcoming))
            card.report(batch, card.measure(batch))
    purposes = [batch.tasks[0].purpose for batch in card.batches]
    assert "screen" in purposes[purposes.index("race") :]
    assert looked_ahead[0]
