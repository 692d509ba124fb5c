from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernelfarm_server.scheduling.loop import Scheduler
from kernelfarm_shared.protocol import LeaseLost
from tests.integration.server.simulation import LARGE, counted, winning_depths


def screened_once_each(farm, job):
    screens = [each for each in farm.measurements(job=job.id) if each.purpose == "screen"]
    return set(Counter((str(each.solution), each.size) for each in screens).values()) == {1}


def test_a_report_that_is_sent_twice_counts_once(farm):
    card, job_id = farm.card(), farm.submit()
    farm.tick()
    batch = card.claim()
    measurements = card.measure(batch)
    for part, final in (
        (measurements[:3], False),
        (measurements[:3], False),
        (measurements, True),
        (measurements, True),
    ):
        card.report(batch, part, final)
        farm.tick()
    job = farm.finish(job_id, card)
    assert (job.state, counted(job), winning_depths(job)) == ("done", {"ok": 12}, [8, 8])


def test_a_lost_lease_keeps_what_was_reported_and_refuses_the_rest(farm):
    frozen, job_id = farm.card(), farm.submit()
    farm.tick()
    batch = frozen.claim()
    measurements = frozen.measure(batch)
    frozen.report(batch, measurements[:5], final=False)
    farm.lose_leases()
    with pytest.raises(LeaseLost):
        frozen.report(batch, measurements[5:])
    other = farm.card(slot="1")
    job = farm.finish(job_id, other)
    assert (counted(job), other.pairs("screen")) == ({"ok": 12}, 7)
    assert len(farm.measurements(device=frozen.id)) == 5


def test_fencing_tokens_do_not_repeat_from_batch_to_batch(farm):
    farm.finish(farm.submit(LARGE), card := farm.card())
    assert len({batch.fencing_token for batch in card.batches}) == len(card.batches)


def test_leases_outlast_an_outage_of_the_server(farm):
    card, job_id = farm.card(), farm.submit()
    farm.tick()
    batch = card.claim()
    farm.restart()
    farm.scheduler = Scheduler(farm.farm, clock=lambda: farm.now)
    farm.lose_leases()
    card.report(batch, card.measure(batch))
    assert counted(farm.finish(job_id, card)) == {"ok": 12}
    assert card.pairs("screen") == 12


def test_a_kernel_that_kills_its_host_is_hunted_down(farm):
    def deadly(solution):
        return (solution["DepthU"], solution["PrefetchGlobalRead"]) == (16, 0)

    card, job_id = farm.card(), farm.submit()
    deaths = 0
    while not farm.job(job_id).finished_at:
        farm.tick()
        if batch := card.claim():
            if any(deadly(each) for task in batch.tasks for each in task.solutions):
                assert (deaths := deaths + 1) < 8
                farm.lose_leases()
            else:
                card.report(batch, card.measure(batch))
    job = farm.job(job_id)
    assert (job.state, counted(job)) == ("done", {"ok": 10, "crash": 2})
    assert all(deadly(each.solution) for each in farm.measurements(outcome="crash"))


@pytest.mark.parametrize("search", ["exhaustive", "random", "model"])
def test_a_scheduler_that_dies_at_every_step_loses_nothing(farm, search):
    card, job_id = farm.card(device_type="cpu"), farm.submit(search=search)
    for _ in range(50):
        farm.restart()
        farm.tick()
        card.work()
    job = farm.job(job_id)
    assert (job.state, counted(job), winning_depths(job)) == ("done", {"ok": 12}, [8, 8])
    assert screened_once_each(farm, job)


def test_two_schedulers_and_many_cards_at_once_count_every_pair_once(farm):
    cards, job_id = [farm.card(slot=str(number)) for number in range(4)], farm.submit(LARGE)
    schedulers = [farm.scheduler, Scheduler(farm.farm)]
    with ThreadPoolExecutor(6) as pool:
        for _ in range(300):
            steps = [*(each.tick for each in schedulers), *(each.work for each in cards)]
            list(pool.map(lambda step: step(), steps))
            if (job := farm.job(job_id)).finished_at:
                break
    assert (job.state, counted(job), len(job.winners)) == ("done", {"ok": 48 * 29}, 29)
    assert sum(card.pairs("screen") for card in cards) == 48 * 29
