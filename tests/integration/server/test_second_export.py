"""A second export into a folder keeps no earlier row that the farm has stopped trusting."""

import json

import pytest

from kernelfarm.local_records import LocalRecords
from kernelfarm.records import export_into
from kernelfarm_kinds.clblast.headers import read_entry
from kernelfarm_kinds.library_files import load_tables
from kernelfarm_kinds.releases.tables import Table
from kernelfarm_server import dispatch
from kernelfarm_shared.distrust import Distrust
from kernelfarm_shared.protocol import Heartbeat
from tests.integration.server.simulation import config
from tests.integration.server.test_clblast import WITH_CLBLAST, submit
from tests.integration.server.test_trust import revoke

SMALL, MIDDLE, LARGE = ((side, side, 1, side) for side in (16, 32, 64))

on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


def export(farm, job, folder, export_format):
    return "\n".join(export_into(folder, LocalRecords(farm.database), job, [job.id], [export_format]).notes)


def tables_in(folder):
    stored = [each for path in folder.glob("*/c/tables.json") for each in json.loads(path.read_text())]
    return list(map(Table.model_validate, stored)) or load_tables(folder)


def rows_in(folder):
    """Returns the depths of each size's kernel and of its rivals."""
    return {
        row.size: [table.kernels[key].solution["DepthU"] for key in (row.kernel, *row.others_ns)]
        for table in tables_in(folder)
        for row in table.rows
    }


def by_size(task, solution):
    return 1000 + abs(solution["DepthU"] - task.size[0] // 4)


@pytest.mark.parametrize("export_format", ["logic", "c"])
@pytest.mark.parametrize(
    ("doubt", "left"),
    [
        (None, {SMALL: [4, 8], MIDDLE: [8, 4]}),
        ("revoked", {MIDDLE: [8]}),
        ("wrong", {MIDDLE: [8]}),
        ("wrong as a rival", {SMALL: [4, 8], MIDDLE: [8]}),
        ("quarantined", {}),
        ("retimed", {SMALL: [4, 8], MIDDLE: [8, 4]}),
    ],
)
def test_an_untrusted_kernel_loses_its_rows_and_its_times(farm, tmp_path, export_format, doubt, left):
    card, folder, content = farm.card(by_size), tmp_path / "out", config([SMALL, MIDDLE], DepthU=[4, 8])
    first = farm.finish(farm.submit(content), card)
    export(farm, first, folder, export_format)
    if doubt == "revoked":
        revoke(farm, first.winners[0].kernel_hash)
    elif doubt in ("wrong", "wrong as a rival"):
        again = config([SMALL if doubt == "wrong" else MIDDLE], DepthU=[4])
        farm.finish(farm.submit(again, fresh=True), farm.card(lambda *_: "wrong_result"))
    elif doubt:
        card.quarantine()
        card = farm.card(by_size, slot="1")
    if doubt == "retimed":
        farm.finish(farm.submit(content), card)
    notes = export(farm, farm.finish(farm.submit(config([LARGE], DepthU=[16])), card), folder, export_format)
    assert rows_in(folder) == left | {LARGE: [16]}
    assert (f"drops {2 - len(left)} row" in notes) == (len(left) < 2)


@pytest.mark.parametrize(("revoked", "left"), [(0, {SMALL: [4, 8], MIDDLE: [8, 4]}), (1, {MIDDLE: [8]}), (2, {})])
def test_a_revoked_kernel_leaves_the_logic_file_of_another_type(farm, tmp_path, revoked, left):
    card, folder = farm.card(by_size), tmp_path / "out"
    first = farm.finish(farm.submit(config([SMALL, MIDDLE], DepthU=[4, 8])), card)
    export(farm, first, folder, "logic")
    for each in first.winners[:revoked]:
        revoke(farm, each.kernel_hash)
    export(farm, farm.finish(farm.submit(config([LARGE], "d", DepthU=[16])), card), folder, "logic")
    assert (rows_in(folder), list(folder.rglob("*~"))) == (left | {LARGE: [16]}, [])


def test_another_types_revoked_general_kernel_leaves_the_c_export(farm, tmp_path):
    card, folder = farm.card(), tmp_path / "out"
    export(farm, farm.finish(farm.submit(), card), folder, "c")
    general = next(table.general for table in farm.release() if table.rows)
    revoke(farm, general)
    export(farm, farm.finish(farm.submit(config(data_type="d")), card), folder, "c")
    assert not any(general in table.kernels for table in tables_in(folder))
    assert [bool(table.general) for table in tables_in(folder) if table.rows] == [True, True]


def test_revoked_parameters_leave_the_override_header(farm, tmp_path):
    card, folder = farm.card(lambda _, each: 1000 + sum(each.values()), clblast=WITH_CLBLAST), tmp_path / "out"
    first = farm.finish(submit(farm, "xgemv", "pad"), card)
    export(farm, first, folder, "clblast-override")
    revoke(farm, next(each.kernel_hash for each in first.winners if "WGS1" in each.solution))
    assert "drops 1 row" in export(farm, farm.finish(submit(farm, "copy"), card), folder, "clblast-override")
    header = next(folder.glob("*/*.h")).read_text()
    assert [f'{{"{family}", 32' in header for family in ("Xgemv", "Pad", "Copy")] == [False, True, True]


def test_another_devices_revoked_row_leaves_the_database_header_with_its_defaults(farm, tmp_path):
    card, folder = farm.card(lambda _, each: 1000 + sum(each.values()), clblast=WITH_CLBLAST), tmp_path / "out"
    first = farm.finish(submit(farm, "xgemv"), card)
    export(farm, first, folder, "clblast")
    revoke(farm, first.winners[0].kernel_hash)
    dispatch.heartbeat(farm.farm, "worker", card.id, Heartbeat(state="offline"))
    device = WITH_CLBLAST.clblast.device.model_copy(update={"name": "Other"})
    other = WITH_CLBLAST.model_copy(update={"clblast": WITH_CLBLAST.clblast.model_copy(update={"device": device})})
    card = farm.card(lambda _, each: 1000 + abs(each["WGS1"] - 64) + each["WPT1"], slot="1", model="B", clblast=other)
    export(farm, farm.finish(submit(farm, "xgemv", on=["B"]), card), folder, "clblast")
    rows = read_entry("", (folder / "xgemv/xgemv_32.hpp").read_bytes()).rows
    assert ({row.place.name for row in rows}, {row.values for row in rows}) == ({"Other", None}, {(64, 1)})


@on_sqlite
@pytest.mark.parametrize("second_format", ["logic", "c"])
def test_the_c_project_and_the_logic_of_a_folder_name_the_same_winners(farm, tmp_path, second_format):
    card, folder = farm.card(by_size), tmp_path / "out"
    first = farm.finish(farm.submit(config([SMALL, MIDDLE], DepthU=[8])), card)
    for each in ("logic", "c"):
        export(farm, first, folder, each)
    export(farm, second := farm.finish(farm.submit(config([SMALL], DepthU=[4])), card), folder, second_format)
    winners = {SMALL: second.winners[0].kernel_hash, MIDDLE: first.winners[1].kernel_hash}
    for tables in (tables_in(folder), load_tables(folder)):
        assert {row.size: row.kernel for table in tables for row in table.rows} == winners
    assert winners[SMALL] in next(folder.glob("*/c/tables.c")).read_text()


@on_sqlite
def test_the_override_header_follows_the_database_headers_of_its_folder(farm, tmp_path):
    for best, export_format in ((64, "clblast-override"), (128, "clblast")):
        card = farm.card(
            lambda _, each, best=best: 1000 + abs(each["WGS1"] - best) + each["WPT1"], clblast=WITH_CLBLAST
        )
        export(farm, farm.finish(submit(farm, "xgemv", fresh=True), card), tmp_path / "out", export_format)
    assert "{128, 1}" in next(tmp_path.glob("out/*/*.h")).read_text()


@on_sqlite
@pytest.mark.parametrize(
    ("export_format", "file"), [("c", "*/c/tables.c"), ("clblast", "xgemv/*_32.hpp"), ("clblast-override", "*/*.h")]
)
def test_a_revoked_kernel_leaves_a_file_that_the_export_has_nothing_for(farm, tmp_path, export_format, file):
    card = farm.card(lambda _, each: 1000 + each.get("WGS1", 0) + each.get("WPT1", 0), clblast=WITH_CLBLAST)
    folder, jobs = tmp_path / "out", [farm.finish(each, card) for each in (farm.submit(), submit(farm, "xgemv"))]
    first, second = jobs if export_format == "c" else jobs[::-1]
    export(farm, first, folder, export_format)
    [path], revoked = folder.glob(file), first.winners[0].kernel_hash
    text = {"c": revoked, "clblast": "Params{ 32, 1,", "clblast-override": "{32, 1}"}[export_format]
    assert text in path.read_text()
    revoke(farm, revoked)
    assert "as no longer trusted" in export(farm, second, folder, second.export_formats[0])
    assert (text in path.read_text(), list(folder.rglob("*~"))) == (False, [])


def test_the_api_lists_untrusted_kernels(farm, client_for):
    [first, second] = farm.finish(farm.submit(), farm.card()).winners
    revoke(farm, first.kernel_hash)
    answer = client_for("viewer").get("/untrusted-kernels", params={"kind": "gemm", "environment": first.environment})
    distrust = Distrust.model_validate(answer.json())
    assert distrust.revoked == {first.kernel_hash}
    assert [(x.kernel_hash, set(x.sizes)) for x in distrust.kernels] == [(first.kernel_hash, {first.size, second.size})]
