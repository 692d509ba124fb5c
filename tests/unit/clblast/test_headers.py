import codecs
import difflib
import random
import re

import pytest

from kernelfarm.export_folder import write_export
from kernelfarm.header_files import read_headers, refuse_to_lose_rows
from kernelfarm_kinds.clblast.database import default_values, merged
from kernelfarm_kinds.clblast.families import FAMILIES
from kernelfarm_kinds.clblast.header_writing import empty_entry, with_row
from kernelfarm_kinds.clblast.headers import Layout, read_entry
from kernelfarm_shared.errors import InputError
from tests import needs
from tests.acceptance.commands import kernelfarm
from tests.unit.clblast.results import read_database, section, tuner_file

TUNED = section({(4, 512, 1): 1.0, (1, 64, 1): 2.0})


@pytest.fixture
def upstream():
    return needs.corpus() / "corpus" / "clblast" / "database"


def below_banner(content):
    return content.split(b"\n", 8)[8]


def changed_lines(base, *sections):
    before, after = merged(base, []).files, merged(base, sections).files
    assert before.keys() == after.keys()
    differences = (difflib.ndiff(*(each[name].decode().splitlines() for each in (before, after))) for name in after)
    return [" ".join(line.split()) for lines in differences for line in lines if line[0] in "+-"]


def test_only_the_header_with_a_new_row_changes_and_it_keeps_its_banner(upstream):
    base = read_headers(upstream)
    files = merged(base.database, [TUNED], indexes=base.indexes).files
    theirs = {name: (upstream / "kernels" / name).read_bytes() for name in files}
    assert len(files) == 21
    assert [name for name in files if files[name] != theirs[name]] == ["xaxpy/xaxpy_32.hpp"]
    assert files["xaxpy/xaxpy_32.hpp"].split(b"\n")[:9] == theirs["xaxpy/xaxpy_32.hpp"].split(b"\n")[:9]


def test_rows_that_are_added_one_by_one_give_upstreams_own_text(upstream):
    theirs = read_database(upstream)["xaxpy"][64]
    ours = empty_entry(FAMILIES["xaxpy"], 64, Layout.CURRENT)
    for row in random.Random(1).sample(theirs.rows, len(theirs.rows)):
        ours = with_row(ours, row)
    # Upstream sorts a few names before it strips them, so only whole vendors are in the same order.
    assert sorted(below_banner(ours.content).splitlines()) == sorted(below_banner(theirs.content).splitlines())
    assert [row.place[:2] for row in ours.rows] == [row.place[:2] for row in theirs.rows]
    nvidias = [[row for row in each.rows if row.place.vendor == "NVIDIA"] for each in (ours, theirs)]
    assert nvidias[0] == nvidias[1]


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_a_merge_in_place_keeps_the_users_banners_comments_and_line_ends(tmp_path, line_end):
    def as_saved(content):
        content = b"/* Our licence. \xa9 */\n" + below_banner(content).replace(b"0 } },", b"0 } }, // checked")
        return codecs.BOM_UTF8 + content.replace(b"\n", line_end)

    base = merged({}, [section({(1, 64, 1): 1.0}, name="A100"), section({(2, 64, 1): 1.0}, precision=64)]).files
    before = {tmp_path / name: as_saved(content) for name, content in base.items()}
    (tmp_path / "xaxpy").mkdir()
    for path, content in before.items():
        path.write_bytes(content)
    results = tuner_file(tmp_path / "clblast_xaxpy_32.json", {(4, 512, 1): 1.0})
    kernelfarm("clblast", "merge", tmp_path, "--tuner-json", results, "--out", tmp_path)

    assert {path for path in tmp_path.rglob("*") if path.is_file()} == {*before, results}
    [changed] = (path for path in before if path.read_bytes() != before[path])
    lines = changed.read_bytes().split(line_end)
    [added] = (line for line in lines if b'Name{"NVIDIA H100' in line)
    assert (changed.name, b"Params{ 4, 512, 1, 0" in added) == ("xaxpy_32.hpp", True)
    assert line_end.join(line for line in lines if line != added) == before[changed]


def test_another_layout_keeps_the_banners(tmp_path):
    for name, content in merged({}, [TUNED]).files.items():
        (tmp_path / name.replace("xaxpy/", "")).write_bytes(b"// Ours\n" + below_banner(content))
    base = read_headers(tmp_path)
    files = merged(base.database, [], Layout.LEGACY, base.indexes).files
    assert all(content.startswith(b"// Ours\n\n") for content in files.values())
    entry = read_entry("", files["xaxpy/xaxpy_32.hpp"])
    assert (len(files), entry.layout, entry.slots) == (6, Layout.LEGACY, 14)
    assert entry.rows == base.database["xaxpy"][32].rows


def test_a_row_goes_in_after_one_that_has_no_comma():
    content = merged({}, [TUNED]).files["xaxpy/xaxpy_32.hpp"]
    bare = read_entry("", re.sub(rb",(\s*})", rb"\1", content))
    last = section({(1, 64, 1): 1.0}, name="zed", vendor="zed"), section({(2, 64, 1): 1.0}, name="zed")
    clean, edited = (merged({"xaxpy": {32: each}}, last).files for each in (read_entry("", content), bare))
    assert read_entry("", edited["xaxpy/xaxpy_32.hpp"]) == read_entry("", clean["xaxpy/xaxpy_32.hpp"])


def test_headers_before_clblast_1_1_are_refused_as_such(tmp_path):
    (tmp_path / "copy.hpp").write_text('const Database::DatabaseEntry CopyHalf = { "Copy", Precision::kHalf, {} };')
    with pytest.raises(InputError, match=r"copy\.hpp: headers before CLBlast 1\.1"):
        read_headers(tmp_path)


def test_a_new_device_adds_only_its_row_and_its_architectures_default(upstream):
    values = "Params{ 4, 512, 1" + ", 0" * 13 + " } },"
    assert sorted(changed_lines(read_database(upstream), TUNED)) == [
        '+ { "SM9.0", {',
        f'+ {{ Name{{"NVIDIA H100 "}}, {values}',
        f"+ {{ kDeviceNameDefault , {values}",
        "+ } },",
    ]


def test_a_known_device_changes_only_its_row(upstream):
    known = section({(8, 2048, 8): 1.0}, name="NVIDIA GeForce RTX 4090", architecture="SM8.9")
    removed, added = changed_lines(read_database(upstream), known)
    assert removed.startswith('- { Name{"NVIDIA GeForce RTX 4090 "}')
    assert added.startswith('+ { Name{"NVIDIA GeForce RTX 4090 "}, Params{ 8, 2048, 8, 0')


def test_the_older_layout_round_trips_also_by_way_of_todays(tmp_path):
    folder = needs.corpus() / "reference" / "invert"
    original = read_database(folder)
    write_export(merged(original, [], Layout.CURRENT), tmp_path)
    assert (tmp_path / "invert" / "invert.cpp").exists()
    for export in (merged(original, []), merged(read_database(tmp_path), [], Layout.LEGACY)):
        assert sorted(export.files) == sorted(f"invert/{path.name}" for path in folder.iterdir())
        for name, content in export.files.items():
            theirs = (folder.parent / name).read_bytes()
            assert below_banner(content).split() == below_banner(theirs).split()


def test_without_a_base_every_precision_and_default_row_is_there(tmp_path):
    write_export(merged({}, [TUNED]), tmp_path)
    entries = read_database(tmp_path)["xaxpy"]
    assert [row.place[2:] for row in entries[32].rows] == [
        ("SM9.0", "NVIDIA H100"),
        ("SM9.0", None),
        *[("default", None)] * 2,
    ]
    assert [[row.values for row in entries[bits].rows] for bits in (16, 3232, 64, 6464)] == [[(4, 512, 1)]] * 4


def test_the_times_of_two_results_for_one_device_do_not_compete():
    export = merged({}, [section({(2, 64, 1): 0.5}), TUNED])
    assert {row.values for row in read_entry("", export.files["xaxpy/xaxpy_32.hpp"]).rows} == {(4, 512, 1)}
    assert export.notes[0].endswith("Its row is from (4, 512, 1). To use another, give only that: (2, 64, 1)")


@pytest.mark.parametrize(
    ("devices", "default"),
    [
        ([{(1,): 1, (2,): 1.1, (3,): 9}, {(1,): 20, (2,): 11, (3,): 10}], (2,)),
        ([{(1, 8): 1}, {(4, 2): 1}], (1, 2)),
        ([{(1,): 1, (2,): 2}, {(2,): 1}, {(3,): 1}], (2,)),
        # Two sets that two devices share outnumber the one that three share.
        ([{(1,): 1, (2,): 2, (3,): 3}, {(1,): 1, (2,): 2, (3,): 3}, {(1,): 1}, {(4,): 1}], (2,)),
    ],
)
def test_defaults_by_clblasts_method(devices, default):
    assert default_values([section(each) for each in devices]) == default


def test_headers_as_an_editor_saves_them_read_the_same():
    content = merged({}, [TUNED]).files["xaxpy/xaxpy_32.hpp"]
    saved = codecs.BOM_UTF8 + content.replace(b"\n", b" \r\n").replace(b"Params{", b"/* mine */ Params {").rstrip()
    assert read_entry("", saved) == read_entry("", content.replace(b"\n", b"\r")) == read_entry("", content)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (b"4, 512", b"4 512", "a.hpp:18: expected '}', not '512'"),
        (b"1, 0, 0", b"1, 0, 7", "a.hpp:18: this row must hold 3 values"),
        (b"} // namespace clblast", b"", "expected '}', not the end of the file"),
    ],
)
def test_a_damaged_header_is_refused_with_its_line(old, new, message):
    with pytest.raises(InputError, match=message):
        read_entry("a.hpp", merged({}, [TUNED]).files["xaxpy/xaxpy_32.hpp"].replace(old, new))


def test_results_for_other_parameters_than_the_headers_are_refused():
    entry = read_entry("", merged({}, [TUNED]).files["xaxpy/xaxpy_32.hpp"].replace(b'"WPT"', b'"OLD"'))
    with pytest.raises(InputError, match="has the parameters VW, WGS, OLD"):
        merged({"xaxpy": {32: entry}}, [TUNED])


def test_a_header_that_was_not_read_is_not_overwritten(tmp_path):
    write_export(merged({}, [section({(1, 64, 1): 1.0}, name="other")]), tmp_path)
    base = read_database(tmp_path)
    refuse_to_lose_rows(base, merged(base, [TUNED]), tmp_path)
    with pytest.raises(InputError, match="its rows would be lost"):
        refuse_to_lose_rows({}, merged({}, [TUNED]), tmp_path)


def test_a_merge_into_the_given_checkout_changes_the_headers_that_clblast_builds(tmp_path):
    checkout = tmp_path / "CLBlast"
    kernels = checkout / "src/database/kernels"
    write_export(merged({}, [section({(1, 64, 1): 1.0}, name="A100")]), kernels)
    results = tuner_file(tmp_path / "clblast_xaxpy_32.json", {(4, 512, 1): 1.0})
    kernelfarm("clblast", "merge", checkout, "--tuner-json", results, "--out", checkout)
    assert list(checkout.iterdir()) == [checkout / "src"]
    assert {row.values for row in read_database(kernels)["xaxpy"][32].rows if row.place.name} == {
        (1, 64, 1),
        (4, 512, 1),
    }
