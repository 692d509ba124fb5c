"""Kinds, environments and devices are independent of each other."""

import pytest

from kernelfarm_kinds.gemm_kind.kind import GemmKind
from kernelfarm_kinds.registry import KINDS
from kernelfarm_server import dispatch, metrics, submitting
from kernelfarm_shared.jobs import JobOptions
from tests.integration.server.simulation import config, enrolment


class OnThirdDriver(GemmKind):
    def submission(self, name, content, sizes):
        return super().submission(name, content, sizes).model_copy(update={"kind": "third"})

    def runs_in(self, environment):
        return environment.driver == "3"


def enrol_with_drivers(farm, *drivers):
    environments = [enrolment(driver=each).environments[0] for each in drivers]
    dispatch.enrol(farm.farm, "worker", enrolment().model_copy(update={"environments": environments}))
    return [each.name for each in environments]


def test_a_device_serves_each_of_its_environments_until_it_enrols_without_it(farm, monkeypatch):
    monkeypatch.setitem(KINDS, "third", OnThirdDriver())
    card, third = farm.card(), KINDS["third"].submission("config.yaml", config(), None)
    names = enrol_with_drivers(farm, "1", "2", "3", "4")
    job = farm.finish(submitting.submit(farm.farm, "first", third, JobOptions()), card)
    assert (job.kind, job.state, [run.environment for run in job.runs]) == ("third", "done", [names[2]])
    assert b'kernelfarm_devices{model="Card A",state="ready"} 1.0' in metrics.exposition(farm.database)

    enrol_with_drivers(farm, "1", "2", "1")
    later = submitting.submit(farm.farm, "first", third, JobOptions())
    farm.tick()
    assert (farm.job(later).waiting_for, card.claim()) == (GemmKind.wanted_device, None)


@pytest.mark.parametrize(
    ("query", "body", "same_as"),
    [
        ("kind=gemm", config(), ""),
        ("kind=clblast", b'\xef\xbb\xbf{"families": ["xgemv"], "precisions": ["d"]}', "clblast=xgemv&precision=d"),
    ],
    ids=["gemm", "clblast"],
)
def test_naming_the_kind_makes_the_same_request(client_for, query, body, same_as):
    client, key = client_for("submitter"), {"Idempotency-Key": "same"}
    named = client.post(f"/jobs?{query}", content=body, headers=key)
    usual = client.post(f"/jobs?{same_as}", content=b"" if same_as else body, headers=key)
    assert (named.status_code, usual.status_code, usual.json()["id"]) == (201, 201, named.json()["id"])


def test_a_bad_request_for_a_kind_says_what_to_send(client_for):
    client = client_for("submitter")
    for query, cause in {
        "kind=fft": "unknown kind 'fft'. Choose from gemm, clblast",
        "kind=gemm&type=S": "Give no type",
        "kind=clblast": 'JSON such as {"families"',
    }.items():
        answer = client.post(f"/jobs?{query}", content=config())
        assert (answer.status_code, cause in answer.json()["detail"]) == (422, True)
