"""A change to a generated kernel shows in review. KERNELFARM_UPDATE_SNAPSHOTS=1 writes the files anew."""

import json
import os
from pathlib import Path

import pytest

from kernelfarm_kinds.gemm.generator import generate
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.resolve import resolve
from kernelfarm_shared.architectures import ARCHITECTURES

MMA = {"MatrixInstruction": (8, 16, 16, 1, 1, 4, 2, 2, 2), "GlobalReadVectorWidth": 8}
WGMMA = {"MatrixInstruction": (64, 64, 16, 1, 1, 1, 1, 1, 2), "StoreRemapVectorWidth": 8}
AMD = {"MatrixInstruction": (16, 16, 16, 1, 1, 2, 1, 2, 2), "GlobalReadVectorWidth": 8}
INT4_MMA = {"MatrixInstruction": (16, 8, 16, 1, 1, 2, 1, 1, 1), "WorkGroup": (32, 1, 8), "ScaleSums": True}
SPLIT = {"BypassLds": True, "GlobalSplitU": 4, "GlobalSplitUAlgorithm": "MultipleBuffer"}
KERNELS = {
    "vector": ("sm_90", "S", "NT", {"ThreadTile": (8, 8), "DepthU": 8, "EdgeType": "ShiftPtr"}),
    "mma": ("sm_90", "BBS", "NN", MMA),
    "wgmma": ("sm_90", "HHS", "TN", WGMMA),
    "wgmma_bias_scales": ("sm_90", "F8HS+bias+scales", "TN", WGMMA),
    "int4_mma": ("sm_90", "BBS+int4g128+zeros", "TN", INT4_MMA),
    "block_scales_wgmma": ("sm_90", "F8BS+blockscales", "TN", {"MatrixInstruction": (64, 16, 32, 1, 1, 1, 1, 2, 1)}),
    "direct_bias_split_k": ("sm_90", "S+bias", "NN", SPLIT),
    "mfma_stream_k_repacked": ("gfx942", "HHS", "NT", AMD | {"StreamK": 2, "RepackA": True}),
}
# A hash covers the launch plan too, which the snapshots do not show.
HASHES = Path(__file__).with_name("snapshots") / "hashes.json"


@pytest.mark.parametrize("name", KERNELS)
def test_the_kernel_is_unchanged(name):
    target, letters, transposes, parameters = KERNELS[name]
    problem_type, architecture = ProblemType.from_letters(letters, transposes), ARCHITECTURES[target]
    kernel = generate(problem_type, resolve(problem_type, parameters, architecture), architecture)
    snapshot, hashes = HASHES.with_name(f"{name}.cl"), json.loads(HASHES.read_text())
    if os.environ.get("KERNELFARM_UPDATE_SNAPSHOTS"):
        snapshot.write_text(kernel.source)
        hashes[name] = kernel.hash
        HASHES.write_text(json.dumps(hashes, indent=2) + "\n")
    assert kernel.source == snapshot.read_text(), "after a release, a changed kernel needs a new GENERATOR_VERSION"
    assert kernel.hash == hashes[name], "after a release, a changed launch plan needs a new GENERATOR_VERSION"
