"""Types, kernels and speeds as people read them."""

import itertools
from dataclasses import replace

import pytest

from kernelfarm import display
from kernelfarm_kinds.gemm.problem_type import EVERY_TRIPLE, ProblemType
from kernelfarm_kinds.gemm.solution import Solution
from kernelfarm_kinds.gemm_kind.submission import type_submission
from kernelfarm_kinds.registry import problem_names, problem_text, solution_text, speed_unit
from kernelfarm_shared.architectures import KernelPath
from kernelfarm_shared.views import Leader


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Cijk_Ailk_Bljk_SB", "fp32 NN"),
        ("Cijk_Alik_Bljk_HHS_BH", "fp16 TN"),
        ("Cijk_Alik_Bljk_HB", "H TN"),
        ("Cijk_Ailk_Bjlk_HSS_BH", "HSS NT"),
        ("Cijk_Alik_Bljk_F8HS_BH_Bias_SAB", "fp8+bias+scales TN"),
        ("Cijk_AlikC_Bjlk_ZB", "complex128 CT"),
        ("Cijk_Ailk_Bjlk_SB_GB_MX", "tf32 NT, pointer batch"),
        ("Cij_Aki_Bjk_D", "fp64 TT, unbatched, no beta"),
        # --trans has no letter for a conjugate that is not transposed, and --type none for AMD's variants.
        ("Cijk_AilkC_Bljk_CB", "Cijk_AilkC_Bljk_CB"),
        ("Cijk_Ailk_Bljk_HHS_BHR", "Cijk_Ailk_Bljk_HHS_BHR"),
    ],
)
def test_a_type_reads_as_it_is_typed(name, text):
    assert problem_text("gemm", name) == text


def test_a_filter_finds_each_type_by_its_text():
    for letters, transposes, batched, beta in itertools.product(EVERY_TRIPLE, ("NT", "TN"), *[(True, False)] * 2):
        name = replace(ProblemType.from_letters(letters, transposes), batched=batched, use_beta=beta).name
        text = problem_text("gemm", name)
        assert text != name
        assert problem_names(text) == {text, name}
    assert "Cijk_Alik_Bljk_HHS_BH" in problem_names("hhs tn")


@pytest.mark.parametrize("text", ["blur", "", "fp16 XY", "fp17 TN", "fp16 TN, odd", "fp16 TN TN", "+ +"])
def test_any_other_text_finds_only_itself(text):
    assert problem_names(text) == {text}


def test_a_job_is_named_as_its_type_was_typed():
    names = [type_submission(each, "tn", "8x4x2").name for each in ("hhs", "fp16", "torch.float16")]
    assert names == ["HHS TN 8x4x2", "fp16 TN 8x4x2", "fp16 TN 8x4x2"]


def test_a_kernel_reads_without_a_key():
    vector = Solution(work_group=(8, 8, 2), thread_tile=(8, 4), depth_u=4, global_split_u=3)
    instruction = 256, 64, 16, 1, 1, 1, 1, 1, 2
    wgmma = Solution(KernelPath.WGMMA, matrix_instruction=instruction, depth_u=64, prefetch_global_read=3, stream_k=2)
    assert [solution_text("gemm", each.to_json()) for each in (vector, wgmma)] == [
        "tile 64x32, depth 4, 8x4 per thread, split-K 2 in a block, split-K 3",
        "wgmma, tile 256x128, depth 64, prefetch 3, stream-K",
    ]
    assert solution_text("kernel", {"DepthU": 4, "rows": 2}) == "DepthU=4 rows=2"


def words_of_table(capsys, *names):
    common = {"size_text": "8x8", "solution_text": "k", "environment": "", "gflops": 2.0, "time_ns": 5000}
    leaders = [
        Leader.model_construct(problem_text=name, speed_unit=speed_unit("clblast", name, 1), **common) for name in names
    ]
    display.show(display.kernel_table(leaders, "best"))
    heading, _, *rows = capsys.readouterr().out.splitlines()
    return [" ".join(line.split()) for line in (heading, *rows)]


def test_bytes_are_never_shown_as_operations(capsys):
    assert words_of_table(capsys, "CopySingle") == ["problem type size GB/s us best", "CopySingle 8x8 2.00 5.00 k"]
    assert words_of_table(capsys, "XaxpyHalf", "XgemmSingle") == [
        "problem type size speed us best",
        "XaxpyHalf 8x8 2.00 GB/s 5.00 k",
        "XgemmSingle 8x8 2.00 GFLOPS 5.00 k",
    ]
