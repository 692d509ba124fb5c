import json

import pytest

from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.tensile.config import read_config
from kernelfarm_kinds.tensile.document import config_text
from kernelfarm_kinds.tensile.parameters import PARAMETERS
from tests.needs import corpus


@pytest.fixture(scope="module")
def configs():
    paths = sorted((corpus() / "corpus/tensile/configs").iterdir())
    return {path.name: read_config(path.name, config_text(path.name, path.read_bytes())) for path in paths}


def as_tensile_writes_it(problem_type, key):
    size = Size.of(problem_type, key)
    dimensions = [size.m, size.n, size.batch, size.k] if problem_type.batched else [size.m, size.n, size.k]
    return [*dimensions, size.d.leading, size.c.leading, size.a.leading, size.b.leading]


def test_every_real_config_gives_the_groups_that_tensile_finds(configs):
    expected = json.loads((corpus() / "corpus/tensile/expected.json").read_text())["configs"]
    assert len(expected) == 120
    for name, facts in expected.items():
        groups = configs[name].groups
        assert [(each.problem_type.name, each.forks.permutations, len(each.sizes)) for each in groups] == [
            (each["problem_type"], each["fork_permutations"], each["num_distinct_sizes"]) for each in facts["groups"]
        ], name
        for group, group_facts in zip(groups, facts["groups"], strict=True):
            sizes = [as_tensile_writes_it(group.problem_type, key) for key in group.sizes]
            sizes = sizes or [None]
            assert sizes[0] == group_facts["first_size"], name
            # A last size that repeats an earlier one is listed where it first stood.
            repeats = group_facts["num_sizes"] > group_facts["num_distinct_sizes"]
            assert group_facts["last_size"] in (sizes if repeats else sizes[-1:]), name


def test_every_parameter_of_tensile_is_known_with_its_legal_values():
    facts = json.loads((corpus() / "facts/tensile-parameters.json").read_text())
    ours = "Path", "AsyncCopy", "BypassLds", "LateCopy", "RepackA", "RepackB", "WarpLanesM", "WarpgroupColumns"
    ours += ("VectorTypeHint",)
    assert set(PARAMETERS) == {*facts, *ours, "ClusterShape", "PingPong", "TransposeTile", "TrimEdges"}
    for name, fact in facts.items():
        legal = fact["legal"]
        if isinstance(legal, dict):
            legal = [end for ends in legal["ranges"] for end in ends]
        for value in [] if isinstance(legal, str) else legal:
            assert PARAMETERS[name].accepts(tuple(value) if isinstance(value, list) else value), (name, value)
