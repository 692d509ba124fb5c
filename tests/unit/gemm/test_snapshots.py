"""A change to a generated kernel shows in review. KERNELFARM_UPDATE_SNAPSHOTS=1 writes the files anew."""

import os
from pathlib import Path

import pytest

from kernelfarm_kinds.gemm.generator import generate
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.resolve import resolve
from kernelfarm_shared.architectures import ARCHITECTURES

SM_90 = ARCHITECTURES["sm_90"]
KERNELS = {
    "vector": ("S", "NT", {"ThreadTile": (8, 8), "DepthU": 8, "EdgeType": "ShiftPtr"}),
    "mma": ("BBS", "NN", {"MatrixInstruction": (8, 16, 16, 1, 1, 4, 2, 2, 2), "GlobalReadVectorWidth": 8}),
    "wgmma": ("HHS", "TN", {"MatrixInstruction": (64, 64, 16, 1, 1, 1, 1, 1, 2), "StoreRemapVectorWidth": 8}),
}


@pytest.mark.parametrize("path", KERNELS)
def test_the_kernel_is_unchanged(path):
    letters, transposes, parameters = KERNELS[path]
    problem_type = ProblemType.from_letters(letters, transposes)
    source = generate(problem_type, resolve(problem_type, parameters, SM_90), SM_90).source
    snapshot = Path(__file__).with_name("snapshots") / f"{path}.cl"
    if os.environ.get("KERNELFARM_UPDATE_SNAPSHOTS"):
        snapshot.write_text(source)
    assert source == snapshot.read_text(), "after a release, a changed kernel needs a new GENERATOR_VERSION"
