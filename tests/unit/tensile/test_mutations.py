"""However a real config is damaged, the answer is a plan or a located error."""

import json
import re

import pytest
import yaml
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from kernelfarm_kinds.tensile.config import read_config
from kernelfarm_kinds.tensile.document import config_text
from kernelfarm_kinds.tensile.parameters import PARAMETERS
from kernelfarm_kinds.tensile.plan import plan_config
from kernelfarm_shared.architectures import ARCHITECTURES
from kernelfarm_shared.errors import InputError
from tests.needs import corpus
from tests.unit.tensile.configs import config_with

SEEDED = settings(max_examples=300, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))

FRAGMENTS = [
    *("", "0", "-1", "1", "3", "96", "1e9", "0.5", ".inf", "99999999999999999999", "True", "null", "'x'", "é", "="),
    *("[]", "[[]]", "{}", "[0]", "{0: 1}", "[", "]", "{", ":", "-", ",", "\t", "\n", "\r", "#", '"', "? ", "|"),
    *("&a", "*a", "<<", "!!set", "!!null", "!!int", "!x", "---", '"\\ud800"', '"\\0"', "\x85", "\u2028", "\ufeff"),
]
NAMES = st.sampled_from(["Groups", "Exact", "Range", "sizes", "stridesD", "ProblemSizes", "JoinParameters", "DepthU"])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 70) | st.floats() | st.text(max_size=3) | NAMES,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(NAMES, inner, max_size=2),
    max_leaves=8,
)


@pytest.fixture(scope="module")
def samples():
    paths = [*(corpus() / "reference").glob("*.yaml"), *(corpus() / "corpus/tensile/configs").iterdir()]
    return [path.read_text() for path in sorted(paths) if path.stat().st_size < 4000]


def assert_planned_or_located(content, architecture="sm_90"):
    try:
        config = read_config("a.yaml", config_text("a.yaml", content))
    except InputError as error:
        assert all(each.file == "a.yaml" and each.line >= 1 for each in error.mistakes[:100])
        return
    rules = sum(group.forks.permutations for group in config.groups) < 500
    planned = json.loads(json.dumps(plan_config(config, ARCHITECTURES[architecture], rules=rules)))
    assert planned["groups"]
    for group in planned["groups"] if rules else ():
        assert group["permutations"] == group["kernels"] + group["duplicates"] + sum(group["rejected"].values())


@SEEDED
@given(data=st.data())
def test_replaced_words(samples, data):
    words = re.split(r"(\W)", data.draw(st.sampled_from(samples)))
    places = [place for place, word in enumerate(words) if word.strip()]
    for place in data.draw(st.lists(st.sampled_from(places), min_size=1, max_size=3)):
        words[place] = data.draw(st.sampled_from(FRAGMENTS))
    assert_planned_or_located("".join(words).encode())


@SEEDED
@given(data=st.data())
def test_replaced_bytes(samples, data):
    content = data.draw(st.sampled_from(samples)).encode()
    start = data.draw(st.integers(0, len(content)))
    end = data.draw(st.sampled_from([start, start + 1, start + 40, len(content)]))
    assert_planned_or_located(content[:start] + data.draw(st.binary(max_size=4)) + content[end:])


def places_in(parent):
    for key, child in parent.items() if isinstance(parent, dict) else enumerate(parent):
        yield parent, key
        if isinstance(child, dict | list):
            yield from places_in(child)


@SEEDED
@given(data=st.data())
def test_replaced_values(samples, data):
    document = yaml.load(data.draw(st.sampled_from(samples)), yaml.CSafeLoader)
    places = list(places_in(document))
    parent, key = places[data.draw(st.integers(0, len(places) - 1))]
    parent[key] = data.draw(VALUES)
    assert_planned_or_located(yaml.dump(document, Dumper=yaml.CSafeDumper).encode())


def counts(*highest):
    return st.tuples(*(st.integers(1, high) for high in highest))


@SEEDED
@given(
    instruction=st.just(()) | counts(256, 256, 256, 16) | counts(256, 256, 256, 16, 2, 64, 64, 8, 8),
    tile=counts(16, 16),
    group=st.sampled_from([(16, 16, 1), (1, 32, 1), (64, 1, 4), (1, 1, 96), (4, 1, 256)]),
    others=st.dictionaries(st.sampled_from(sorted(PARAMETERS)), st.integers(-3, 8), max_size=2),
    data_type=st.sampled_from(["s", "d", "h", "h, HighPrecisionAccumulate: 1", "z"]),
    architecture=st.sampled_from(sorted(ARCHITECTURES)),
)
def test_parameters_that_nobody_would_combine(instruction, tile, group, others, data_type, architecture):
    entry = {"MatrixInstruction": instruction, "ThreadTile": tile, "WorkGroup": group, **others}
    text = config_with(problem=f"Batched: 1, DataType: {data_type}", fork=f"Groups: [[{json.dumps(entry)}]]")
    assert_planned_or_located(text.encode(), architecture)
