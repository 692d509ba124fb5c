import codecs
import difflib

import pytest

from kernelfarm.files import write_export
from kernelfarm.header_files import read_database, refuse_to_lose_rows
from kernelfarm_kinds.clblast.database import default_values, merged
from kernelfarm_kinds.clblast.headers import Layout, read_entry
from kernelfarm_shared.errors import InputError
from tests import needs
from tests.unit.clblast.results import section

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


def test_upstreams_database_is_written_back_byte_for_byte(upstream):
    files = merged(read_database(upstream), []).files
    assert len(files) == 21
    for name, content in files.items():
        assert below_banner(content) == below_banner((upstream / "kernels" / name).read_bytes()), name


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


def test_of_two_drivers_the_faster_result_is_the_devices_row():
    content = merged({}, [section({(2, 64, 1): 0.5}), TUNED]).files["xaxpy/xaxpy_32.hpp"]
    assert read_entry("", content).rows[0].values == (2, 64, 1)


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
