"""Slips that would otherwise cost a second try, or lose input without a word."""

import pytest

from kernelfarm_kinds.gemm_kind.submission import config_submission, submitted_config
from kernelfarm_kinds.tensile.config import read_config
from kernelfarm_kinds.tensile.plan import plan_config
from kernelfarm_shared.architectures import ARCHITECTURES
from tests.unit.tensile.configs import config_with, mistake_with, mistakes_in, read


@pytest.mark.parametrize("name", ["BenchmarkProblems", "DataType", "ProblemSizes"])
def test_a_misspelt_required_name_gets_a_suggestion(name):
    mistakes = mistakes_in(config_with().replace(name, name[:-1]))
    assert any(each.endswith(f"'{name[:-1]}'. Did you mean '{name}'?") for each in mistakes)


def test_sizes_are_checked_after_a_wrong_type():
    mistakes = mistakes_in(config_with(problem="DataType: flaot, Batched: True", sizes="Exact: [1, 2, 3]"))
    assert [each.split(" ")[:3] for each in mistakes] == [
        ["a.yaml:3:", "unknown", "DataType"],
        ["a.yaml:6:", "Exact", "must"],
    ]


def test_a_repeated_key_gets_a_note_and_a_merged_one_does_not():
    config = read(sizes="{Exact: [1, 1, 1, 1],\n          Exact: [2, 2, 1, 2]}")
    assert config.groups[0].sizes == ((2, 2, 1, 2),)
    assert config.notes == ("a.yaml:6: this Exact is ignored, as the key comes again on line 7",)
    assert read_config("a.yaml", config_with(problem="<<: {DataType: d, Batched: True}, DataType: s")).notes == ()


def test_overlapping_inputs_get_a_note_and_a_broadcast_does_not():
    assert read(sizes="Exact: {sizes: [9, 7, 3, 5], stridesC: [1, 0, 0]}").notes == (
        "a.yaml:6: this size will be skipped, as the elements of C overlap: a stride of 0 must be at least 9",
    )
    assert read(sizes="Exact: {sizes: [9, 7, 3, 5], stridesC: [1, -1, 0]}").notes == ()


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"group": "JoinParameters: [Groups]"}, "Name the parameters that its entries set"),
        ({"fork": "CustomKernels: [a]"}, "hand-written AMD assembly"),
        ({"group": "\n---\na: 1"}, "a second YAML document"),
    ],
)
def test_the_message_names_the_cause(parts, cause):
    assert cause in mistake_with(**parts)


@pytest.mark.parametrize("architecture", ["gfx942", "gfx1100", "sm_80"])
def test_reading_ahead_changes_a_matrix_kernel(architecture):
    fork = "MatrixInstruction: [[16, 16, 16, 1, 1, 1, 1, 2, 2]], DepthU: [64], PrefetchLocalRead: [0, 1, 3]"
    config = read(problem="DataType: h, HighPrecisionAccumulate: True, Batched: True", fork=fork)
    (group,) = plan_config(config, ARCHITECTURES[architecture])["groups"]
    assert (group["kernels"], "vector" in group["paths"]) == (3, False)


@pytest.mark.parametrize("strides", ["[1, 7]", "[1, 8, 63]", "[1, 8, 0]"])
def test_one_size_whose_d_overlaps_costs_only_itself(strides):
    text = config_with(sizes=f"{{Exact: {{sizes: [8, 8, 2, 8], stridesD: {strides}}}}}, {{Exact: [4, 4, 1, 4]}}")
    config = read_config("a.yaml", text)
    assert (4, 4, 1, 4) in config.groups[0].sizes
    assert config.notes[0].startswith("a.yaml:6: this size will be skipped, as the elements of D overlap")
    assert submitted_config(config_submission("a.yaml", text.encode(), "2x3x5")).groups[0].sizes == ((2, 3, 1, 5),)
