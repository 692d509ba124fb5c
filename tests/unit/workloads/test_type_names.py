import pytest

from kernelfarm_kinds.gemm.problem_type import EVERY_TRIPLE
from kernelfarm_kinds.gemm_kind.explanation import explain
from kernelfarm_kinds.gemm_kind.submission import type_submission
from kernelfarm_shared.errors import InputError
from tests.unit.workloads.reading import found

NAMES = {
    "bf16": "BBS",
    " BFloat16 + bias ": "BBS+bias",
    "torch.float16": "HHS",
    "half": "HHS",
    "h": "H",
    "f32_r": "S",
    "tf32": "X",
    "fp8+scales": "F8HS+scales",
    "float8_e5m2": "B8HS",
    "int8": "I8II",
    "np.complex128": "Z",
    **{letters: letters for letters in (*EVERY_TRIPLE, "X")},
}


@pytest.mark.parametrize(("name", "letters"), NAMES.items())
def test_the_option_takes_what_a_table_takes(name, letters):
    assert type_submission(name, "TN", "8x4x2").definition["type"] == letters
    expected = [(f"{letters} NN", (8, 4, 1, 2), 1)]
    assert found(f"m,n,k,type\n8,4,2,{name}") == found("m,n,k\n8,4,2", name) == expected


@pytest.mark.parametrize("name", ["bf17", "int32", "bf16+relu", ""])
def test_the_error_explains_the_choices(name):
    with pytest.raises(InputError, match=r"unknown type .*bf16 \(BBS\).*the result and the accumulator.*HSS"):
        type_submission(name, "NN", "8x4x2")


def test_explain_takes_the_same_names():
    assert explain("gfx942", "bf16", "16x16x16", "64x1").input_type == "bfloat16"
