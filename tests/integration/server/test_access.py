import re

import pytest

from kernelfarm_server import dispatch, queries
from kernelfarm_server.access import revoke_tokens
from kernelfarm_server.store import schema
from tests.integration.server.simulation import config, enrolment

ROLES = [None, "viewer", "submitter", "worker", "admin"]
READERS, SUBMITTERS, WORKERS = {"viewer", "submitter", "admin"}, {"submitter", "admin"}, {"worker", "admin"}
READ = """/jobs /jobs/{job_id} /jobs/{job_id}/progress /jobs/{job_id}/events /jobs/{job_id}/exports/{export_format}
/devices /devices/{device_id} /devices/{device_id}/calibrations /measurements /winners /kernels/{name} /explain
/jobs.{table} /devices.{table} /measurements.{table} /winners.{table}
/untrusted-kernels /projects
/revocations /releases /releases/{number} /releases/{number}/archive /releases/{number}/changes-since/{old}"""
SUBMIT = "/jobs /jobs/{job_id}/retime /jobs/{job_id}/pause /jobs/{job_id}/resume /jobs/{job_id}/cancel"
WORK = "/devices /devices/{device_id}/heartbeat /devices/{device_id}/claims /batches/{batch_id}/reports"
ALLOWED = {
    ("get", "/healthz"): set(ROLES),
    ("get", "/metrics"): READERS,
    ("post", "/api/v1/plans"): READERS,
    ("post", "/api/v1/release-previews"): READERS,
    ("post", "/api/v1/workloads"): READERS,
    ("post", "/api/v1/workloads/jobs"): SUBMITTERS,
    ("post", "/api/v1/releases"): SUBMITTERS,
    ("post", "/api/v1/revocations"): SUBMITTERS,
    ("delete", "/api/v1/revocations/{kernel}"): SUBMITTERS,
    ("post", "/api/v1/devices/{device_id}/release"): {"admin"},
    ("patch", "/api/v1/jobs/{job_id}"): SUBMITTERS,
    # No token here has the right to its own kernels.
    ("put", "/api/v1/data/{sha256}"): set(),
    **{(method, "/api/v1/data/{sha256}"): {"admin"} for method in ("get", "head")},
    **{(method, "/api/v1/tokens"): {"admin"} for method in ("get", "post", "delete")},
    ("patch", "/api/v1/tokens/{token_id}"): {"admin"},
    ("delete", "/api/v1/jobs/{job_id}"): SUBMITTERS,
    ("post", "/api/v1/devices/{device_id}/retire"): {"admin"},
    ("post", "/api/v1/prunings"): {"admin"},
    **{("get", f"/api/v1{path}"): READERS for path in READ.split()},
    **{("post", f"/api/v1{path}"): SUBMITTERS for path in SUBMIT.split()},
    **{("post", f"/api/v1{path}"): WORKERS for path in WORK.split()},
}


def test_every_route_with_every_role_and_with_none(client_for):
    paths = client_for(None).get("http://127.0.0.1/openapi.json").json()["paths"]
    assert {(method, path) for path, methods in paths.items() for method in methods} == set(ALLOWED)
    for role in ROLES:
        client = client_for(role)
        for (method, path), allowed in ALLOWED.items():
            filled = path.replace("{table}", "csv").replace("{sha256}", "7" * 64)
            answer = client.request(method, "http://127.0.0.1" + re.sub("{.*?}", "7", filled))
            if role in allowed:
                assert answer.status_code in (200, 404, 422), (role, path)
            else:
                assert answer.status_code == (403 if role else 401), (role, path)
                assert answer.headers["content-type"] == "application/problem+json"


def test_tokens_are_stored_hashed_and_end_by_expiry_or_revocation(client_for, database):
    lasting, expired = client_for("viewer", "lasting"), client_for("viewer", lifetime_seconds=-1)
    with database.read() as connection:
        assert lasting.headers["authorization"][10:] not in str(connection.execute(schema.tokens.select()).all())
    assert (lasting.get("/jobs").status_code, expired.get("/jobs").status_code) == (200, 401)
    revoke_tokens(database, "lasting")
    assert lasting.get("/jobs").status_code == 401


@pytest.mark.parametrize("action", ["pause", "resume", "cancel"])
def test_a_submitter_controls_only_their_own_jobs(farm, client_for, action):
    path = f"/jobs/{farm.submit(owner='first')}/{action}"
    callers = ("submitter", "second"), ("submitter", "first"), ("admin", "third")
    assert [client_for(*each).post(path).status_code for each in callers] == [403, 200, 200]


def test_a_worker_cannot_touch_anothers_device_or_batch(farm, client_for):
    card = farm.card()
    farm.submit()
    farm.tick()
    batch, other = card.claim(), client_for("worker", "other")
    assert other.post("/devices", json=enrolment().model_dump(mode="json")).json()["id"] != card.id
    requests = {
        f"/devices/{card.id}/claims": {"versions": dispatch.VERSIONS.model_dump()},
        f"/devices/{card.id}/heartbeat": {},
        f"/batches/{batch.id}/reports": {"fencing_token": batch.fencing_token},
    }
    for path, body in requests.items():
        assert other.post(path, json=body).status_code == 403
        assert client_for("worker", "worker").post(path, json=body).is_success


def test_a_body_past_the_limit_is_refused_with_or_without_its_length(client_for):
    client, large = client_for("submitter"), config() + b" " * (4 << 20)
    for content in (large, iter([large])):
        answer = client.post("/jobs", content=content)
        assert (answer.status_code, answer.json()["detail"]) == (413, "the body is over the limit of 4 MiB")


def test_an_event_stream_ends_with_its_token(farm, client_for, monkeypatch):
    client, job_id, read = client_for("viewer", "leaver"), farm.submit(), queries.job_progress

    def read_and_then_revoke(database, job_id):
        monkeypatch.setattr(queries, "job_progress", read)
        revoke_tokens(database, "leaver")
        return read(database, job_id)

    monkeypatch.setattr(queries, "job_progress", read_and_then_revoke)
    events = client.get(f"/jobs/{job_id}/events?seconds=5").text.split("\n\n")
    assert [each[:5] for each in events] == ["data:", ""]


def test_a_waiting_claim_gets_no_batch_once_its_token_has_ended(farm, client_for, monkeypatch):
    client, card, claim = client_for("worker", "worker"), farm.card(), dispatch.claim

    def claim_and_then_revoke(*arguments):
        monkeypatch.setattr(dispatch, "claim", claim)
        nothing = claim(*arguments)
        revoke_tokens(farm.database, "worker")
        farm.submit()
        farm.tick()
        return nothing

    monkeypatch.setattr(dispatch, "claim", claim_and_then_revoke)
    asked = {"versions": dispatch.VERSIONS.model_dump(), "wait_seconds": 5}
    assert client.post(f"/devices/{card.id}/claims", json=asked).status_code == 204
    assert card.claim()
