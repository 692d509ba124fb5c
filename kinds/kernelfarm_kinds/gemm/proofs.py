"""The small kernels by which a worker proves each path on its device."""

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_shared.architectures import KernelPath
from kernelfarm_shared.canonical import Json
from kernelfarm_shared.spaces import SizeKey

_PROOFS: dict[KernelPath, tuple[str, Json]] = {
    KernelPath.VECTOR: ("S", {"WorkGroup": [8, 8, 1], "ThreadTile": [2, 2], "DepthU": 8, "PrefetchGlobalRead": 0}),
    KernelPath.MMA: ("HHS", {"MatrixInstruction": [8, 16, 16, 1, 1, 2, 1, 2, 2], "GlobalReadVectorWidth": 8}),
    KernelPath.MFMA: ("HHS", {"MatrixInstruction": [16, 16, 16, 1, 1, 2, 1, 2, 2], "GlobalReadVectorWidth": 8}),
    KernelPath.WMMA: ("HHS", {"MatrixInstruction": [16, 16, 16, 1, 1, 2, 1, 2, 2], "GlobalReadVectorWidth": 8}),
    # Its seven stages take 225 KB, which proves that a static local array may pass the reported limit.
    KernelPath.WGMMA: (
        "HHS",
        {"MatrixInstruction": [64, 64, 16, 1, 1, 1, 1, 1, 1], "DepthU": 128, "PrefetchGlobalRead": 6},
    ),
}


def proof(path: KernelPath) -> tuple[ProblemType, Json, SizeKey]:
    letters, parameters = _PROOFS[path]
    return ProblemType.from_letters(letters, "TN"), parameters, (72, 40, 2, 1048 if path is KernelPath.WGMMA else 88)
