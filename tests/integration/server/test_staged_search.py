from pathlib import Path

import pytest

from kernelfarm_kinds.gemm_kind.submission import config_submission
from kernelfarm_server import exports, submitting
from kernelfarm_shared.jobs import JobOptions
from tests.integration.server.simulation import counted
from tests.unit.tensile.configs import config_with

STAGED = (Path(__file__).parents[3] / "examples/staged.yaml").read_bytes()


def judge(task, solution):
    """No prefetch is best. Narrow groups like depth 16 and wide ones 8, and the wide ones are faster."""
    wide = solution["WorkGroup"][0] == 16
    wrong_depth = (solution["DepthU"] == 16) == wide
    penalties = solution["PrefetchGlobalRead"], wrong_depth, not wide, solution["WorkGroupMapping"] == 8
    return 1000 + 50 * sum(penalties) - solution["MacroTile"][0]


def screened(card, size):
    tasks = (task for batch in card.batches for task in batch.tasks if task.purpose == "screen" and task.size == size)
    names = "WorkGroup", "ThreadTile", "DepthU", "PrefetchGlobalRead", "WorkGroupMapping"
    return [tuple(str(each[name]) for name in names) for task in tasks for each in task.solutions]


@pytest.mark.parametrize("crashes", [False, True])
def test_each_stage_narrows_the_next_and_the_join_discards(farm, crashes):
    card, job_id = farm.card(judge), farm.submit(STAGED)
    for _ in range(6 * crashes):
        farm.tick()
        card.work()
        farm.restart()
    job = farm.finish(job_id, card)
    assert [note.partition(": ")[2] for note in job.notes if "takes" in note] == [
        "BenchmarkCommonParameters (PrefetchGlobalRead) takes 2 kernels to 1 size",
        "BenchmarkForkParameters (DepthU) takes 8 kernels to 1 size",
        "BenchmarkJoinParameters (WorkGroupMapping) takes 6 kernels to 1 size",
        "BenchmarkFinalParameters takes 3 kernels to 2 sizes",
    ]
    assert sorted(screened(card, (96, 96, 1, 96))) == [
        ("[16, 8, 1]", "[2, 4]", "8", "0", "1"),
        ("[16, 8, 1]", "[4, 4]", "8", "0", "1"),
        ("[8, 8, 1]", "[2, 4]", "16", "0", "1"),
    ]
    in_qualifiers = screened(card, (128, 128, 1, 128))
    assert len(in_qualifiers) == len(set(in_qualifiers)) == 12
    assert counted(job) == {"ok": 18}
    assert [each.size for each in job.winners] == [(96, 96, 1, 96), (200, 64, 2, 32)]
    assert len(job.best_so_far) == job.runs[0].sizes == 2
    assert not any(
        b"[128, 128, 1, 128]" in text for text in exports.export(farm.database, [job_id], "logic").files.values()
    )


@pytest.mark.parametrize("sizes", [None, "32x32x32"])
def test_a_budget_that_ends_in_the_first_stage_still_gives_winners(farm, sizes):
    job_id = submitting.submit(farm.farm, "first", config_submission("a", STAGED, sizes), JobOptions(budget_seconds=1))
    job = farm.finish(job_id, card := farm.card(judge), seconds_per_round=5)
    assert (job.state, len(job.winners)) == ("done", 1 if sizes else 2)
    assert not (sizes and screened(card, (128, 128, 1, 128)))


def test_a_kernel_that_fails_in_a_qualifier_does_not_go_on(farm):
    card = farm.card(lambda task, each: "crash" if each["PrefetchGlobalRead"] == 0 else judge(task, each))
    job = farm.finish(farm.submit(STAGED), card)
    assert counted(job)["crash"] == 1
    assert [each.solution["PrefetchGlobalRead"] for each in job.winners] == [1, 1]


def staged_with(farm, fork, rest, judge=judge):
    text = config_with(common="ProblemSizes: [Exact: [32, 32, 1, 32]]", fork=fork, group=rest)
    return farm.finish(farm.submit(text.encode()), farm.card(judge))


def test_a_join_on_a_parameter_that_groups_set(farm):
    entries = "{DepthU: 8, ThreadTile: [2, 2]}, {DepthU: 8, ThreadTile: [4, 4]}, {DepthU: 16, ThreadTile: [2, 2]}"
    job = staged_with(farm, f"Groups: [[{entries}]]", "JoinParameters: [DepthU]")
    assert [note.partition(" takes ")[2] for note in job.notes if "takes" in note] == [
        "3 kernels to 1 size",
        "2 kernels to 1 size",
    ]


def test_a_stage_that_timed_nothing_says_so(farm):
    def skipping(task, solution):
        return "skipped" if task.size[0] == 32 else judge(task, solution)

    job = staged_with(farm, "", "BenchmarkForkParameters: [DepthU: [8, 16]]", skipping)
    assert "line 4: BenchmarkForkParameters (DepthU) timed no kernel, so its first values go on" in job.notes


@pytest.mark.parametrize("batches", [1, 3, 4])
def test_a_quarantined_card_has_no_say_in_what_qualifies(farm, batches):
    bad, job_id = farm.card(lambda task, solution: 3000 - judge(task, solution)), farm.submit(STAGED)
    for _ in range(batches):
        farm.tick()
        bad.work()
    farm.tick()
    bad.quarantine()
    job = farm.finish(job_id, good := farm.card(judge, slot="1"))
    undisturbed = farm.finish(farm.submit(STAGED, fresh=True), good)
    assert [each.solution for each in job.winners] == [each.solution for each in undisturbed.winners]
