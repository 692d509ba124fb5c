import json

from kernelfarm_server import dispatch
from kernelfarm_shared.protocol import Report
from tests.integration.server.simulation import config


def test_a_race_that_is_noise_claims_no_speedup_says_so_and_is_not_reused(farm):
    card = farm.card(baseline_version="13.1.0")
    steady = card.measure

    def widened(each):
        ends = {"low_ns": each.time_ns // 5, "high_ns": each.time_ns * 9 // 5}
        return each.model_copy(update={"standing": each.standing and each.standing.model_copy(update=ends)})

    card.measure = lambda batch: [widened(each) for each in steady(batch)]
    noisy = farm.finish(farm.submit(), card)
    assert [(each.baseline, each.speedup) for each in noisy.winners] == [(None, None)] * 2
    assert sum("too busy" in each for each in noisy.notes) == 1

    card.measure = steady
    quiet = farm.finish(farm.submit(), card)
    assert [(each.reused, each.baseline) for each in quiet.winners] == [(False, "cuBLAS")] * 2
    assert not any("too busy" in each for each in quiet.notes)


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
