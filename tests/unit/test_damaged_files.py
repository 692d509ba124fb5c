"""However logic, tuner JSON or a CLBlast header is damaged, the answer is a result or an error that names its place."""

import json
import re

import yaml
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from kernelfarm_kinds.clblast.database import merged
from kernelfarm_kinds.clblast.header_writing import in_layout, with_row
from kernelfarm_kinds.clblast.headers import DEVICE_TYPES, Layout, Row, read_entry
from kernelfarm_kinds.clblast.tuner_reader import read_tuner_files
from kernelfarm_kinds.tensile.logic import rewritten
from kernelfarm_kinds.tensile.logic_reader import read_logic
from kernelfarm_kinds.tensile.merging import merge
from kernelfarm_kinds.tensile.our_logic import retiming_config, shrunk_logic
from kernelfarm_shared.errors import InputError
from tests.unit.clblast.results import section, tuner_json
from tests.unit.library.winners import winners_among
from tests.unit.tensile.test_logic import LARGE, SMALL, ours, tensiles
from tests.unit.tensile.test_mutations import FRAGMENTS, places_in

SEEDED = settings(max_examples=250, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))

WORDS = st.sampled_from([*FRAGMENTS, "9" * 400, "1e-320", "-.inf", "NaN", "!!bool ", "!!timestamp ", "/*", "//", "\\"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 70) | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=5,
)

OURS = ours(
    *winners_among([{"DepthU": 2}, {"DepthU": 4}], [SMALL, LARGE], lambda x, size: abs(9 * x["DepthU"] - size[0]))
)
THEIRS = tensiles([SMALL, [0, 1.5]], [[*LARGE, 64, 64, 64, 70], [1, 2]], solutions=[{}, {"DepthU": 8}], tail=[None] * 4)
LOGIC = [OURS.content, b"# Licence\n" + yaml.safe_dump(THEIRS.items).encode()]
TUNER = json.dumps(tuner_json({(1, 64, 1): 2.0, (4, 128, 2): 1.0}), indent=1).encode()
HEADER = merged({}, [section({(1, 64, 1): 1.0})]).files["xaxpy/xaxpy_32.hpp"]


@st.composite
def with_damaged_text(draw, content):
    if draw(st.booleans()):
        start = draw(st.integers(0, len(content)))
        end = draw(st.sampled_from([start, start + 1, start + 40, len(content)]))
        return content[:start] + draw(st.binary(max_size=4)) + content[end:]
    words = re.split(r"(\W)", content.decode())
    places = [place for place, word in enumerate(words) if word.strip()]
    for place in draw(st.lists(st.sampled_from(places), min_size=1, max_size=2)):
        words[place] = draw(WORDS)
    return "".join(words).encode()


@st.composite
def with_damaged_value(draw, content, dump):
    document = yaml.load(content, yaml.CSafeLoader)
    places = list(places_in(document))
    parent, key = places[draw(st.integers(0, len(places) - 1))]
    if draw(st.integers(0, 3)):
        parent[key] = draw(VALUES)
    else:
        del parent[key]
    return dump(document).encode()


def damaged(content, dump):
    return with_damaged_text(content) | with_damaged_value(content, dump)


def read_or_located(read, content):
    try:
        return read("file", content)
    except InputError as error:
        mistakes = error.mistakes
    assert all(each.file == "file" and each.line >= 1 for each in mistakes)
    return None


@SEEDED
@given(st.one_of(damaged(each, lambda document: yaml.dump(document, Dumper=yaml.CSafeDumper)) for each in LOGIC))
@example(OURS.content.replace(b"DepthU: 2", b"DepthU: .inf"))
@example(re.sub(rb"- \[0, [0-9.]+\]", b"- [0, 1.0e-320]", OURS.content))
@example(LOGIC[1].replace(b"\n- Batched", b"\n- !!set\n  Batched"))
def test_logic_that_is_read_can_be_merged_shrunk_and_read_again(content):
    if logic := read_or_located(read_logic, content):
        files = merge([logic, OURS, THEIRS], "base", mix=True).files
        again = [read_logic("again", rewritten(shrunk_logic(each, 0.5))) for each in files]
        assert {row.size for each in again for row in each.rows} == {row.size for row in logic.rows} | {
            row.size for each in (OURS, THEIRS) for row in each.rows
        }
        if any(each.ours for each in logic.solutions):
            assert b"BenchmarkProblems" in retiming_config([logic], None)


@SEEDED
@given(damaged(TUNER, json.dumps))
def test_tuner_json_gives_a_row_or_is_named(content):
    sections, unusable = read_tuner_files({"file": content})
    assert len(sections) + len(unusable) == 1
    assert all(each.file == "file" for each in unusable.values())
    for each in sections:
        rows = read_entry("", merged({}, sections).files[f"xaxpy/xaxpy_{each.precision}.hpp"]).rows
        assert {row.values for row in rows} == {each.winner}
        assert (Row(each.place, each.winner) in rows) == (each.device.type in DEVICE_TYPES)


@SEEDED
@given(with_damaged_text(HEADER))
def test_a_header_that_is_read_takes_a_row_and_keeps_its_own(content):
    if entry := read_or_located(read_entry, content):
        row = Row(section({(1,): 1.0}, name="new").place, (7,) * len(entry.names))
        changed = in_layout("xaxpy", with_row(entry, row), Layout.LEGACY)
        assert (entry.content, [each for each in changed.rows if each != row]) == (content, entry.rows)
        assert row in changed.rows
