"""Deleting jobs, retiring devices and pruning samples."""

import pytest

from kernelfarm_kinds.gemm_kind.submission import config_submission
from kernelfarm_server import control, exports, housekeeping, queries, submitting
from kernelfarm_server.access import LOCAL_USER
from kernelfarm_server.errors import NotFound
from kernelfarm_server.housekeeping import Housekeeping
from kernelfarm_server.store import schema, trials, winners
from kernelfarm_shared.jobs import JobOptions
from kernelfarm_shared.kernel_records import record_name
from tests.integration.server.simulation import config, counted, usual_time


@pytest.fixture(autouse=True)
def small_pieces(monkeypatch):
    monkeypatch.setattr(housekeeping, "_PIECE_MEASUREMENTS", 7)


def stored(farm, job_id):
    with farm.database.read() as connection:
        return connection.execute(schema.measurements.select().filter_by(job_id=job_id).order_by("id")).all()


def kernel_records(farm, job_id):
    names = {record_name(row.target_id, row.solution_id) for row in stored(farm, job_id)}
    return {name: queries.kernel_record(farm.database, name) for name in names}


def make_old(farm, *job_ids):
    with farm.database.write() as connection:
        connection.execute(schema.jobs.update().where(schema.jobs.c.id.in_(job_ids)).values(finished_at=1000))


def test_after_a_job_is_deleted_and_samples_are_pruned_every_release_has_the_same_bytes(farm, client_for):
    admin, card = client_for("admin"), farm.card()
    for job_id, project, data_type in (1, "default", "s"), (2, "alpha", "d"):
        farm.finish(farm.submit(config(data_type=data_type), project=project), card)
        admin.post("/releases", json={"jobs": [job_id]}).raise_for_status()
    farm.finish(farm.submit(config(DepthU=[32])), card)
    farm.finish(farm.submit(config(DepthU=[2])), card)
    make_old(farm, 1, 2, 3)

    def releases():
        paths = (f"/releases/1{end}?project={name}" for name in ("default", "alpha") for end in ("", "/archive"))
        return [admin.get(path).raise_for_status().content for path in paths]

    before, rows, exported = (
        releases(),
        [stored(farm, n) for n in (1, 2, 3, 4)],
        exports.export(farm.database, [3], "logic"),
    )
    deletion = admin.delete("/jobs/1?dry_run=true").json()
    assert deletion["releases"] == [{"project": "default", "number": 1, "is_latest": True}]
    assert admin.post("/prunings?older_than=30d&dry_run=true").json()["jobs"] == 3
    assert admin.delete("/jobs/1?dryrun=true").status_code == 422
    assert [stored(farm, n) for n in (1, 2, 3, 4)] == rows

    assert admin.delete("/jobs/1").json() == deletion | {"done": True}
    assert len(stored(farm, 1)) == deletion["kept_as_evidence"] < deletion["measurements"] == len(rows[0])
    pruning = admin.post("/prunings?older_than=30d").json()
    assert releases() == before

    def with_samples(job_id):
        return [row.id for row in stored(farm, job_id) if row.samples_ns]

    assert with_samples(1) == with_samples(3) == []
    assert with_samples(2) == [row.id for row in rows[1] if row.purpose == "race"]
    assert stored(farm, 4) == rows[3]
    assert pruning["measurements"] == len(rows[1]) - len(with_samples(2)) + len(rows[2])
    assert exports.export(farm.database, [3], "logic") == exported
    assert admin.post("/prunings?older_than=30d").json()["measurements"] == 0


def test_a_deleted_job_is_gone_but_for_what_others_reused_and_its_number_is_not_given_again(farm, client_for):
    owner, card, keeper = client_for("submitter"), farm.card(), Housekeeping(farm.database)
    first, second = (farm.finish(farm.submit(labels=["nightly"]), card) for _ in range(2))
    gone = next(iter(kernel_records(farm, 1)))
    records, exported = kernel_records(farm, 2), exports.export(farm.database, [2], "logic")
    assert second.reused
    assert all(each.samples_ns for record in records.values() for each in record.measurements)

    assert client_for("submitter", "second").delete("/jobs/1").status_code == 403
    assert owner.delete("/jobs/1").json()["reused_by_others"] == len(stored(farm, 2))
    assert (kernel_records(farm, 2), exports.export(farm.database, [2], "logic")) == (records, exported)
    assert farm.job(2) == second
    for path in ("/jobs/1", "/jobs/1/exports/logic", f"/kernels/{gone}"):
        assert owner.get(path).json()["detail"] == "job 1 has been deleted"
    for path, field in ("/jobs", "id"), ("/jobs?label=nightly", "id"), ("/winners", "job"), ("/measurements", "job"):
        assert {each[field] for each in owner.get(path).json()["items"]} == {2}

    keeper.delete_job(2, dry_run=False)
    assert keeper.prune("1d", dry_run=False).leftovers == 12
    assert {(row.purpose, len(row.samples_ns)) for row in stored(farm, 1)} == {("race", 0)}
    third = farm.finish(farm.submit(), card)
    assert (third.id, third.reused, third.outcomes) == (3, 0, first.outcomes)


def test_deleting_makes_no_untrusted_result_trusted(farm):
    card, keeper = farm.card(), Housekeeping(farm.database)
    farm.finish(farm.submit(), card)
    best = farm.job(1).winners[0].solution
    card.judge = lambda _, solution: "wrong_result" if solution == best else usual_time(solution)
    farm.finish(farm.submit(fresh=True), card)
    distrust, exported = (
        queries.untrusted_kernels(farm.database, "gemm", None),
        exports.export(farm.database, [1], "logic"),
    )
    assert [each.solution for each in distrust.kernels] == [best]

    keeper.delete_job(2, dry_run=False)
    keeper.prune("0.001s", dry_run=False)
    assert {each.doubt for each in farm.job(1).winners} == {"wrong"}
    assert exports.export(farm.database, [1], "logic") == exported
    # A folder into which job 1 was exported must still lose the kernel.
    keeper.delete_job(1, dry_run=False)
    assert queries.untrusted_kernels(farm.database, "gemm", None) == distrust


def test_a_folder_loses_a_deleted_jobs_best_so_far_once_that_is_found_wrong(farm):
    card, job_id = farm.card(), farm.submit(config([(64, 64, 1, 64)], DepthU=[8]))
    farm.tick()
    card.work()
    control.cancel(farm.farm, LOCAL_USER, job_id)
    exported = farm.finish(job_id).best_so_far[0].solution
    Housekeeping(farm.database).delete_job(job_id, dry_run=False)
    card.judge = lambda *_: "wrong_result"
    farm.finish(farm.submit(config([(64, 64, 1, 64)], DepthU=[8])), card)
    assert [each.solution for each in queries.untrusted_kernels(farm.database, "gemm", None).kernels] == [exported]


def test_a_kernel_that_was_wrong_or_killed_its_workers_is_not_tried_again_once_its_job_is_deleted(farm):
    card, job_id = farm.card(), farm.submit(config([(64, 64, 1, 64)], DepthU=[4, 8, 16]))
    card.judge = lambda _, solution: "wrong_result" if solution["DepthU"] == 8 else usual_time(solution)
    while not farm.tick() and not farm.job(job_id).finished_at:
        if batch := card.claim():
            if any(each["DepthU"] == 4 for task in batch.tasks for each in task.solutions):
                farm.lose_leases()
            else:
                card.report(batch, card.measure(batch))
    Housekeeping(farm.database).delete_job(job_id, dry_run=False)
    # Neither fault shows every time.
    card.judge = lambda _, solution: usual_time(solution)
    again = farm.finish(farm.submit(config([(64, 64, 1, 64)], DepthU=[4, 8, 16])), card)
    assert (counted(again), again.winners[0].solution["DepthU"]) == ({"ok": 1, "wrong_result": 1, "crash": 1}, 16)


@pytest.mark.parametrize("first_is_deleted", [False, True])
def test_samples_that_a_newer_job_reuses_are_pruned_only_once_that_job_is_old(farm, first_is_deleted):
    card, keeper = farm.card(), Housekeeping(farm.database)
    farm.finish(farm.submit(), card)
    farm.finish(farm.submit(config(DepthU=[8], PrefetchGlobalRead=[0, 1])), card)
    records = kernel_records(farm, 2)
    make_old(farm, 1)
    if first_is_deleted:
        keeper.delete_job(1, dry_run=False)
    keeper.prune("30d", dry_run=False)
    assert kernel_records(farm, 2) == records
    assert sum(bool(row.samples_ns) for row in stored(farm, 1)) == len(stored(farm, 2)) == 8
    make_old(farm, 2)
    assert keeper.prune("30d", dry_run=False).measurements == 8
    assert not any(row.samples_ns for row in stored(farm, 1))
    with farm.database.read() as connection:
        pruned = trials.of_target(connection, stored(farm, 2)[0].target_id, farm.job(2).winners[0].kernel_hash)
    assert [each.samples_ns for each in pruned] == [[each.time_ns] for each in pruned]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_request_that_may_mean_less_than_it_says_removes_nothing(farm, client_for):
    admin = client_for("admin")
    farm.finish(farm.submit(), farm.card())
    make_old(farm, 1)
    rows = stored(farm, 1)
    for age in "90", "6m", "6M ":
        assert "Write it in days" in admin.post("/prunings", params={"older_than": age}).json()["detail"]
    for method, path in ("DELETE", "/jobs/1"), ("POST", "/prunings?older_than=1d"), ("POST", "/devices/1/retire"):
        assert "goes into the query" in admin.request(method, path, json={"dry_run": True}).json()["detail"]
    assert stored(farm, 1) == rows


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_job_that_is_deleted_while_it_is_read_is_in_no_export_or_release(farm, monkeypatch):
    card, best_of_jobs = farm.card(), winners.best_of_jobs

    def delete_first(connection, job_ids):
        Housekeeping(farm.database).delete_job(job_ids[-1], dry_run=False)
        return best_of_jobs(connection, job_ids)

    for data_type in "sdh":
        farm.finish(farm.submit(config(data_type=data_type, DepthU=[8])), card)
    monkeypatch.setattr(winners, "best_of_jobs", delete_first)
    with pytest.raises(NotFound, match="job 2 has been deleted"):
        exports.export(farm.database, [1, 2], "logic")
    with pytest.raises(NotFound, match="job 3 has been deleted"):
        farm.release(jobs=[1, 3])


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_kernel_of_ones_own_release_can_be_revoked_after_its_job_is_deleted(farm, client_for):
    owner, job = client_for("submitter"), farm.finish(farm.submit(), farm.card())
    owner.post("/releases", json={}).raise_for_status()
    owner.delete("/jobs/1").raise_for_status()
    asked = {"kernel": job.winners[0].kernel_hash, "reason": "NaN"}
    assert "a release of first" in client_for("submitter", "second").post("/revocations", json=asked).text
    assert owner.post("/revocations", json=asked).json()["releases"] == [1]


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_a_job_is_not_deleted_while_it_or_its_retiming_runs(farm, client_for):
    client, card = client_for("submitter"), farm.card()
    job_id = farm.submit()
    assert "has not ended. Cancel it first" in client.delete("/jobs/1").json()["detail"]
    farm.finish(job_id, card)
    again = submitting.submit(farm.farm, "first", *submitting.retiming_of(farm.farm, job_id))
    assert "job 2 is timing the finalists of job 1" in client.delete("/jobs/1").json()["detail"]
    farm.finish(again, card)
    assert [client.delete("/jobs/1").status_code for _ in range(2)] == [200, 404]

    # The command that ran this one is gone, and nobody can cancel it.
    submission, environment = config_submission("a", config(), None), queries.device(farm.database, card.id).details
    abandoned = submitting.submit(farm.farm, "first", submission, JobOptions(), local=environment)
    assert client.delete(f"/jobs/{abandoned}").status_code == 200


def test_a_retired_device_leaves_the_fleet_and_keeps_its_results_and_its_quarantine(farm, client_for):
    admin, card = client_for("admin"), farm.card()
    done = farm.finish(farm.submit(), card)
    waiting = farm.submit(config(data_type="d"))
    farm.tick()
    assert "Stop its worker" in admin.post("/devices/1/retire").json()["detail"]

    def fall_silent():
        with farm.database.write() as connection:
            connection.execute(schema.devices.update().values(seen_at=1000))

    def states(query=""):
        return [each["state"] for each in admin.get(f"/devices{query}").json()["items"]]

    fall_silent()
    preview = admin.post("/devices/1/retire?dry_run=true").json()
    assert (preview["measurements"], preview["stranded_jobs"], states()) == (
        len(stored(farm, 1)),
        [waiting],
        ["offline"],
    )
    admin.post("/devices/1/retire").raise_for_status()
    assert (states(), states("?state=retired"), farm.job(1)) == ([], ["retired"], done)
    assert "none enrolled" in farm.job(waiting).waiting_for

    farm.card().quarantine()
    fall_silent()
    admin.post("/devices/1/retire").raise_for_status()
    assert {each.doubt for each in farm.job(1).winners} == {"quarantined"}
    farm.card()
    assert states() == ["quarantined"]
