"""The names of quantised types, the rules on them, and the kernels that a search starts from."""

import pytest

from kernelfarm_kinds.gemm.automatic import automatic_spaces
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.promises import broken_promise
from kernelfarm_kinds.gemm.resolve import resolve
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.gemm_kind.submission import type_submission
from kernelfarm_kinds.gemm_kind.wording import type_name, type_text
from kernelfarm_shared.architectures import ARCHITECTURES, GENERIC
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.kernel import UnknownFeature


def test_every_type_has_a_name_of_its_own_that_reads_back():
    integers = (
        f"bf16+int{bits}{group}{zero}"
        for bits in (4, 8)
        for group in ("g32", "g64", "g128", "row")
        for zero in ("", "+zeros", "+offsets")
    )
    texts = [f"{each}{bias} TN" for each in (*integers, "fp8+rowscales", "fp8+blockscales") for bias in ("", "+bias")]
    assert [type_text(type_name(each)) for each in texts] == texts


@pytest.mark.parametrize(
    ("letters", "transposes", "remedy"),
    [
        ("S+int4g128", "TN", "write fp16 or bf16"),
        ("BBS+int4g128", "NN", "--trans TN"),
        ("BBS+zeros", "TN", "may follow integer weights"),
        ("BBS+int4g128+zeros+offsets", "TN", "one of +zeros and +offsets"),
        ("BBS+rowscales", "TN", "scales are for 8-bit floats"),
        ("F8BS+scales+blockscales", "TN", "one kind of scales"),
        ("F8F8S+rowscales", "TN", "16 bits or more"),
    ],
)
def test_a_type_without_kernels_says_why(letters, transposes, remedy):
    assert remedy in resolve(ProblemType.from_letters(letters, transposes), {}, GENERIC).message


def test_what_cannot_be_meant_is_refused():
    for letters in ("bf16+int4", "bf16+int4g16", "bf16+int4g32+int8g32"):
        with pytest.raises(InputError, match=r"such as \+int4g128"):
            type_submission(letters, "TN", "8x8x8")
    with pytest.raises(InputError, match="take no batch"):
        type_submission("bf16+int4g32", "TN", "8x8x8:2")
    stored = ProblemType.from_letters("BBS+int4g32", "TN").to_problem()
    with pytest.raises(UnknownFeature, match="the group 16"):
        ProblemType.from_problem(stored.model_copy(update={"definition": stored.definition | {"group": 16}}))


@pytest.mark.parametrize(
    ("letters", "target", "k", "paths"),
    [
        ("BBS+int4g128", "sm_90", 4096, {"mma", "wgmma"}),
        ("HHS+int8g32+zeros", "sm_80", 4096, {"mma"}),
        ("BBS+int4g128", "sm_90", 4099, {"vector"}),
        ("BBS+int4g128", "gfx942", 4096, {"vector"}),
        ("F8BS+blockscales", "sm_90", 4096, {"wgmma"}),
        ("F8BS+blockscales", "sm_89", 4096, {"mma"}),
        ("F8BS+blockscales", "sm_80", 4096, {"vector"}),
    ],
)
def test_every_count_of_tokens_starts_from_kernels_that_can_run(letters, target, k, paths):
    problem_type, found = ProblemType.from_letters(letters, "TN"), set()
    for key in ((4096, tokens, 1, k) for tokens in (1, 13, 700)):
        spaces = automatic_spaces(problem_type, [key], ARCHITECTURES[target])
        solutions = [each.resolve(each.first_points(key, 132)[0]) for each in spaces]
        assert solutions
        assert not any(broken_promise(problem_type, each, Size.of(problem_type, key)) for each in solutions)
        found |= {each.path for each in solutions}
    assert found == paths
