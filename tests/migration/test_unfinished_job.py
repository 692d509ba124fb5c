"""A job that 0.1.0 left running goes on to its end.

It needs a device of the stored environment, which this machine's CPU is not, so a simulated card takes that place.
"""

from functools import partial

import pytest

from kernelfarm_server import queries, submitting
from kernelfarm_server.store import jobs
from kernelfarm_server.store.database import Database
from kernelfarm_shared.comparison import compare
from kernelfarm_shared.errors import InputError
from tests.integration.server import simulation
from tests.migration.stored import ANSWERS, UNFINISHED_JOB, upgraded


@pytest.fixture(params=["sqlite", "postgres"])
def farm(request, tmp_path):
    database = Database(upgraded(request, tmp_path))
    yield simulation.Simulation(database)
    database.close()


@pytest.fixture
def card(farm, monkeypatch):
    usual = simulation.enrolment()
    stored = usual.model_validate(usual.model_dump() | {"environments": [ANSWERS["/devices"]["items"][0]["details"]]})
    monkeypatch.setattr(simulation, "enrolment", lambda: stored)
    card = farm.card()
    card.architectures["gemm"] = stored.environments[0].architecture
    return card


def test_it_measures_only_what_was_left_and_a_new_job_follows(farm, card):
    before = ANSWERS[f"/jobs/{UNFINISHED_JOB}"]
    assert (before["state"], before["outcomes"]["ok"]) == ("running", 16)

    farm.lose_leases()
    job = farm.finish(UNFINISHED_JOB, card)

    assert (job.state, simulation.counted(job)) == ("done", {"ok": 48})
    assert card.pairs("screen") == 48 - 16
    assert [run.environment for run in job.runs] == [before["runs"][0]["environment"]]
    assert sorted(winner.size for winner in job.winners) == [(64, 64, 1, 64), (96, 32, 1, 16)]

    later = farm.finish(farm.submit(), card)
    assert (later.id, later.state, len(later.winners)) == (UNFINISHED_JOB + 1, "done", 2)


def test_times_of_the_old_method_are_neither_reused_nor_compared(farm, card):
    farm.lose_leases()
    assert {each.conditions.method for each in farm.finish(UNFINISHED_JOB, card).winners} == {2}
    old = farm.job(2)
    with farm.database.read() as connection:
        submission = jobs.submission(connection, old.id)
    new = farm.finish(submitting.submit(farm.farm, "first", submission, old.options), card)

    assert [{each.conditions.method for each in job.winners} for job in (old, new)] == [{1}, {2}]
    assert (new.reused, any(each.reused for each in new.winners)) == (0, False)
    with pytest.raises(InputError, match=r"one by one by version 0\.1\.0 against launches timed back to back"):
        compare(str(old.id), str(new.id), partial(queries.every_winner, farm.database))
