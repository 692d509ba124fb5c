"""No job or request holds up another."""

import asyncio
import os
import threading
import time
from functools import partial
from pathlib import Path

import httpx
import pytest

from kernelfarm_kinds.gemm_kind.kind import GemmKind
from kernelfarm_server import control
from kernelfarm_server.access import Caller, create_token
from kernelfarm_server.api import plans
from kernelfarm_server.app import create_app
from kernelfarm_server.scheduling import layout
from kernelfarm_server.scheduling.job import Job
from kernelfarm_server.scheduling.loop import Scheduler
from kernelfarm_server.scheduling.steps import Step, Steps
from kernelfarm_server.side_pool import SidePool
from kernelfarm_server.store import runs, schema
from kernelfarm_shared.views import Role
from tests.integration.server.simulation import LARGE, config, counted
from tests.servers import wait_until

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def job_row(farm, job_id):
    with farm.database.read() as connection:
        return connection.execute(schema.jobs.select().filter_by(id=job_id)).one()


def test_a_job_that_is_slow_to_lay_out_keeps_its_lock_and_holds_up_no_other(farm, monkeypatch):
    card, slow, small = farm.card(), farm.submit(config(data_type="d")), farm.submit(owner="second")
    may_go_on, spaces = threading.Event(), GemmKind.spaces

    def slow_spaces(kind, submission, architecture):
        if '"d"' in submission.definition["config"]:
            may_go_on.wait(120)
        return spaces(kind, submission, architecture)

    def small_job_ends():
        farm.scheduler.tick(hurried=True)
        card.work()
        return farm.job(small).finished_at

    monkeypatch.setattr(GemmKind, "spaces", slow_spaces)
    wait_until(small_job_ends, "the small job", pause=0.01)
    assert (farm.job(small).state, farm.job(slow).runs[0].sizes) == ("done", 0)

    with farm.database.write() as connection:
        connection.execute(schema.jobs.update().values(scheduler_until=0))
    farm.scheduler.tick(hurried=True)
    Scheduler(farm.farm).tick(hurried=True)
    assert job_row(farm, slow).scheduler_epoch == 1

    may_go_on.set()
    wait_until(lambda: farm.tick() or farm.job(slow).runs[0].sizes, "the layout")
    assert counted(farm.finish(slow, card)) == {"ok": 12}


def test_a_layout_that_is_cut_short_is_finished_by_the_next_scheduler(farm, monkeypatch):
    card, job_id = farm.card(), farm.submit(config([(8 * n, 8, 1, 8) for n in range(1, 6)], DepthU=[8]))
    pieces, add_targets = [], runs.add_targets

    def add_and_lose_the_job(connection, rows):
        add_targets(connection, rows)
        pieces.append(len(rows))
        if len(pieces) == 1:
            connection.execute(schema.jobs.update().values(scheduler="another", scheduler_epoch=7))

    monkeypatch.setattr(layout, "_TARGETS_PER_PIECE", 2)
    monkeypatch.setattr(runs, "add_targets", add_and_lose_the_job)
    farm.tick()
    assert (pieces, card.claim()) == ([2], None)
    farm.restart()
    assert (len(farm.finish(job_id, card).winners), pieces) == (5, [2, 2, 1])


@on_sqlite
def test_jobs_that_only_wait_take_no_steps_and_are_not_charged_for_the_wait(farm, monkeypatch):
    card, job_id = farm.card(), farm.submit(budget_seconds=60, search="exhaustive")
    for _ in range(3):
        farm.tick()
    with monkeypatch.context() as patch:
        patch.setattr(Job, "step", lambda *_: pytest.fail("it took a step"))
        farm.tick(3600)
    card.work()
    farm.tick(1)
    assert farm.job(job_id).runs[0].used_seconds == 1


@on_sqlite
def test_a_job_that_is_cancelled_in_the_queue_is_never_laid_out(farm):
    farm.card()
    job_id = farm.submit()
    farm.scheduler.tick()
    control.cancel(farm.farm, Caller("first", Role.SUBMITTER), job_id)
    job = farm.finish(job_id)
    assert (job.state, [(run.state, run.sizes) for run in job.runs]) == ("cancelled", [("cancelled", 0)])


@on_sqlite
def test_cancelling_a_job_ends_its_layout_at_the_next_write(farm, monkeypatch):
    farm.card()
    job_id, began, may_go_on, spaces = farm.submit(), threading.Event(), threading.Event(), GemmKind.spaces
    monkeypatch.setattr(GemmKind, "spaces", lambda *given: (began.set(), may_go_on.wait(120), spaces(*given))[-1])
    wait_until(lambda: (farm.scheduler.tick(hurried=True), began.is_set())[-1], "the layout", pause=0.01)
    control.cancel(farm.farm, Caller("first", Role.SUBMITTER), job_id)
    farm.scheduler.tick(hurried=True)
    may_go_on.set()
    wait_until(lambda: farm.tick() or farm.job(job_id).finished_at, "the end")
    with farm.database.read() as connection:
        assert (farm.job(job_id).state, connection.execute(schema.targets.select()).all()) == ("cancelled", [])


def test_users_take_turns_and_each_has_only_a_few_slow_steps():
    started, may_end = [], threading.Event()

    def step(job_id, owner, *, lays_out):
        return Step(job_id, owner, lays_out, lambda: started.append(job_id) or may_end.wait(120))

    steps = Steps(lambda: None)
    due = [*(step(n, "first", lays_out=n < 4) for n in range(6)), step(6, "second", lays_out=True)]
    for _ in range(7):
        steps.take([each for each in due if each.job_id not in steps.jobs_under_way()], hurried=True)
    assert steps.jobs_under_way() == {0, 1, 4, 6}
    wait_until(lambda: len(started) == 4, "the threads")
    may_end.set()
    wait_until(lambda: not steps.jobs_under_way(), "the steps")
    started.clear()
    Steps(lambda: None).take(due, hurried=False)
    assert started == [0, 4, 6, 1, 5, 2, 3]


@pytest.mark.parametrize(
    ("others", "proceeds"),
    [
        ([{}], False),
        ([{}, {}], True),
        ([{"priority": -1}], True),
        ([{"content": LARGE}], True),
        ([{"owner": "first"}], True),
    ],
    ids=["short", "one of several", "lower priority", "long", "same user"],
)
@on_sqlite
def test_a_long_job_gives_way_only_to_another_users_one_short_job(farm, others, proceeds):
    card = farm.card()
    farm.submit(LARGE)
    farm.tick()
    batch = card.claim()
    for options in others:
        farm.submit(**{"owner": "second", "fresh": True} | options)
    farm.tick()
    assert card.report(batch, [], final=False).proceed
    first_task = batch.model_copy(update={"tasks": batch.tasks[:1]})
    assert card.report(batch, card.measure(first_task), final=False).proceed == proceeds


@on_sqlite
def test_one_device_gives_way_and_the_rest_of_its_batch_is_queued_again(farm):
    cards, long = [farm.card(slot=slot) for slot in "01"], farm.submit(LARGE)
    farm.tick()
    held = [card.claim() for card in cards]
    short = farm.submit(config(data_type="d"), owner="second")
    farm.tick()
    begun = [batch.model_copy(update={"tasks": batch.tasks[:1]}) for batch in held]
    receipts = [card.report(batch, card.measure(batch), final=False) for card, batch in zip(cards, begun, strict=True)]
    assert [each.proceed for each in receipts] == [False, True]
    cards[0].report(held[0], [])
    batch = cards[0].claim()
    assert batch.job == short
    cards[0].report(batch, cards[0].measure(batch))
    cards[1].report(held[1], cards[1].measure(held[1]))
    assert counted(farm.finish(long, *cards)) == {"ok": 48 * 29}


def note_process_and_wait(folder, *_):
    (folder / str(os.getpid())).touch()
    time.sleep(120)


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@on_sqlite
def test_plans_past_the_bound_get_429_and_end_when_their_clients_leave(farm, monkeypatch, tmp_path):
    (noted := tmp_path / "processes").mkdir()
    app, leave = create_app(farm.farm), asyncio.Event()
    tokens = {name: f"Bearer {create_token(farm.database, name, Role.SUBMITTER)}" for name in ("first", "second")}

    async def plan_until_leaving():
        messages = [{"type": "http.request", "body": b""}]

        async def receive():
            return messages.pop() if messages else await leave.wait() and {"type": "http.disconnect"}

        scope = {"type": "http", "method": "POST", "path": "/api/v1/plans", "query_string": b""}
        await app(
            scope | {"headers": [(b"authorization", tokens["first"].encode())]}, receive, lambda _: asyncio.sleep(0)
        )

    async def post(path, name):
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://127.0.0.1/api/v1") as client:
            return await client.post(path, content=config(), headers={"Authorization": tokens[name]})

    async def scenario():
        with monkeypatch.context() as patch:
            patch.setattr(plans, "_plan_as_json", partial(note_process_and_wait, noted))
            endless = asyncio.gather(plan_until_leaving(), plan_until_leaving())
            await asyncio.to_thread(wait_until, lambda: len(list(noted.iterdir())) == 2, "two plans")
        refusal = await post("plans", "first")
        assert (refusal.status_code, refusal.headers["Retry-After"]) == (429, "5")
        assert "2 at once for each user" in refusal.json()["detail"]
        assert (await post("plans", "second")).status_code == 200
        assert (await post("jobs", "first")).status_code == 201
        leave.set()
        await endless
        pids = [int(each.name) for each in noted.iterdir()]
        await asyncio.to_thread(wait_until, lambda: not any(map(is_running, pids)), "the plans to end", 30)
        assert (await post("plans", "first")).status_code == 200

    asyncio.run(scenario())


def test_a_process_that_dies_is_an_error_and_frees_its_place():
    async def scenario():
        pool = SidePool(places=1, places_per_user=1, patience_seconds=None, niceness=0)
        with pytest.raises(RuntimeError, match="was killed"):
            await pool.run("first", partial(os._exit, 1))
        assert await pool.run("first", partial(Path, "a")) == Path("a")

    asyncio.run(scenario())


def test_a_running_job_does_not_wait_for_every_new_job_of_other_users():
    steps, started = Steps(lambda: None), []

    def start(job_id):
        started.append(job_id)
        return False

    running = Step(0, "first", False, partial(start, 0))
    for tick in range(2):
        new = [Step(n, f"user-{n % 2}", True, partial(start, n)) for n in (2 * tick + 1, 2 * tick + 2)]
        steps.take([running, *new], hurried=False)
    assert started == [0, 1, 2, 0, 3, 4]
