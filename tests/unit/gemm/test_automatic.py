import json

import pytest

from kernelfarm_kinds.gemm.automatic import automatic_spaces
from kernelfarm_kinds.gemm.generator import generate
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.resolve import resolve
from kernelfarm_kinds.registry import kind_named
from kernelfarm_kinds.tensile.config import read_config
from kernelfarm_shared.architectures import ARCHITECTURES
from tests.integration.kernels.samples import VECTOR_TYPES


def first_solutions(letters, transposes, size, architecture="sm_90"):
    spaces = automatic_spaces(ProblemType.from_letters(letters, transposes), [size], ARCHITECTURES[architecture])
    return [space.resolve(point) for space in spaces for point in space.first_points(size, 132)]


@pytest.mark.parametrize("letters", VECTOR_TYPES)
@pytest.mark.parametrize("architecture", ["generic", "sm_90"])
def test_every_type_has_candidates_for_an_awkward_size(letters, architecture):
    assert len(first_solutions(letters, "NT", (67, 35, 3, 18), architecture)) >= 8


@pytest.mark.parametrize(
    ("letters", "size", "paths"),
    [
        ("HHS", (4096, 4096, 1, 4096), {"wgmma"}),
        ("HHS", (512, 512, 1, 512), {"wgmma", "mma"}),
        ("HHS", (4096, 1, 1, 4096), {"wgmma", "vector"}),
        ("HHS", (4096, 16, 1, 4096), {"wgmma"}),
        ("S", (4096, 4096, 1, 4096), {"mma", "vector"}),
        ("D", (4096, 4096, 1, 4096), {"mma"}),
        ("S", (6809, 1513, 1, 2), {"vector"}),
        ("S", (439, 11905, 1, 16), {"mma", "vector"}),
        ("HHS", (8418, 1408, 1, 130), {"wgmma", "mma"}),
        ("F8HS", (16, 1280, 1, 48), {"wgmma", "mma"}),
        ("C", (4096, 4096, 1, 4096), {"vector"}),
    ],
)
def test_a_size_is_tried_on_the_paths_that_have_a_chance(letters, size, paths):
    assert {solution.path for solution in first_solutions(letters, "TN", size)} == paths


@pytest.mark.parametrize(("architecture", "wanted"), [("sm_80", True), ("gfx1100", True), ("sm_89", False)])
def test_eight_columns_of_fp8_are_read_directly_only_without_matrix_cores_for_them(architecture, wanted):
    assert any(each.bypass_lds for each in first_solutions("F8HS", "TN", (4096, 8, 1, 4096), architecture)) == wanted


def test_one_token_starts_with_many_small_groups():
    first = next(each for each in first_solutions("BBS", "TN", (3584, 1, 1, 18944)) if each.bypass_lds)
    assert first.macro_tile[0] <= 4 and first.global_split_u == 1


def test_a_small_output_with_a_long_sum_starts_with_k_split():
    assert first_solutions("S", "NN", (64, 64, 1, 100_000))[0].global_split_u > 1
    assert first_solutions("S", "NN", (4096, 4096, 1, 4096))[0].global_split_u == 1


@pytest.mark.parametrize("letters", ["BBS", "BBS+int4g128"])
@pytest.mark.parametrize(("rows", "cache", "wanted"), [(4096, "cold", 1), (4096, "warm", 0), (152064, "warm", 1)])
def test_evict_first_loads_are_tried_only_on_operands_that_are_not_in_the_cache(letters, rows, cache, wanted):
    size = rows, 16, 1, 4096
    spaces = automatic_spaces(ProblemType.from_letters(letters, "TN"), [size], ARCHITECTURES["sm_90"])
    searched = [kind_named("gemm").for_cache(each, cache) for each in spaces]
    assert max(x.resolve(point).non_temporal_a for x in searched for point in x.first_points(size, 132)) == wanted


def test_large_operands_that_the_accelerator_cannot_address_are_repacked():
    first = first_solutions("HHS", "TN", (4096, 4096, 1, 4095))[0]
    assert (first.path, first.repack_a, first.repack_b) == ("wgmma", True, True)


def test_a_cpus_compiler_is_told_that_the_kernel_has_vectors_already():
    solution = first_solutions("S", "NN", (1024, 1024, 1, 1024), "generic")[0]
    source = generate(ProblemType.from_letters("S", "NN"), solution, ARCHITECTURES["generic"]).source
    assert f"vec_type_hint(float{solution.vector_width})" in source


def test_a_cpu_gets_register_blocks_and_no_local_memory():
    assert all(each.bypass_lds for each in first_solutions("S", "NN", (1024, 1024, 1, 1024), "generic"))


@pytest.mark.parametrize("architecture", ["generic", "sm_90", "gfx942"])
@pytest.mark.parametrize(("letters", "transposes"), [("BBS", "TN"), ("S", "NN"), ("F8HS", "NT"), ("D", "TT")])
def test_any_winner_can_be_pasted_into_a_config(letters, transposes, architecture):
    problem_type, device = ProblemType.from_letters(letters, transposes), ARCHITECTURES[architecture]
    sizes = (2048, 2048, 1, 2048), (4096, 1, 1, 4096), (3, 999, 1, 5001), (777, 555, 1, 2)
    solutions = [each for size in sizes for each in first_solutions(letters, transposes, size, architecture)]
    group = {"ForkParameters": [{"Groups": [[each.to_json() for each in solutions]]}]}
    config = read_config("pasted.yaml", json.dumps({"BenchmarkProblems": [[{"DataType": "s"}, group]]}))
    [axis] = config.groups[0].forks.axes
    assert [resolve(problem_type, each, device) for each in axis.values] == solutions


@pytest.mark.parametrize(
    ("transposes", "size", "cluster"),
    [
        # Few tiles with a long sum, rows that are not aligned to 128 bytes, and a product that needs neither.
        ("TN", (512, 64, 1, 3584), lambda each: each.k > 1),
        ("NN", (3000, 5000, 1, 4200), lambda each: each.sharers == 2 and each.k == 1),
        ("TN", (1024, 1024, 1, 1024), lambda each: each.size == 1),
    ],
)
def test_the_first_wgmma_kernel_has_the_cluster_that_suits_the_size(transposes, size, cluster):
    assert cluster(first_solutions("HHS", transposes, size)[0].cluster)
