import hashlib

from kernelfarm_kinds.releases.archive import unpack
from kernelfarm_server.exports import export
from kernelfarm_server.releasing import Releases
from tests.integration.server.simulation import config, usual_time


def rows_of(client, number):
    (table,) = (x for x in unpack("", client.get(f"/releases/{number}/archive").content).tables if x.rows)
    return table, table.rows


def test_a_release_is_numbered_and_keeps_its_bytes_and_a_slower_one_must_be_allowed(farm, client_for):
    client, card = client_for("submitter"), farm.card()
    assert client.post("/releases", json={}).status_code == 409
    first = farm.finish(farm.submit(), card).id
    made = client.post("/releases", json={"note": "first"}).json()
    assert (made["number"], made["jobs"], made["sizes"], made["kernels"]) == (1, [first], 2, 1)
    assert [(row.time_ns, row.high_ns) for row in rows_of(client, 1)[1]] == [(995, 995)] * 2

    worse = farm.finish(farm.submit(config([(64, 64, 1, 64)], DepthU=[16]), fresh=True), card).id
    preview = client.post("/release-previews", json={"jobs": [worse]}).json()
    assert [(each["verdict"], each["new_ns"]) for each in preview["changes"]] == [("slower", 1075), ("dropped", None)]
    assert "slower than release 1" in client.post("/releases", json={}).json()["detail"]
    assert client.post("/releases", json={"allow_slower": True}).json()["number"] == 2
    back = client.get("/releases/1/changes-since/2").json()
    assert (back["unchanged"], [each["verdict"] for each in back["changes"]]) == (1, ["faster"])
    table, rows = rows_of(client, 2)
    assert rows[1].others_ns == {rows[0].kernel: usual_time(table.kernels[rows[0].kernel].solution)}

    assert hashlib.sha256(client.get("/releases/1/archive").content).hexdigest() == made["sha256"]
    assert client.get("/releases/3").status_code == 404
    assert client_for("viewer").post("/releases", json={}).status_code == 403


def test_a_revoked_kernel_flags_its_releases_and_gives_way_to_the_runner_up(farm, client_for):
    client = client_for("submitter")
    farm.finish(farm.submit(), farm.card())
    client.post("/releases", json={})
    before, (row, _) = rows_of(client, 1)
    for kernel in (row.kernel, before.general):
        assert client.post("/revocations", json={"kernel": kernel[:12], "reason": "NaN"}).json()["releases"] == [1]
    assert client.post("/revocations", json={"kernel": "0" * 12, "reason": "NaN"}).status_code == 404

    client.post("/releases", json={})
    after, rows = rows_of(client, 2)
    assert [row.time_ns for row in rows] == [1000, 1000]
    assert not after.kernels.keys() & {row.kernel, before.general}
    flags = [each["revoked"] for each in client.get("/releases").json()["items"]]
    assert flags == [{}, {row.kernel: "NaN", before.general: "NaN"}]
    notes = export(farm.database, [1], "logic").notes
    assert "2 of 2 sizes hold a kernel that has been revoked; a release leaves it out" in notes


def test_a_cold_time_is_not_held_against_a_warm_one(farm, client_for):
    client = client_for("submitter")
    farm.finish(farm.submit(), card := farm.card())
    client.post("/releases", json={})
    farm.finish(farm.submit(config(DepthU=[4]), cache="cold", fresh=True), card)
    assert client.post("/releases", json={}).status_code == 409
    client.post("/releases", json={"allow_slower": True})
    assert [row.cold for row in rows_of(client, 2)[1]] == [True, True]
    assert {each.verdict for each in Releases(farm.database).compare(1, 2).changes} == {"incomparable"}
