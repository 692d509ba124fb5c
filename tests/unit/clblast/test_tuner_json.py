import json

import pytest

from kernelfarm_kinds.clblast.subject import Subject
from kernelfarm_kinds.clblast.tuner_json import read_tuner_files, tuner_files
from kernelfarm_shared.environment import Environment
from kernelfarm_shared.errors import InputError
from tests import needs
from tests.unit.clblast.test_spaces import architecture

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
    [section] = read_tuner_files({path.name: path.read_bytes()})
    assert section.winner_time == min(each["time"] for each in theirs["results"])
    subject = Subject.of(section.family, section.precision)
    timings = [(dict(zip(subject.family.names, values, strict=True)), time) for values, time in section.times]
    ours = json.loads(tuner_files(subject, size or (int(theirs["arg_n"]),), ENVIRONMENT, timings)[path.name])
    assert ours.keys() == theirs.keys()
    for key in theirs:
        if key.startswith("arg_") or key in ("kernel_family", "precision", "best_kernel"):
            assert ours[key] == theirs[key]
    assert sorted(map(str, ours["results"])) == sorted(map(str, theirs["results"]))


def test_xdot_becomes_two_files_whose_winners_join_again():
    timings = [({"WGS1": 64, "WGS2": 32}, 3.0), ({"WGS1": 128, "WGS2": 64}, 0.0001), ({"WGS1": 64, "WGS2": 64}, 2.0)]
    files = tuner_files(Subject.of("xdot", 64), (1000,), ENVIRONMENT, timings)
    assert json.loads(files["clblast_xdot_2_64.json"])["results"][0]["time"] == 0.001
    assert [each.winner for each in read_tuner_files(files)] == [(128, 64)]
    with pytest.raises(InputError, match="needs both of its files"):
        read_tuner_files(dict([files.popitem()]))


@pytest.mark.parametrize("content", [b"", b"[]", b'{"kernel_family": "xaxpy"}', b"\xff"])
def test_other_files_are_refused_by_name(content):
    with pytest.raises(InputError, match=r"a\.json: it is not the JSON of a CLBlast tuner"):
        read_tuner_files({"a.json": content})
