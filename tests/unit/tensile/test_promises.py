"""From what a config says to whether a kernel runs."""

import pytest

from kernelfarm_kinds.gemm.solution import Solution
from kernelfarm_kinds.registry import kind_named
from kernelfarm_kinds.tensile.candidates import group_space
from kernelfarm_shared.architectures import GENERIC
from tests.unit.tensile.configs import read


def first_of(**parts):
    config = read(**parts)
    space = group_space(config, config.groups[0], GENERIC)
    return space, space.solution((0,) * len(space.axes))


def broken(size=(64, 48, 2, 32), **parts):
    space, solution = first_of(**parts)
    assert Solution.from_json(solution).to_json() == solution
    return kind_named("gemm").broken_promise(space.problem, solution, size, space.data)


@pytest.mark.parametrize(
    ("name", "kept", "not_kept", "cause"),
    [
        ("AssertSizeEqual", "{0: 64, 1: -1}", "{2: 1}", "the batch to be 1, and it is 2"),
        ("AssertSizeGreaterThan", "{3: 31}", "{3: 32}", "K to be above 32"),
        ("AssertSizeLessThan", "{1: 49}", "{1: 48}", "N to be below 48"),
        ("AssertSizeMultiple", "{1: 16}", "{1: 32}", "N to be a multiple of 32"),
        ("AssertStrideAEqual", "{0: 1, 1: 64}", "{1: 128}", "stride 1 to be 128"),
        ("AssertStrideBEqual", "{1: 48}", "{2: 0}", "stride 2 to be 0"),
        ("AssertStrideCEqual", "{2: 3072}", "{0: 2}", "stride 0 to be 2"),
        ("AssertStrideDEqual", "{}", "{1: 1}", "stride 1 to be 1"),
    ],
)
def test_a_promise_by_position(name, kept, not_kept, cause):
    assert broken(fork=f"{name}: [{kept}]") is None
    assert cause in broken(fork=f"{name}: [{not_kept}]")


def test_without_a_batch_position_2_is_k():
    unbatched = {"problem": "DataType: s", "sizes": "Exact: [1, 1, 1]"}
    assert broken((8, 8, 1, 32), fork="AssertSizeEqual: [{2: 32}]", **unbatched) is None


@pytest.mark.parametrize(
    ("fork", "kept", "not_kept"),
    [
        ("AssertAlphaValue: [1]", "DataInitTypeAlpha: 1", ""),
        ("AssertBetaValue: [-1]", "DataInitTypeBeta: 17", "DataInitTypeBeta: 1"),
        ("AssertCEqualsD: [True]", "CEqualD: True", ""),
        ("GlobalSplitU: [2]", "MaxWorkspaceSize: 24576", "MaxWorkspaceSize: 24575"),
    ],
)
def test_a_promise_about_the_call(fork, kept, not_kept):
    assert broken(fork=fork, settings=kept) is None
    assert fork.partition(":")[0] in broken(fork=fork, settings=not_kept)


def test_max_lds_narrows_the_rule():
    assert isinstance(first_of(fork="DepthU: [16]", settings="MaxLDS: 16384")[1], dict)
    assert first_of(fork="DepthU: [16]", settings="MaxLDS: 16383")[1].rule == "slabs-fit-local-memory"


def test_offsets_and_the_order_of_sizes_follow_the_settings():
    settings, sizes = "BufferOffsetB: 7, BufferOffsetD: 3, CEqualD: 1, SortProblems: 1", "Range: [[8, 16], [8, 16]]"
    space, _ = first_of(settings=settings, sizes=sizes)
    assert space.timed_data.offsets == (0, 7, 3, 3)
    assert [size[:2] for size in space.sizes] == [(8, 8), (8, 16), (16, 8), (16, 16)]
