import json

import pytest

from kernelfarm.header_files import read_tuner_results
from kernelfarm_kinds.clblast.database import merged
from kernelfarm_kinds.clblast.headers import read_entry
from kernelfarm_kinds.clblast.subject import Subject
from kernelfarm_kinds.clblast.tuner_json import tuner_files
from kernelfarm_kinds.clblast.tuner_reader import read_tuner_files
from kernelfarm_kinds.registry import kind_named
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.spaces import Submission, Timing, Winner
from tests import needs
from tests.unit.clblast.results import tuner_file, tuner_json
from tests.unit.clblast.test_spaces import architecture

CLBLAST = kind_named("clblast")
FACTS = "platform_vendor", "platform_version", "device_vendor", "device_core_clock", "device_extra_info"
PLAIN = architecture()
ENVIRONMENT = Environment(
    device_model="Card",
    device_type="gpu",
    compute_units=8,
    os="",
    driver="",
    compiler="",
    architecture=PLAIN.model_copy(
        update={"clblast": PLAIN.clblast.model_copy(update={"tuner_facts": tuple((each, "1") for each in FACTS)})}
    ),
)


@pytest.mark.parametrize(
    ("name", "size"), [("xaxpy", None), ("invert", (128, 64, 16)), ("xgemm_2", (128, 128, 1, 128))]
)
def test_a_stock_tuners_file_is_read_and_written_back_in_its_form(name, size):
    path = needs.corpus() / "corpus" / "clblast" / "tuner-json" / f"clblast_{name}_32.json"
    theirs = json.loads(path.read_bytes())
    [section] = read_tuner_files({path.name: path.read_bytes()}).sections
    assert dict(section.times)[section.winner] == min(each["time"] for each in theirs["results"])
    subject = Subject.of(section.family, section.precision)
    timings = [(dict(zip(subject.family.names, values, strict=True)), time) for values, time in section.times]
    ours = json.loads(tuner_files(subject, size or (int(theirs["arg_n"]),), ENVIRONMENT, timings, {})[path.name])
    assert ours.keys() == theirs.keys()
    for key in theirs:
        if key.startswith("arg_") or key in ("kernel_family", "precision", "best_kernel"):
            assert ours[key] == theirs[key]
    assert sorted(map(str, ours["results"])) == sorted(map(str, theirs["results"]))


def test_xdot_becomes_two_files_whose_winners_join_again():
    timings = [({"WGS1": 64, "WGS2": 32}, 3.0), ({"WGS1": 128, "WGS2": 64}, 0.0001), ({"WGS1": 64, "WGS2": 64}, 2.0)]
    files = tuner_files(Subject.of("xdot", 64), (1000,), ENVIRONMENT, timings, {})
    assert json.loads(files["clblast_xdot_2_64.json"])["results"][0]["time"] == 0.001
    assert [each.winner for each in read_tuner_files(files).sections] == [(128, 64)]
    [mistake] = read_tuner_files(dict([files.popitem()])).unusable.values()
    assert "needs both of its files" in mistake.message


def merged_row(*paths):
    sections, notes = read_tuner_results(paths)
    export = merged({}, sections)
    return read_entry("", export.files["xaxpy/xaxpy_32.hpp"]).rows[0].values, [*notes, *export.notes]


@pytest.mark.parametrize("small", ["a", "z"])
def test_a_smaller_size_does_not_win_by_its_shorter_time(tmp_path, small):
    tuner_file(tmp_path / small / "clblast_xaxpy_32.json", {(1, 64, 1): 0.01, (8, 128, 2): 0.02}, n=4096)
    tuner_file(tmp_path / "m" / "clblast_xaxpy_32.json", {(1, 64, 1): 6.0, (8, 128, 2): 2.0})
    row, [note] = merged_row(tmp_path)
    assert row == (8, 128, 2)
    assert note.index("n=4194304") < note.index("n=4096")


def test_another_clock_does_not_compete_and_a_second_run_does(tmp_path):
    first = tuner_file(tmp_path / "a.json", {(1, 64, 1): 1.0}, device_core_clock="1900")
    again = tuner_file(tmp_path / "b.json", {(2, 64, 1): 2.0}, device_core_clock="1900")
    slowed = tuner_file(tmp_path / "c.json", {(4, 64, 1): 3.0}, device_core_clock="900")
    assert merged_row(first, again) == ((1, 64, 1), [])
    row, [note] = merged_row(first, slowed)
    assert (row, "a.json" in note, "c.json" in note) == ((4, 64, 1), True, True)


GOOD = tuner_json({(1, 64, 1): 1.0})
UNUSABLE = {
    "cut off": json.dumps(GOOD, indent=1)[:-40].encode(),
    ":1: it is cut off or is no JSON": b"",
    "no kernel_family": b"[]",
    "precision: Field required": b'{"kernel_family": "xaxpy"}',
    "not UTF-8": json.dumps(GOOD).encode("utf-16"),
    "nested too deeply": b"[" * 100_000,
    "no family 'gemm_routine_single_size'": GOOD | {"kernel_family": "gemm_routine_single_size"},
    "old tuner, which does not name": {key: value for key, value in GOOD.items() if "clblast" not in key},
    "old tuner, as a result lacks WPT": GOOD | {"results": [{"time": 1, "parameters": {"VW": 1, "WGS": 64}}]},
    "Remove the Markdown fence": f"```json\n{json.dumps(GOOD)}\n```".encode(),
    "clblast_device_name holds a control character": GOOD | {"clblast_device_name": "Card\0"},
    "a result has PRECISION 32": GOOD | {"precision": "64"},
    "results: List should have at least 1": GOOD | {"results": []},
}


@pytest.mark.parametrize("cause", UNUSABLE)
def test_an_unusable_file_is_refused_by_itself_and_skipped_in_a_folder(tmp_path, cause):
    content = UNUSABLE[cause]
    (bad := tmp_path / "clblast_bad.json").write_bytes(
        json.dumps(content).encode() if type(content) is dict else content
    )
    for path in (bad, tmp_path):
        with pytest.raises(InputError, match=rf"clblast_bad\.json.*{cause}"):
            read_tuner_results([path])
    tuner_file(tmp_path / "renamed (1).JSON", {(2, 128, 4): 1.0})
    row, [note] = merged_row(tmp_path)
    assert (row, note.startswith(f"skipped {bad}"), cause in note) == ((2, 128, 4), True, True)


def exported_json(family, sets, size, cache="warm"):
    subject = Subject.of(family, 32)
    won = Winner(
        job=1,
        submission=Submission(kind="clblast", name="", definition={}),
        problem=subject.problem,
        size=size,
        environment=ENVIRONMENT,
        solution=sets[0],
        kernel=CLBLAST.kernel(subject.problem, sets[0], ENVIRONMENT.architecture),
        time_ns=1000,
        conditions=Timing(cache=cache).conditions(ENVIRONMENT.name, {}),
        timings=[(each, 1000 + at) for at, each in enumerate(sets)],
    )
    return CLBLAST.export("clblast-json", [won])


BLOCKS = [{"TRSV_BLOCK_SIZE": each} for each in (8, 16, 24, 32)]


@pytest.mark.parametrize(
    ("sets", "size", "cache", "reason"),
    [
        (BLOCKS, (1024,), "warm", None),
        (BLOCKS[:3], (1024,), "warm", "partial search"),
        (BLOCKS, (512,), "warm", "default sizes only"),
        (BLOCKS, (1024,), "cold", "warm cache"),
    ],
)
def test_only_a_whole_search_as_upstream_does_it_is_for_upstream(sets, size, cache, reason):
    export = exported_json("trsv_routine", sets, size, cache)
    [remark] = (json.loads(each).get("kernelfarm_not_for_upstream") for each in export.files.values())
    if reason:
        assert reason in remark
        assert "own database, leave out" in export.notes[0]
    else:
        assert (remark, export.notes) == (None, [])


def test_our_json_of_another_cache_does_not_compete():
    files = {
        cache: next(iter(exported_json("trsv_routine", sets, (1024,), cache).files.values()))
        for cache, sets in (("warm", BLOCKS), ("cold", BLOCKS[::-1]))
    }
    assert [each.winner for each in read_tuner_files(files).sections] == [(8,), (32,)]
