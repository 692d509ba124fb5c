import json
import random

import pytest

from kernelfarm_kinds.gemm.automatic import automatic_spaces
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.resolve import DEFAULTS
from kernelfarm_kinds.gemm.solution import HONOURED_PARAMETERS, PROMISES_BY_POSITION
from kernelfarm_kinds.tensile.candidates import group_space
from kernelfarm_shared.architectures import ARCHITECTURES, GENERIC
from kernelfarm_shared.spaces import Rejection
from tests.unit.tensile.configs import mistake_with, read


def space_of(architecture=GENERIC, **parts):
    config = read(**parts)
    return group_space(config, config.groups[0], architecture)


def axes_of(**parts):
    return {axis.name: axis.values for axis in space_of(**parts).axes}


def test_the_last_mention_wins_and_an_empty_list_is_the_default():
    axes = axes_of(common="DepthU: [4], VectorWidth: [1, 2], LdsPadA: [1]", fork="DepthU: [8, 16], LdsPadA: []")
    assert axes == {"DepthU": (8, 16), "VectorWidth": (1, 2)}


def test_a_space_has_no_repeated_values_and_no_axes_without_effect():
    fork = "PrefetchGlobalRead: [False, 0, True], StaggerU: [0, 32], Groups: [[{BufferLoad: 0}, {BufferLoad: 1}]]"
    assert read(fork=fork).groups[0].forks.permutations == 12
    assert axes_of(fork=fork) == {"PrefetchGlobalRead": (0, 1)}


def test_a_space_keeps_every_parameter_that_resolving_reads():
    # ScaleSums is for integer weights, which no config can name.
    assert {*DEFAULTS, *PROMISES_BY_POSITION} - {"ScaleSums"} == HONOURED_PARAMETERS


def test_the_entries_of_a_group_override_other_values():
    space = space_of(fork="Groups: [[{DepthU: 32, ThreadTile: [2, 2]}, {ThreadTile: [8, 8]}]], DepthU: [8]")
    solutions = [space.resolve((0, entry)) for entry in (0, 1)]
    assert [(each.depth_u, each.thread_tile) for each in solutions] == [(32, (2, 2)), (8, (8, 8))]


def test_a_parameter_that_tensile_has_removed_only_gets_a_note():
    (note,) = read(fork="LdsBlockSizePerPad: [128]").notes
    assert "removed LdsBlockSizePerPad" in note


@pytest.mark.parametrize(
    ("fork", "expected"),
    [
        ("DepthV: [8]", "unknown parameter 'DepthV'. Did you mean 'DepthU'?"),
        ("depthu: [8]", "Did you mean 'DepthU'?"),
        ("DepthU: 8", "DepthU must be a list of values, such as [8], not 8"),
        ("DepthU: null", "DepthU must be a list of values, not empty"),
        ("DepthU: [0]", "from 1 to 8192"),
        ("ThreadTile: [4, 4]", "a list of lists, such as [[4, 4]]"),
        ("WorkGroup: [[10, 10, 1]]", "a multiple of 32"),
        ("MatrixInstruction: [[32, 32, 8]]", "[m, n, k, blocks]"),
        ("EdgeType: ['Branch */']", "one of Branch, ShiftPtr, None"),
        ("Groups: [{DepthU: 8}]", "a list of groups"),
        ("Groups: [[{DepthU: [8]}]]", "DepthU must be a whole number"),
        ("DepthU", "lines such as '- DepthU: [8, 16]'"),
    ],
)
def test_a_bad_parameter_is_refused(fork, expected):
    mistake = mistake_with(fork=fork)
    assert mistake.startswith("a.yaml:5: ")
    assert expected in mistake


def test_custom_kernels_and_unknown_joins_are_refused_by_name():
    assert "CustomKernels are hand-written" in mistake_with(group="CustomKernels: [DGEMM_Aldebaran]")
    assert "Did you mean 'MacroTile'?" in mistake_with(group="JoinParameters: [MacroTiel]")


@pytest.mark.parametrize("architecture", ARCHITECTURES.values(), ids=ARCHITECTURES)
@pytest.mark.parametrize(
    ("letters", "keys"),
    [
        ("S", "DataType: s"),
        ("HHS", "DataType: h, HighPrecisionAccumulate: 1"),
        ("F8HS", "DataType: f8, DestDataType: h, ComputeDataType: s, HighPrecisionAccumulate: 1"),
    ],
)
def test_a_winner_pasted_into_a_config_is_the_same_solution(architecture, letters, keys):
    chance = random.Random(1)
    problem = f"{keys}, Batched: 1, TransposeA: 1, TransposeB: 0"
    spaces = automatic_spaces(ProblemType.from_letters(letters, "TN"), [(4096, 4096, 1, 4096)], architecture)
    drawn = (
        space.solution(tuple(chance.randrange(len(axis.values)) for axis in space.axes))
        for space in spaces
        for _ in range(60)
    )
    winners = [solution for solution in drawn if not isinstance(solution, Rejection)]
    assert winners
    for winner in winners:
        pasted = space_of(architecture, problem=problem, fork=f"Groups: [[{json.dumps(winner)}]]")
        assert pasted.solution((0,)) == winner
