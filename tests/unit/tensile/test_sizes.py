import pytest

from kernelfarm_kinds.tensile.config import read_config
from tests.unit.tensile.configs import mistake_with, read


def sizes_of(sizes, **parts):
    return list(read(sizes=sizes, **parts).groups[0].sizes)


@pytest.mark.parametrize(
    ("descriptor", "values"),
    [
        ("[7]", [7]),
        ("[16, 50]", [16, 32, 48]),
        ("[10, 5, 20]", [10, 15, 20]),
        ("[16, 16, 16, 128]", [16, 32, 64, 112]),
        ("[64, 1, 8]", [64]),
    ],
)
def test_each_form_of_descriptor(descriptor, values):
    assert sizes_of(f"Range: [{descriptor}, 0, [1], 0]") == [(each, each, 1, each) for each in values]


def test_ranges_come_first_with_the_first_position_fastest_and_each_size_once():
    assert sizes_of("Exact: [9, 9, 1, 9], Exact: [1, 3, 1, 5], Range: [[1, 2], [3, 1, 4], [1], [5]]") == [
        (1, 3, 1, 5),
        (2, 3, 1, 5),
        (1, 4, 1, 5),
        (2, 4, 1, 5),
        (9, 9, 1, 9),
    ]


def test_positions_that_a_range_leaves_out_copy_m():
    assert sizes_of("Range: [[8], [4]]") == [(8, 4, 8, 8)]


def test_leading_dimensions_are_raised_to_the_minimum_and_then_left_out():
    assert sizes_of("Exact: [8, 4, 2, 6, 0, 0, 0, 0], Exact: [8, 4, 2, 6, 10, 1, 1, 1]") == [
        (8, 4, 2, 6),
        (8, 4, 2, 6, 10, 8, 8, 4),
    ]


def test_an_unbatched_size_is_a_batch_of_one_and_its_fourth_number_is_ldd():
    assert sizes_of("Range: [[8], [4], [6], [10]], Exact: [1, 2, 3]", problem="DataType: s") == [
        (8, 4, 1, 6, 10, 8, 8, 4),
        (1, 2, 1, 3),
    ]


def test_strides_are_taken_as_they_are():
    exact = "Exact: {sizes: [8, 4, 2, 6], stridesA: [-1, 16, 8], stridesB: [1, -1, 0], stridesC: [-1, 9]}"
    assert sizes_of(exact) == [(8, 4, 2, 6, 8, 9, 16, 4, 32, 36, 8, 0)]


def test_a_problem_without_a_group_gets_the_default_sizes():
    (group,) = read_config("a.yaml", "BenchmarkProblems: [[{DataType: s}]]").groups
    assert group.sizes == tuple((side, side, 1, side) for side in (64, 128, 256, 448))


@pytest.mark.parametrize(
    ("sizes", "expected"),
    [
        ("Exact: [64, 64, 64]", "Exact must be [M, N, batch, K]"),
        ("Exact: [64, 64, 1, 1.5]", "a size must be a whole number"),
        ("Exact: [64, 64, 1, true]", "a size must be a whole number"),
        ("Exakt: [64, 64, 1, 64]", "Did you mean 'Exact'?"),
        ("[64, 64, 1, 64]", "- Exact: [64, 64, 1, 64]"),
        ("Range: [[64], 128]", "For the size 128, write [128]"),
        ("Range: [[1, 2, 3, 4, 5]]", "[first, step, growth, last]"),
        ("Range: [[64, -1, 1]]", "a number in a Range must be a whole number"),
        ("Exact: {stridesA: [1]}", "has no sizes"),
        ("Exact: {sizes: [8, 8, 1, 8], strideA: [1]}", "Did you mean 'stridesA'?"),
        ("Exact: {sizes: [8, 8, 1, 8], stridesA: [2]}", "must be adjacent"),
    ],
)
def test_a_bad_size_is_refused(sizes, expected):
    mistake = mistake_with(sizes=sizes)
    assert mistake.startswith("a.yaml:6: ")
    assert expected in mistake


def test_c_and_d_in_one_buffer_need_one_layout():
    assert "CEqualD" in mistake_with(settings="CEqualD: True", sizes="Exact: [8, 8, 1, 8, 9, 10, 8, 8]")
