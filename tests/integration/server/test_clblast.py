"""CLBlast's jobs on the scheduler, with made-up timings."""

import json

from kernelfarm import display
from kernelfarm_kinds.clblast.headers import read_entry
from kernelfarm_kinds.clblast.submission import clblast_submission
from kernelfarm_kinds.clblast.tuner_reader import read_tuner_files
from kernelfarm_server import exports, submitting
from kernelfarm_shared.jobs import JobOptions
from tests.integration.server.simulation import counted, usual_time
from tests.unit.clblast.test_spaces import architecture

# The built-in Xgemv parameters lie outside of the space.
WITH_CLBLAST = architecture(XgemvSingle=(512, 1), GemmRoutineSingle=(896,))


def submit(farm, *families, sizes=None, **options):
    return submitting.submit(farm.farm, "first", clblast_submission(families, ["s"], sizes), JobOptions(**options))


def test_each_kind_runs_in_its_own_environment_of_a_device(farm, client_for):
    def judge(task, solution):
        return usual_time(solution) if task.problem.kind == "gemm" else solution["WGS1"] + solution["WPT1"]

    plain = farm.card(slot="1")
    posted = client_for("submitter").post("/jobs?clblast=xgemv&precision=s").json()
    farm.tick()
    assert "libclblast1" in farm.job(posted["id"]).waiting_for
    card = farm.card(judge, clblast=WITH_CLBLAST)
    job = farm.finish(posted["id"], plain, card)
    [winner] = job.winners
    assert (counted(job), plain.batches) == ({"ok": 12}, [])
    assert (winner.solution, winner.time_ns, winner.baseline_ns) == ({"WGS1": 32, "WPT1": 1}, 33, 513)
    assert [run.environment != winner.environment for run in farm.finish(farm.submit(), card).runs] == [True]


def test_built_in_parameters_stay_unless_they_are_clearly_beaten(farm):
    card = farm.card(lambda _, each: 1005 if each["WGS1"] == 512 else 1000, clblast=WITH_CLBLAST)
    [winner] = farm.finish(submit(farm, "xgemv"), card).winners
    assert (winner.solution["WGS1"], winner.incumbent) == (512, True)


def test_several_sizes_get_the_best_compromise_and_its_loss_on_each(farm):
    def judge(task, solution):
        if task.size[0] == 3:
            return "skipped"
        times = {32: (100, 9000), 64: (110, 1200), 128: (300, 1000)}.get(solution["WGS1"], (500, 5000))
        return times[task.size[0] - 1] * solution["WPT1"]

    job = farm.finish(submit(farm, "xgemv", sizes="3x8,1x8,2x8"), card := farm.card(judge, clblast=WITH_CLBLAST))
    assert [(each.solution["WGS1"], each.time_ns, each.fastest_ns) for each in job.winners] == [
        (64, 110, 100),
        (64, 1200, 1000),
    ]
    assert "XgemvSingle at 3x8 has no winner" in job.notes[-1]
    header = exports.export(farm.database, [job.id], "clblast").files["xgemv/xgemv_32.hpp"]
    assert {row.values for row in read_entry("", header).rows} == {(64, 1)}
    files = exports.export(farm.database, [job.id], "clblast-json").files
    assert [len(json.loads(each)["results"]) for each in files.values()] == [12, 12]
    assert {each.winner for each in read_tuner_files(files).sections} == {(64, 1)}

    retimed = submitting.submit(farm.farm, "first", *submitting.retiming_of(farm.farm, job.id))
    assert [each.time_ns for each in farm.finish(retimed, card).winners] == [110, 1200]
    assert [each.time_ns for each in farm.finish(submit(farm, "xgemv", sizes="1x8"), card).winners] == [100]


def test_the_threshold_and_then_the_whole_call_race_with_the_winners_before_them(farm):
    seen = {}

    def judge(task, solution):
        seen[task.problem.name] = sorted(task.data.get("winners", ()))
        return 2000 - 500 * solution.get("Tuned", 0) + solution.get("XGEMM_MIN_INDIRECT_SIZE", 0)

    job = farm.finish(submit(farm, "gemm_routine", "xgemv", sizes="64x64x64"), farm.card(judge, clblast=WITH_CLBLAST))
    assert seen == {
        "XgemvSingle": [],
        "GemmRoutineSingle": ["XgemvSingle"],
        "GemmSingle": ["GemmRoutineSingle", "XgemvSingle"],
    }
    assert [(each.time_ns, each.baseline_ns) for each in job.winners] == [(2064, 2896), (2000, 2000), (1500, 2000)]


def test_a_budget_goes_to_the_family_that_keeps_gaining(farm):
    timed = {}

    def judge(task, solution):
        gaining = task.problem.name == "XgemmDirectSingle"
        return timed.setdefault(str(solution), round(10**9 * 0.998 ** (len(timed) * gaining)))

    card = farm.card(judge, clblast=WITH_CLBLAST, device_type="cpu")
    job_id = submit(farm, "xgemm", "xgemm_direct", budget_seconds=400, search="random")
    farm.finish(job_id, card, seconds_per_round=14)
    firsts = [task.solutions[0] for batch in card.batches for task in batch.tasks if task.purpose == "screen"]
    assert sum("WGD" in each for each in firsts) > 1.5 * sum(each.get("GEMMK") == 0 for each in firsts) > 0


def test_a_set_that_is_wrong_on_one_size_wins_on_none(farm):
    def judge(task, solution):
        sound = solution == {"WGS1": 256, "WPT1": 4}
        return "wrong_result" if (task.purpose, task.size[0], sound) == ("race", 2, False) else 1000 + 500 * sound

    # The many sound kernels of Pad keep the job from suspecting the check.
    card = farm.card(lambda task, each: judge(task, each) if "WGS1" in each else 1000, clblast=WITH_CLBLAST)
    job = farm.finish(submit(farm, "xgemv", "pad", sizes="1x8,2x8"), card)
    assert [each.solution for each in job.winners if "WGS1" in each.solution] == [{"WGS1": 256, "WPT1": 4}] * 2


def test_a_size_that_only_the_built_in_parameters_can_run_has_no_say(farm):
    card = farm.card(
        lambda task, s: "skipped" if task.size[0] == 3 and s["WGS1"] < 512 else s["WGS1"], clblast=WITH_CLBLAST
    )
    [winner] = farm.finish(submit(farm, "xgemv", sizes="3x8,1x8"), card).winners
    assert (winner.size, winner.solution["WGS1"]) == ((1, 8), 32)


def test_an_unfinished_job_neither_breaks_an_export_nor_overrides_a_finished_one(farm):
    card = farm.card(lambda task, each: each["WGS1"] * task.size[0] + each["WPT1"], clblast=WITH_CLBLAST)
    finished = farm.finish(submit(farm, "xgemv", sizes="1x8"), card).id
    card.judge = lambda task, each: "wrong_result" if task.purpose == "race" else 1000 - each["WGS1"]
    unfinished = submit(farm, "xgemv", sizes="2x8")
    for _ in range(2):
        farm.tick()
        card.work()
        header = exports.export(farm.database, [finished, unfinished], "clblast").files["xgemv/xgemv_32.hpp"]
        assert read_entry("", header).rows[0].values == (32, 1)
    wrong = {tuple(x.solution.values()) for x in farm.measurements(job=unfinished, outcome="wrong_result")}
    [section] = read_tuner_files(exports.export(farm.database, [unfinished], "clblast-json").files).sections
    assert wrong and wrong.isdisjoint(values for values, _ in section.times)


def test_the_export_says_what_the_whole_call_showed(farm):
    def judge(task, solution):
        return 1000 + 500 * solution.get("Tuned", 0) + solution.get("XGEMM_MIN_INDIRECT_SIZE", 0)

    job_id = submit(farm, "xgemm_direct", "gemm_routine", sizes="512x512x512", budget_seconds=5, search="random")
    job = farm.finish(job_id, farm.card(judge, clblast=WITH_CLBLAST), seconds_per_round=2)
    idle, slower = exports.export(farm.database, [job_id], "clblast").notes
    assert idle.startswith("XgemmDirectSingle plays no part in a call of 512x512x512: with the tuned threshold")
    assert "may be slower" in slower
    assert job.notes == []


def test_a_family_whose_race_held_only_the_built_in_parameters_is_not_tuned(farm, capsys):
    def judge(task, solution):
        return "skipped" if solution.get("WGS1", 512) < 512 else 1000

    job = farm.finish(submit(farm, "xgemv", "pad"), farm.card(judge, clblast=WITH_CLBLAST))
    found = {each.problem_type: (each.tuned, each.speedup is None) for each in job.winners}
    assert found["XgemvSingle"] == (False, True)
    assert found["PadSingle"][0]
    display.show_job(job, as_json=False)
    assert "not tuned" in next(line for line in capsys.readouterr().out.splitlines() if "XgemvSingle" in line)
    export = exports.export(farm.database, [job.id], "clblast")
    assert {name.partition("/")[0] for name in export.files} == {"pad"}
    assert export.notes[-1].endswith("but the built-in ones were tried on them: XgemvSingle at 2048x2048")

    alone = farm.finish(submit(farm, "xgemv"), farm.card(judge, clblast=WITH_CLBLAST))
    assert exports.export(farm.database, [alone.id], "clblast-override").files == {}
