import pytest

from kernelfarm_server import dispatch
from kernelfarm_shared.protocol import Calibration, Heartbeat, LeaseLost
from tests.integration.server.simulation import counted, enrolment


def calibrate(card, *times, state="ready"):
    beats = [Heartbeat(state=state, calibration=Calibration(time_ns=each)) for each in times]
    return [dispatch.heartbeat(card.farm, "worker", card.id, beat) for beat in beats][-1]


def test_a_card_that_drifts_from_its_record_is_quarantined_until_it_is_cleared(farm):
    card = farm.card()
    assert calibrate(card, *[1000] * 5, 3000, 1300, 1300, 1300, 1500, 1500).state == "ready"
    status = calibrate(card, 1500)
    assert status.state == "quarantined"
    assert "1.50 times as long as its own record" in status.reason
    job_id = farm.submit()
    farm.tick()
    assert (card.claim(), dispatch.enrol(farm.farm, "worker", enrolment()).state) == (None, "quarantined")
    dispatch.clear_quarantine(farm.farm, card.id)
    assert calibrate(card, 1500).state == "ready"
    assert farm.finish(job_id, card).state == "done"


def test_a_card_that_lags_its_siblings_is_quarantined(farm):
    for slot in "12":
        calibrate(farm.card(slot=slot), 1000, 1000, 1000)
    assert calibrate(farm.card(slot="3", model="B"), 2000, 2000, 2000).state == "ready"
    assert "its siblings" in calibrate(farm.card(), 2000, 2000, 2000).reason


def test_one_slower_sibling_does_not_hide_a_card_that_lags(farm):
    calibrate(farm.card(slot="0"), 1000, 1000, 1000)
    calibrate(farm.card(slot="1"), 1300, 1300, 1300)
    assert "1.48 times as long as its siblings" in calibrate(farm.card(slot="2"), 1700, 1700, 1700).reason


def test_a_card_whose_timer_runs_fast_is_quarantined_and_its_siblings_are_not(farm):
    faulty, first, second = (farm.card(slot=slot) for slot in "012")
    calibrate(faulty, 100, 100, 100)
    assert [calibrate(each, 1000, 1000, 1000).state for each in (first, second)] == ["ready"] * 2
    assert "10.0 times as fast as its siblings" in calibrate(faulty, 100).reason


def test_drift_never_quarantines_a_cpu_but_a_wrong_answer_does(farm):
    cpu = farm.card(device_type="cpu")
    assert calibrate(cpu, *[1000] * 5, *[9000] * 5).state == "ready"
    assert calibrate(cpu, None).state == "quarantined"


def test_a_busy_card_is_not_judged_and_returns_by_itself(farm):
    card = farm.card()
    calibrate(card, *[1000] * 5)
    assert calibrate(card, *[9000] * 5, state="busy").state == "busy"
    assert calibrate(card, 1000).state == "ready"


def test_quarantine_takes_back_the_cards_batch(farm):
    bad, job_id = farm.card(), farm.submit()
    farm.tick()
    batch = bad.claim()
    calibrate(bad, None)
    with pytest.raises(LeaseLost):
        bad.report(batch, bad.measure(batch))
    assert counted(farm.finish(job_id, farm.card(slot="1"))) == {"ok": 12}


def test_a_worker_of_another_version_is_told_so(client_for):
    body = enrolment().model_dump(mode="json")
    body["versions"]["generator"] += 1
    answer = client_for("worker").post("/devices", json=body)
    assert answer.status_code == 426
    assert "Install the same kernelfarm on both" in answer.json()["detail"]


def test_what_a_card_measured_before_its_quarantine_stays_in_doubt(farm):
    earlier = farm.finish(farm.submit(), card := farm.card())
    calibrate(card, None)
    dispatch.clear_quarantine(farm.farm, card.id)
    assert [each.doubt for each in farm.job(earlier.id).winners] == ["quarantined"] * 2
    assert [farm.finish(farm.submit(), card).reused for _ in range(2)] == [0, 12]
