"""We have no AMD card. So its kernels are compiled for each target, and run on the CPU under emulation."""

import random
import re
from functools import partial

import pytest

from kernelfarm_kinds.gemm.generator import generate
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.resolve import resolve
from kernelfarm_kinds.gemm_kind.submission import config_submission
from kernelfarm_kinds.registry import kind_named
from kernelfarm_shared.architectures import ARCHITECTURES
from tests.integration.kernels.emulation import amd_lanes
from tests.integration.kernels.emulation.amd import EmulatedAmd
from tests.integration.kernels.offline import amd_assembly
from tests.integration.kernels.products import Product
from tests.integration.kernels.samples import COMMON, TRANSPOSES, check_awkward_sizes, sample, solution_on
from tests.needs import corpus

INSTRUCTIONS = [
    ("gfx908", "S", 32, "v_mfma_f32_32x32x2f32"),
    ("gfx908", "HHS", 16, "v_mfma_f32_16x16x16f16"),
    ("gfx908", "BBS", 16, "v_mfma_f32_16x16x8bf16"),
    ("gfx908", "BSS", 32, "v_mfma_f32_32x32x4bf16"),
    ("gfx908", "I8", 32, "v_mfma_i32_32x32x8i8"),
    ("gfx90a", "X", 16, "v_mfma_f32_16x16x4f32"),
    ("gfx90a", "D", 16, "v_mfma_f64_16x16x4f64"),
    ("gfx90a", "BBS+bias", 32, "v_mfma_f32_32x32x8bf16_1k"),
    ("gfx90a", "I8", 16, "v_mfma_i32_16x16x16i8"),
    ("gfx942", "H", 32, "v_mfma_f32_32x32x8_f16"),
    ("gfx942", "BSS", 16, "v_mfma_f32_16x16x16_bf16"),
    ("gfx942", "X", 16, "v_mfma_f32_16x16x8_xf32"),
    ("gfx942", "X", 32, "v_mfma_f32_32x32x4_xf32"),
    ("gfx942", "I8", 16, "v_mfma_i32_16x16x32_i8"),
    ("gfx942", "F8B8HS", 16, "v_mfma_f32_16x16x32_fp8_bf8"),
    ("gfx942", "B8F8B8S", 32, "v_mfma_f32_32x32x16_bf8_fp8"),
    ("gfx950", "I8", 32, "v_mfma_i32_32x32x16_i8"),
    ("gfx950", "F8HS+bias+scales", 32, "v_mfma_f32_32x32x16_fp8_fp8"),
    ("gfx950", "B8SS", 16, "v_mfma_f32_16x16x32_bf8_bf8"),
    ("gfx1100", "HHS", 16, "v_wmma_f32_16x16x16_f16"),
    ("gfx1100", "BBS", 16, "v_wmma_f32_16x16x16_bf16"),
    ("gfx1100", "I8", 16, "v_wmma_i32_16x16x16_iu8"),
    ("gfx1201", "HSS", 16, "v_wmma_f32_16x16x16_f16"),
    ("gfx1201", "BBS", 16, "v_wmma_f32_16x16x16_bf16"),
    ("gfx1201", "I8", 16, "v_wmma_i32_16x16x16_iu8"),
    ("gfx1201", "F8B8SS", 16, "v_wmma_f32_16x16x16_fp8_bf8"),
]


def matrix_solution(seed):
    target, letters, side, instruction = INSTRUCTIONS[seed]
    problem_type = ProblemType.from_letters(letters, TRANSPOSES[seed % 4])
    grids = [(1, 1, 2, 1), (2, 1, 1, 2), (1, 2, 1, 1)]
    choices = COMMON | {
        "MatrixInstruction": [(side, side, 4, 1, 1, *grid) for grid in grids],
        "WorkGroup": [(32, 1, 1)] * 3 + [(32, 1, 2)],
        "DepthU": [4, 16, 64],
        "PrefetchLocalRead": [0, 1, 3],
        "GlobalReadVectorWidth": [1, 4, 16],
        "PrefetchGlobalRead": [0, 1, 1],
        "LdsPadB": [-1, 0],
    }
    path = instruction.split("_")[1]
    return problem_type, solution_on(path, choices, problem_type, ARCHITECTURES[target], random.Random(seed))


def emulated(target, problem_type, solution, **changes):
    return Product(partial(EmulatedAmd, target=target, **changes), problem_type, solution, ARCHITECTURES[target])


@pytest.mark.parametrize("seed", range(len(INSTRUCTIONS)), ids=["-".join(map(str, each[:3])) for each in INSTRUCTIONS])
def test_each_matrix_instruction_compiles_and_matches_numpy(seed):
    target, _, _, instruction = INSTRUCTIONS[seed]
    product = emulated(target, *matrix_solution(seed))
    assert re.search(rf"^\s*{instruction}\b", amd_assembly(product.kernel, target), re.MULTILINE)
    check_awkward_sizes(product)


@pytest.mark.parametrize("operand", range(3))
@pytest.mark.parametrize("seed", [0, 6, 14, 19, 22])
def test_two_swapped_lanes_give_a_wrong_result(seed, operand):
    def swapping(name, target, registers):
        if operand < 2:
            registers[[1, 2], operand] = registers[[2, 1], operand]
        amd_lanes.execute(name, target, registers)
        if operand == 2:
            registers[[1, 2], 2] = registers[[2, 1], 2]

    problem_type, solution = matrix_solution(seed)
    product = emulated(INSTRUCTIONS[seed][0], problem_type, solution, execute=swapping)
    with pytest.raises(AssertionError, match="Arrays are not equal"):
        product.check((*solution.macro_tile, 1, 2 * solution.depth_u))


@pytest.mark.parametrize("target", ["gfx906", "gfx90a", "gfx1030", "gfx1201"])
def test_dot2_compiles_and_matches_numpy(target):
    problem_type = ProblemType.from_letters("HHS", TRANSPOSES[len(target) % 4])
    parameters = {"WorkGroup": (8, 8, 1), "DepthU": 8, "LocalDotLayout": 2, "LdsPadA": 1}
    product = emulated(target, problem_type, resolve(problem_type, parameters, ARCHITECTURES[target]))
    assert "v_dot2" in amd_assembly(product.kernel, target)
    check_awkward_sizes(product)


@pytest.mark.parametrize("seed", range(17))
@pytest.mark.parametrize("kind", ["vector", "direct"])
def test_vector_kernels_for_a_gpu_match_numpy(kind, seed):
    check_awkward_sizes(emulated("gfx90a", *sample(kind, seed, ARCHITECTURES["gfx90a"])))


@pytest.mark.parametrize(
    ("name", "target", "instruction"),
    [("f8b8-matrix", "gfx942", r"v_mfma_f32_\w+_(fp8_bf8|bf8_fp8)"), ("hgemm-dot2", "gfx90a", "v_dot2")],
)
def test_the_reference_configs_compile_to_their_instructions(name, target, instruction):
    submission = config_submission(name, (corpus() / "reference" / f"{name}.yaml").read_bytes(), None)
    architecture = ARCHITECTURES[target]
    for space in kind_named("gemm").spaces(submission, architecture):
        kernel = generate(space.problem_type, space.resolve((0,) * len(space.axes)), architecture)
        assert re.search(instruction, amd_assembly(kernel, target))
