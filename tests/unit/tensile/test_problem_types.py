import pytest

from kernelfarm_kinds.gemm.problem_type import TRIPLES
from tests.unit.tensile.configs import mistake_with, read


def type_of(problem):
    return read(problem=problem, sizes="").groups[0].problem_type


@pytest.mark.parametrize(
    ("problem", "name"),
    [
        ("DataType: 0", "Cij_Aik_Bjk_SB"),
        ("DataType: Half, HighPrecisionAccumulate: 1, Batched: yes, TransposeB: no", "Cijk_Ailk_Bljk_HHS_BH"),
        ("DataType: z, ComplexConjugateA: true, TransposeA: true, UseBeta: false", "Cij_AkiC_Bjk_Z"),
        ("DataType: s, Batched: 1, StridedBatched: 0, F32XdlMathOp: x", "Cijk_Ailk_Bjlk_SB_GB_MX"),
        ("DataType: h, HighPrecisionAccumulate: 1, Fp16AltImpl: 1, Fp16AltImplRound: 1", "Cij_Aik_Bjk_HHS_BHRZ"),
    ],
)
def test_the_name_follows_from_the_keys(problem, name):
    assert type_of(problem).name == name


@pytest.mark.parametrize("letters", TRIPLES)
def test_every_legal_triple_is_read(letters):
    data, dest, compute = (each.letter.lower() for each in TRIPLES[letters])
    assert type_of(f"DataType: {data}, DestDataType: {dest}, ComputeDataType: {compute}").letters == letters


@pytest.mark.parametrize(
    ("problem", "expected"),
    [
        ("TransposeA: True", "has no DataType"),
        ("DataType: fp32", "unknown DataType 'fp32'. Choose from S, D"),
        ("DataType: s, DestDataType: h", "They may be S and S"),
        ("DataType: s, TransposeA: 'False'", "True or False, not 'False'. Remove the quotes"),
        ("DataType: s, TransposeA: 2", "True or False"),
        ("DataType: s, StridedBatched: False", "needs Batched: True"),
        ("OperationType: TensorContraction, DataType: s", "TensorContraction is not supported"),
        ("OperationType: ConvolutionForward, DataType: s", "ConvolutionForward is not supported"),
    ],
)
def test_a_bad_problem_type_is_refused(problem, expected):
    mistake = mistake_with(problem=problem, sizes="")
    assert mistake.startswith("a.yaml:3: ")
    assert expected in mistake
