import hashlib

import pytest

from kernelfarm_kinds.releases.archive import unpack
from kernelfarm_server.exports import export
from tests.acceptance.commands import kernelfarm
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
    client = client_for("admin")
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
    assert notes[-1].startswith("Sizes given to the best trusted kernel, as job 1's best is not trusted: its kernel is")
    assert notes[-1].count("fp32 NT at ") == 2


def revocation(client, kernel):
    return client.post("/revocations", json={"kernel": kernel, "reason": "NaN"})


def test_only_an_admin_revokes_what_others_rely_on(farm, client_for):
    first, second, card = client_for("submitter"), client_for("submitter", "second"), farm.card()
    [own, _] = farm.finish(farm.submit(config(DepthU=[4])), card).winners
    [shared, _] = farm.finish(farm.submit(config(DepthU=[8])), card).winners
    farm.finish(farm.submit(config(DepthU=[8]), owner="second"), card)
    usual = config(ThreadTile=[[4, 4]], DepthU=[8], VectorWidth=[1], PrefetchGlobalRead=[0])
    [general, _] = farm.finish(farm.submit(usual), card).winners
    first.post("/releases", json={})
    assert general.kernel_hash == rows_of(first, 1)[0].general

    assert "is in a job or a release of first, so only an admin" in revocation(second, own.kernel_hash).json()["detail"]
    assert [revocation(first, each.kernel_hash).status_code for each in (shared, general, own)] == [403, 403, 200]
    assert revocation(client_for("admin", "root"), shared.kernel_hash).status_code == 200


def test_revocations_are_listed_and_undone(farm, client_for):
    first, second, admin = client_for("submitter"), client_for("submitter", "second"), client_for("admin", "root")
    kernel = farm.finish(farm.submit(), farm.card()).winners[0].kernel_hash
    path = f"/revocations/{kernel[:12]}"
    for undoer in (first, admin):
        revocation(first, kernel)
        assert [(x["kernel"], x["owner"]) for x in client_for("viewer").get("/revocations").json()] == [
            (kernel, "first")
        ]
        assert [each.delete(path).status_code for each in (second, undoer, undoer)] == [403, 200, 404]
    assert admin.get("/revocations").json() == []
    assert {row.kernel for table in farm.release() for row in table.rows} == {kernel}


def test_revoking_general_kernels_does_not_end_a_types_releases(farm, client_for):
    farm.finish(farm.submit(), farm.card())
    generals = []
    for _ in range(5):
        generals.append(next(table.general for table in farm.release() if table.rows))
        revocation(client_for("admin"), generals[-1])
    assert len(set(generals)) == 5


@pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)
def test_the_commands_revoke_list_and_restore(farm, tmp_path):
    kernel = farm.finish(farm.submit(), farm.card()).winners[0].kernel_hash

    def release(*arguments, status=0):
        return kernelfarm("release", *arguments, "--data", tmp_path, status=status)[0]

    release("revoke", kernel[:12], "--reason", "NaN")
    assert [(each["kernel"], each["reason"]) for each in release("revocations")] == [(kernel, "NaN")]
    assert release("restore", kernel[:12].upper())["kernel"] == kernel
    assert "no kernel" in release("restore", kernel, status=2)["error"]
