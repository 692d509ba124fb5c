"""A second export into a folder."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from kernelfarm.export_folder import HASHES_FILE, LOCK_FILE, add_export, locked, write_export
from kernelfarm_kinds.clblast.database import merged
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.library_files import load_logic, load_tables
from kernelfarm_kinds.registry import kind_named
from kernelfarm_kinds.releases.selection import Call, Selector
from kernelfarm_shared.distrust import Distrust
from kernelfarm_shared.spaces import Export
from tests.acceptance.commands import kernelfarm
from tests.servers import KERNELFARM, environment_with
from tests.unit.clblast.results import read_database, section
from tests.unit.library.winners import under, winner, winners_among

SMALL, MIDDLE, LARGE = ((side, side, 1, side) for side in (8, 32, 64))


def add(exported, folder):
    return add_export(exported, folder, lambda *_: Distrust())


def export(folder, *winners, export_format="logic"):
    return add(kind_named("gemm").export(export_format, winners), folder)


def depths(folder):
    return {row.size: each.kernels[row.kernel].solution["DepthU"] for each in load_tables(folder) for row in each.rows}


def backups(folder):
    return {path.name: path.read_bytes() for path in folder.rglob("*~")}


def test_other_sizes_keep_their_rows_and_the_new_row_goes_in_although_it_is_slower(tmp_path):
    export(tmp_path, winner(SMALL, DepthU=2), winner(MIDDLE, 100, DepthU=2))
    written = export(tmp_path, winner(MIDDLE, 900, DepthU=8, job=2), winner(LARGE, DepthU=8, job=2))
    assert (depths(tmp_path), backups(tmp_path)) == ({SMALL: 2, MIDDLE: 8, LARGE: 8}, {})
    assert written.notes[-1].endswith("keeps 1 row of other sizes from an earlier export")


def test_each_row_keeps_its_conditions_and_no_rival_of_other_conditions(tmp_path):
    warm = winners_among(
        [{"DepthU": 2}, {"DepthU": 4}], [SMALL, LARGE], lambda each, size: abs(each["DepthU"] * 9 - size[0])
    )
    export(tmp_path, *warm)
    written = export(tmp_path, under(winner(SMALL, 900, DepthU=8), cache="cold"))
    [table] = (each for each in load_tables(tmp_path) if each.rows)
    assert {row.size: (row.conditions.cache, row.others_ns) for row in table.rows} == {
        SMALL: ("cold", {}),
        LARGE: ("warm", {}),
    }
    assert "under other conditions" in written.notes[-1]


@pytest.mark.parametrize("name", ["a.yaml", "z.yaml"])
def test_of_two_files_with_other_names_library_takes_the_later_jobs_row(tmp_path, name):
    path = export(tmp_path, winner(SMALL, 100, DepthU=2)).paths[0]
    path.rename(path.with_name(name))
    export(tmp_path, winner(SMALL, 900, DepthU=8, job=2))
    [table] = (each for each in load_tables(tmp_path) if each.rows)
    assert Selector(table).choose(Call(Size.of(table.problem_type, SMALL))).stored.solution["DepthU"] == 8


def test_the_c_export_keeps_other_sizes_and_types_too(tmp_path):
    first, second = [winner(SMALL, DepthU=2), winner(MIDDLE, letters="D")], [winner(LARGE, DepthU=8)]
    for winners in (first, second):
        export(tmp_path / "apart", *winners, export_format="c")
    export(tmp_path / "together", *first, *second, export_format="c")
    [apart], [together] = ((tmp_path / name).glob("*/c/tables.c") for name in ("apart", "together"))
    assert sorted(apart.read_text().splitlines()) == sorted(together.read_text().splitlines())
    assert not backups(tmp_path)


def test_clblasts_headers_keep_other_devices_and_precisions(tmp_path):
    add(merged({}, [section({(1, 64, 1): 1.0}, name="A"), section({(2, 64, 1): 1.0}, precision=64)]), tmp_path)
    add(merged({}, [section({(4, 64, 1): 9.0}, name="B")]), tmp_path)
    entries = read_database(tmp_path)["xaxpy"]
    assert [(row.place.name, row.values[0]) for row in entries[32].rows] == [("A", 1), ("B", 4), *[(None, 1)] * 3]
    assert {row.values[0] for row in entries[64].rows} == {2}
    assert not backups(tmp_path)


def test_a_device_that_is_tuned_again_takes_its_default_rows_along(tmp_path):
    for values in ((1, 64, 1), (4, 64, 1)):
        add(merged({}, [section({values: 1.0})]), tmp_path)
    assert {row.values for row in read_database(tmp_path)["xaxpy"][32].rows} == {(4, 64, 1)}


@pytest.mark.parametrize(("edit", "rows"), [(b"# Checked by Ada\n", 2), (b"[", 1)])
def test_an_edited_logic_file_is_copied_before_it_changes(tmp_path, edit, rows):
    path = export(tmp_path, winner(SMALL)).paths[0]
    path.write_bytes(edited := edit + path.read_bytes())
    written = export(tmp_path, winner(LARGE))
    assert backups(tmp_path) == {f"{path.name}.~1~": edited}
    assert (len(load_logic(tmp_path)[0].rows), f"{path.name}.~1~" in written.notes[-1]) == (rows, True)


def test_a_file_that_we_did_not_write_is_never_destroyed(tmp_path):
    path = tmp_path / "report.html"
    path.write_bytes(b"mine")
    for content in (b"first", b"second"):
        write_export(Export({path.name: content}, ()), tmp_path)
    (tmp_path / HASHES_FILE).write_text("damaged")
    write_export(Export({path.name: b"third"}, ()), tmp_path)
    assert (path.read_bytes(), backups(tmp_path)) == (
        b"third",
        {"report.html.~1~": b"mine", "report.html.~2~": b"second"},
    )


def test_an_edit_stays_where_there_is_nothing_new_but_a_kernel_is_put_back(tmp_path):
    same = Export({"c/example.c": b"ours", "kernels/a.cl": b"timed"}, ())
    for path in write_export(same, tmp_path).paths:
        path.write_bytes(b"edited")
    assert [path.read_bytes() for path in write_export(same, tmp_path).paths] == [b"edited", b"timed"]
    assert backups(tmp_path) == {"a.cl.~1~": b"edited"}


def test_a_merge_into_a_given_folder_changes_the_base_where_it_lies(tmp_path):
    base = export(tmp_path / "base", winner(SMALL, DepthU=2)).paths[0]
    export(tmp_path / "new", winner(LARGE, DepthU=8))
    kernelfarm("logic", "merge", tmp_path / "base", tmp_path / "new", "--out", tmp_path / "base")
    assert list((tmp_path / "base").rglob("*.yaml")) == [base]
    assert (depths(tmp_path / "base"), backups(tmp_path)) == ({SMALL: 2, LARGE: 8}, {})


def test_exports_at_the_same_moment_keep_each_others_rows(tmp_path):
    winners = [winner((side, side, 1, side), DepthU=2) for side in range(1, 7)]
    with ThreadPoolExecutor(len(winners)) as pool:
        list(pool.map(lambda each: export(tmp_path, each), winners))
    assert (depths(tmp_path), backups(tmp_path)) == ({each.size: 2 for each in winners}, {})


def test_a_merge_in_place_reads_its_base_only_when_the_folder_is_its_own(tmp_path):
    base, new = tmp_path / "base", tmp_path / "new"
    export(base, winner(SMALL, DepthU=2))
    export(new, winner(LARGE, DepthU=8))
    command = [*KERNELFARM, "logic", "merge", base, new, "--out", base]
    with locked(base):
        merging = subprocess.Popen(command, env=environment_with(), stderr=subprocess.PIPE, text=True)
        assert merging.stderr.readline().startswith(f"Waiting for another command that writes to {base}.")
        export(base, winner(MIDDLE, DepthU=4))
    merging.communicate(timeout=60)
    assert depths(base) == {SMALL: 2, MIDDLE: 4, LARGE: 8}


def test_the_lock_of_a_command_that_was_killed_holds_up_no_export(tmp_path):
    script = "import os, pathlib, sys; from kernelfarm.export_folder import locked\n"
    script += "with locked(pathlib.Path(sys.argv[1])): os._exit(0)"
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
    assert (tmp_path / LOCK_FILE).exists()
    export(tmp_path, winner(SMALL, DepthU=2))
    assert (depths(tmp_path), (tmp_path / LOCK_FILE).exists()) == ({SMALL: 2}, False)


def test_a_merge_renames_a_file_that_version_0_1_0_named_after_the_configs_card(tmp_path):
    path = export(tmp_path / "old", winner(SMALL, DepthU=2)).paths[0]
    labelled = path.read_bytes().replace(b"- hip\n- fallback\n", b"- navi21\n- gfx1030\n")
    path.rename(path.with_name(path.name.replace("hip", "navi21"))).write_bytes(labelled)
    kernelfarm("logic", "merge", tmp_path / "old", "--out", tmp_path / "new")
    [logic] = load_logic(tmp_path / "new")
    assert (logic.file, list(logic.items[1:3])) == (str(tmp_path / "new" / path.name), ["hip", "fallback"])
    assert depths(tmp_path / "new") == {SMALL: 2}
