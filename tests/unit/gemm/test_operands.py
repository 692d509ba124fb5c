"""A row in the table of operands is all that the generator and the known answers need."""

import re

import numpy as np
import pytest

from kernelfarm_kinds.gemm import operands
from kernelfarm_kinds.gemm.datatypes import Scalar
from kernelfarm_kinds.gemm.generator import generate
from kernelfarm_kinds.gemm.operands import Operand, Role
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.resolve import resolve
from kernelfarm_kinds.releases.known_answers import known_answer
from kernelfarm_shared.architectures import ARCHITECTURES

SM_90 = ARCHITECTURES["sm_90"]
HHS = ProblemType.from_letters("HHS", "TN")
WIDER_TABLE = (
    *operands.OPERANDS,
    Operand("shift", Role.ROW_ADDEND, "d", test_values=(3,)),
    Operand("gain", Role.TENSOR_SCALE, Scalar.FLOAT, test_values=(2,)),
)


@pytest.mark.parametrize(
    "parameters",
    [
        {},
        {"GlobalSplitU": 2},
        {"MatrixInstruction": (64, 64, 16, 1, 1, 1, 1, 1, 2), "StoreRemapVectorWidth": 8},
    ],
)
def test_a_new_operand_reaches_the_plan_and_every_store(monkeypatch, parameters):
    monkeypatch.setattr(operands, "OPERANDS", WIDER_TABLE)
    kernel = generate(HHS, resolve(HHS, parameters, SM_90), SM_90)
    assert kernel.plan.given_buffers() == {"a", "b", "c", "d", "shift", "gain"}
    assert "#define ALPHA (alpha * *gain)" in kernel.source
    stores = re.findall(r"= (?:as_uint\()?narrow_d", kernel.source)
    assert len(re.findall(r"\+= widen_c.*shift", kernel.source)) == len(stores) > 0


def test_a_new_operand_enters_the_known_answer(monkeypatch):
    _, before = known_answer(HHS, SM_90, beta=0)
    monkeypatch.setattr(operands, "OPERANDS", WIDER_TABLE)
    size, after = known_answer(HHS, SM_90, beta=0)
    assert (after["shift"].tolist(), after["gain"].dtype) == ([3] * size.m, np.float32)
    np.testing.assert_array_equal(after["d"], 2 * before["d"] + 3)
