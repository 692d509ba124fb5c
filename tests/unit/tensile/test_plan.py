import itertools
import json
from collections import Counter
from pathlib import Path

import pytest
import typer
from typer.testing import CliRunner

from kernelfarm.commands.plan import plan
from kernelfarm_kinds.gemm.space import GemmSpace
from kernelfarm_kinds.tensile.config import read_config
from kernelfarm_kinds.tensile.plan import plan_config
from kernelfarm_shared.architectures import ARCHITECTURES, GENERIC
from kernelfarm_shared.spaces import Rejection
from tests.needs import corpus
from tests.unit.tensile.configs import config_with, read

QUICKSTART = Path(__file__).parents[3] / "examples/quickstart.yaml"


def run_plan(*arguments):
    app = typer.Typer()
    app.command()(plan)
    return CliRunner().invoke(app, list(map(str, arguments)))


def test_the_counts_are_those_of_trying_every_permutation():
    config = read(
        fork="ThreadTile: [[4, 4], [2, 2], [4, 4]], VectorWidth: [-1, 2, 4], DepthU: [8, 512], StaggerU: [0, 4, 8], "
        "Groups: [[{LdsPadA: 1, BufferLoad: 0}, {LdsPadA: 1}, {DepthU: 16}], [{NonTemporalA: 1}, {}]]"
    )
    (group,) = config.groups
    space = GemmSpace(group.problem_type, GENERIC, group.sizes, group.forks.axes)
    resolved = [space.resolve(point) for point in itertools.product(*(range(len(axis.values)) for axis in space.axes))]
    passed = [each for each in resolved if not isinstance(each, Rejection)]

    (planned,) = plan_config(config, GENERIC)["groups"]

    assert planned["permutations"] == len(resolved) == 324
    assert (planned["kernels"], planned["duplicates"]) == (len(set(passed)), len(passed) - len(set(passed)))
    assert planned["rejected"] == Counter(each.rule for each in resolved if isinstance(each, Rejection))
    assert len(planned["rejected"]) == 2


def test_a_staged_group_counts_its_fork_product_and_lists_its_stages_apart():
    stages = "BenchmarkForkParameters: [VectorWidth: [1, 2, 4]]\n      JoinParameters: [MacroTile]"
    planned = plan_config(read(fork="DepthU: [8, 16]", group=stages), GENERIC)
    (group,) = planned["groups"]
    assert (group["permutations"], group["kernels"], group["duplicates"]) == (2, 2, 0)
    assert group["stages"] == [
        {"section": "BenchmarkForkParameters", "parameters": ["VectorWidth"], "permutations": 3},
        {"section": "JoinParameters", "parameters": ["MacroTile"], "permutations": 1},
    ]


@pytest.mark.parametrize("empty", ["", "[]"])
def test_an_empty_retired_key_makes_no_stage(empty):
    planned = plan_config(read(group=f"JoinParameters: {empty}"), GENERIC)
    assert "stages" not in planned["groups"][0]
    assert planned["notes"] == []


def test_the_notes_name_what_has_no_effect_and_who_computes_a_matrix_tile():
    config = read(fork="StaggerU: [0], Groups: [[{SourceSwap: 1, MatrixInstruction: [32, 32, 2, 1, 1, 1, 1, 2, 2]}]]")
    ignored, on_cpu = plan_config(config, GENERIC)["notes"]
    assert "no effect here: SourceSwap, StaggerU" in ignored
    assert "the vector path computes that tile" in on_cpu
    assert "mma or wgmma" in plan_config(config, ARCHITECTURES["sm_90"])["notes"][1]


@pytest.mark.parametrize("architecture", ARCHITECTURES.values(), ids=ARCHITECTURES)
@pytest.mark.parametrize(
    ("name", "permutations"), [("hgemm-source", [48] * 8), ("hgemm-dot2", [1]), ("f8b8-matrix", [64] * 6)]
)
def test_each_group_of_a_reference_config_has_kernels(name, permutations, architecture):
    config = read_config(name, (corpus() / f"reference/{name}.yaml").read_text())
    groups = plan_config(config, architecture)["groups"]
    assert [group["permutations"] for group in groups] == permutations
    for group in groups:
        assert group["kernels"] > 0
        assert group["permutations"] == group["kernels"] + group["duplicates"] + sum(group["rejected"].values())


def test_the_command_writes_a_line_for_each_file_even_after_a_refusal(tmp_path):
    (tmp_path / "bad.yaml").write_text(config_with(fork="DepthV: [8]"))
    files = [f"{tmp_path}/./bad.yaml", str(tmp_path / "missing.yaml"), str(tmp_path), str(QUICKSTART)]

    result = run_plan(*files, "--json", "--no-rules")

    bad, missing, folder, good = lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.exit_code == 2
    assert [line["file"] for line in lines] == files
    assert "bad.yaml:5: unknown parameter 'DepthV'" in bad["error"]
    assert "cannot read it" in missing["error"]
    assert "cannot read it" in folder["error"]
    assert {"kernels", "duplicates", "rejected"}.isdisjoint(good["groups"][0])


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_all_of_the_quickstart_runs_everywhere(architecture):
    result = run_plan(QUICKSTART, "--arch", architecture)
    assert result.exit_code == 0
    assert "16 permutations = 16 kernels + 0 duplicates + 0 rejected" in result.stdout
    assert "3 sizes: 512x512x512, 2048x32x256, 100x60x75:32" in result.stdout
