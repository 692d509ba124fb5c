"""What a token may do beyond its role, and the data of users' own kernels."""

import hashlib
import random

import pytest

from kernelfarm_kinds.gemm_kind.submission import config_submission
from kernelfarm_kinds.registry import kind_named
from kernelfarm_server import data_files, queries, submitting
from kernelfarm_server.access import LOCAL_USER, Caller
from kernelfarm_server.errors import Forbidden, NotFound
from kernelfarm_server.housekeeping import Housekeeping
from kernelfarm_server.store import data_pieces
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.jobs import MAX_DATA_BYTES, JobOptions
from kernelfarm_shared.views import JobFilter, Role
from tests.integration.server.simulation import config

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
SUBMISSION = config_submission("config.yaml", config(DepthU=[8]), None)


def path_of(content):
    return f"/data/{hashlib.sha256(content).hexdigest()}"


@on_sqlite
def test_an_admin_makes_limits_and_revokes_tokens(farm, client_for):
    admin, user = client_for("admin", "root"), client_for(None)
    made = admin.post("/tokens", json={"name": "ann", "role": "submitter", "max_priority": 3, "expires": "1d"}).json()
    user.headers["Authorization"] = f"Bearer {made.pop('token')}"
    assert admin.get("/tokens").json()[-1] == made
    assert (made["own_kernels"], made["expires_at"] > made["created_at"]) == (False, True)
    assert admin.post("/tokens", json={"name": "gpu", "role": "worker", "own_kernels": True}).status_code == 422

    refusal = user.post("/jobs?priority=4", content=config())
    assert (refusal.status_code, "above this token's ceiling of 3" in refusal.text) == (403, True)
    assert user.post("/workloads/jobs?priority=4&type=S", content="m,n,k\n8,8,8\n").status_code == 403
    urgent = farm.finish(farm.submit(priority=900), farm.card())
    assert user.post(f"/jobs/{urgent.id}/retime").json()["options"]["priority"] == 3
    admin.patch(f"/tokens/{made['id']}", json={"max_priority": 4}).raise_for_status()
    request = {"url": "/jobs?priority=4", "content": config(), "headers": {"Idempotency-Key": "night"}}
    accepted = user.post(**request).raise_for_status().json()["id"]
    # A script that is run again must learn of the job that is running, whatever has changed since.
    admin.patch(f"/tokens/{made['id']}", json={"max_priority": 0}).raise_for_status()
    assert user.post(**request).json()["id"] == accepted

    assert admin.delete("/tokens?name=ann").json() == {"revoked": 1}
    assert user.get("/jobs").status_code == 401


@on_sqlite
def test_users_code_takes_the_right_to_it_whoever_asks_and_however(farm, monkeypatch):
    monkeypatch.setattr(type(kind_named("gemm")), "runs_users_code", True)
    card, allowed = farm.card(), Caller("ann", Role.SUBMITTER, own_kernels=True)
    done = farm.finish(submitting.submit(farm.farm, allowed, SUBMISSION, JobOptions()), card)
    for caller in (Caller("root", Role.ADMIN), Caller("ann", Role.SUBMITTER), "ann"):
        for request in (SUBMISSION, JobOptions()), submitting.retiming_of(farm.farm, done.id):
            with pytest.raises(Forbidden, match="--own-kernels"):
                submitting.submit(farm.farm, caller, *request)
    environment = queries.device(farm.database, card.id).details
    assert submitting.submit(farm.farm, "local", SUBMISSION, JobOptions(), local=environment) == 2


def test_data_is_uploaded_by_its_hash_and_within_the_limit(farm, client_for):
    author = client_for("submitter", own_kernels=True)
    for content in (random.Random(0).randbytes((5 << 20) + 1), b""):
        path = path_of(content)
        assert client_for("admin").put(path, content=content).status_code == 403
        assert "Nothing was stored" in author.put(path, content=b"other").json()["detail"]
        assert (author.head(path).status_code, author.head(path_of(b"other")).status_code) == (404, 404)
        assert [author.put(path, content=content).status_code for _ in range(2)] == [204, 204]
        assert author.head(path).headers["content-length"] == str(len(content))
        assert author.get(path).content == data_files.get(farm.database, path.removeprefix("/data/")) == content
    answer = author.put(path, content=b"x", headers={"Content-Length": str(MAX_DATA_BYTES + 1)})
    assert (answer.status_code, answer.json()["detail"]) == (413, "the body is over the limit of 256 MiB")


def test_data_goes_only_to_those_with_the_right_to_own_kernels_and_to_the_workers_that_run_on_it(farm, client_for):
    needed, other = (data_files.put(farm.database, each) for each in (b"needed", b"other"))
    submitting.submit(farm.farm, LOCAL_USER, SUBMISSION.model_copy(update={"data": (needed,)}), JobOptions())
    card, worker = farm.card(), client_for("worker", "worker")
    farm.tick()
    assert worker.get(f"/data/{needed}").status_code == 403
    card.claim()
    assert (worker.get(f"/data/{needed}").content, worker.get(f"/data/{other}").status_code) == (b"needed", 403)
    refused = client_for("viewer", "worker"), client_for("submitter"), client_for("worker", "another")
    assert {each.request(how, f"/data/{needed}").status_code for each in refused for how in ("GET", "HEAD")} == {403}
    assert client_for("submitter", own_kernels=True).get(f"/data/{needed}").content == b"needed"


@on_sqlite
def test_an_upload_that_broke_off_is_not_served_and_can_be_sent_again(database):
    content = bytes(3 << 20)
    sha256 = hashlib.sha256(content).hexdigest()
    with database.write() as connection:
        data_pieces.begin(connection, sha256, len(content))
        data_pieces.add(connection, sha256, 0, content[: 1 << 20])
    with pytest.raises(NotFound):
        data_files.get(database, sha256)
    assert data_files.get(database, data_files.put(database, content)) == content


def test_data_lasts_as_long_as_a_job_needs_it(farm):
    card, keeper = farm.card(), Housekeeping(farm.database)
    own, shared, unused = (data_files.put(farm.database, each) for each in (b"own", b"shared", b"unused"))

    def submit(*digests):
        return submitting.submit(farm.farm, LOCAL_USER, SUBMISSION.model_copy(update={"data": digests}), JobOptions())

    def present():
        with farm.database.read() as connection:
            return [each for each in (own, shared, unused) if data_pieces.get(connection, each, 0)]

    with pytest.raises(InputError, match=f"needs: {'0' * 64}, {'1' * 64}\\. "):
        submit("1" * 64, own, "0" * 64)
    assert list(queries.every_job(farm.database, JobFilter())) == []
    first, second = (farm.finish(submit(*each), card).id for each in ((own, shared), (shared,)))
    assert keeper.prune("1d", dry_run=False).data_files == 0
    assert (keeper.prune("0.001s", dry_run=False).data_bytes, present()) == (6, [own, shared])
    assert (keeper.delete_job(first, dry_run=False).data_bytes, present()) == (3, [shared])
    assert (keeper.delete_job(second, dry_run=False).data_bytes, present()) == (6, [])
