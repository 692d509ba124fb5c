from kernelfarm_server import submitting
from tests.integration.server.simulation import LARGE, config, counted, usual_time, winning_depths


def test_the_race_and_not_the_screen_names_the_winner(farm):
    def lucky_screen(task, solution):
        return 900 if (task.purpose, solution["DepthU"]) == ("screen", 16) else usual_time(solution)

    job = farm.finish(farm.submit(), farm.card(lucky_screen))
    assert [(each.solution["DepthU"], each.time_ns) for each in job.winners] == [(8, 995)] * 2


def test_when_every_finalist_fails_the_finalist_checks_the_next_best_race(farm):
    def judge(task, solution):
        if solution["DepthU"] == 8:
            return "wrong_result" if task.purpose == "race" else 100
        return usual_time(solution)

    job = farm.finish(farm.submit(), farm.card(judge))
    assert (winning_depths(job), counted(job)) == ([4, 4], {"ok": 8, "wrong_result": 4})


def test_a_cpus_best_kernel_wins_though_its_screen_ran_at_half_speed(farm):
    def judge(task, solution):
        is_disturbed = task.purpose == "screen" and solution["DepthU"] == 8
        return usual_time(solution) * (2 if is_disturbed else 1)

    assert winning_depths(farm.finish(farm.submit(), farm.card(judge, device_type="cpu"))) == [8, 8]


def test_if_most_kernels_are_wrong_the_job_stops_early_and_suspects_the_check(farm):
    card = farm.card(lambda task, solution: "wrong_result")
    job = farm.finish(farm.submit(LARGE), card)
    assert job.state == "failed"
    assert "the reference, the tolerance or the device is suspect" in job.failure
    assert card.pairs("screen") < 48 * 29


def test_a_slow_card_does_not_hide_the_best_kernel(farm):
    def judge(speed):
        return lambda task, solution: speed * (500 if solution["DepthU"] == 100 else 1000 + solution["DepthU"])

    quick, slow = farm.card(judge(1), device_type="cpu"), farm.card(judge(3), slot="1", device_type="cpu")
    job_id = farm.submit(config([(64, 64, 1, 64)], DepthU=[100, *range(38, 0, -2)], PrefetchGlobalRead=[0]))
    farm.tick()
    quick.work()
    job = farm.finish(job_id, slow)
    assert winning_depths(job) == [100]
    assert {each.device for each in farm.measurements() if each.solution["DepthU"] == 100} == {slow.id}


def test_a_second_submission_reuses_everything_unless_it_is_fresh(farm):
    card = farm.card()
    first = farm.finish(farm.submit(), card)
    card.batches.clear()
    second = farm.finish(farm.submit(), card)
    assert (second.reused, counted(second), card.batches) == (12, {"ok": 12}, [])
    assert [(each.kernel_hash, each.reused) for each in second.winners] == [
        (e.kernel_hash, True) for e in first.winners
    ]
    assert all(each.reused_from for each in farm.measurements(job=second.id))
    assert farm.finish(farm.submit(fresh=True), card).reused == 0
    assert farm.finish(farm.submit(cache="cold"), card).reused == 0
    assert card.pairs("screen") == 24


def test_after_a_change_of_driver_retime_races_the_finalists_and_screens_nothing(farm):
    before = farm.finish(farm.submit(), farm.card())
    card = farm.card(lambda task, solution: 2000 - solution["DepthU"], driver="2")
    job = farm.finish(submitting.submit(farm.farm, "first", *submitting.retiming_of(farm.farm, before.id)), card)
    assert (winning_depths(job), card.pairs("screen"), card.pairs("race")) == ([16, 16], 0, 12)
    assert job.winners[0].environment != before.winners[0].environment


def test_a_search_starts_from_the_winner_of_a_neighbouring_size_on_another_card(farm):
    def judge(task, solution):
        return 1000 + 100 * abs(solution["DepthU"] - 26) + 100 * abs(solution["WorkGroupMapping"] - 4)

    space = {"DepthU": list(range(2, 42, 2)), "WorkGroupMapping": [1, 2, 4, 8]}
    farm.finish(farm.submit(config([(64, 64, 1, 64)], **space)), farm.card(judge))
    other = farm.card(judge, slot="1", model="B")
    farm.submit(config([(128, 64, 1, 64)], **space), on=["B"], search="model")
    farm.tick()
    first = other.claim().tasks[0].solutions[0]
    assert (first["DepthU"], first["WorkGroupMapping"]) == (26, 4)


def test_a_timeout_is_tried_again_by_the_next_job(farm):
    farm.finish(farm.submit(), farm.card(lambda _, each: "timeout" if each["DepthU"] == 8 else usual_time(each)))
    job = farm.finish(farm.submit(), farm.card())
    assert (winning_depths(job), job.reused) == ([8, 8], 8)


def test_a_fresh_job_names_a_winner_of_its_own(farm):
    farm.finish(farm.submit(), card := farm.card())
    assert winning_depths(farm.finish(farm.submit(config(DepthU=[32]), fresh=True), card)) == [32, 32]
