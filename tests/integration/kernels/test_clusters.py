"""wgmma kernels with clusters or trimmed edges, on the CPU with each PTX instruction emulated."""

import pytest

from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.resolve import resolve
from kernelfarm_kinds.gemm.tiling import Tiling
from kernelfarm_kinds.releases.stand_by import stand_by
from kernelfarm_shared.architectures import ARCHITECTURES
from tests.integration.kernels.emulation.nvidia import EmulatedNvidia
from tests.integration.kernels.products import Product
from tests.integration.kernels.samples import check_awkward_sizes

SM_90 = ARCHITECTURES["sm_90"]
TRANSPOSED = {"TransposeTile": True, "StoreRemapVectorWidth": 8}
DEEPEST = {"PrefetchGlobalRead": 50, "StoreRemapVectorWidth": 8}
LARGE_PING_PONG = {"MatrixInstruction": (192, 64, 16, 1, 1, 1, 2, 1, 1), "PingPong": True, "PersistentKernel": 1}
TWO_WARPGROUPS = {"MatrixInstruction": (72, 64, 16, 1, 1, 1, 1, 1, 2)}
# The type, the tile's side along M, the split of K, the cluster, and further parameters.
CASES = {
    "trimmed stream-K": ("HHS TN", 24, 1, (1, 1, 1), {"StreamK": 1, "WarpgroupColumns": 32}),
    "persistent pair": ("BBS+bias NN", 72, 1, (1, 2, 1), {"PersistentKernel": 1, "StoreRemapVectorWidth": 8}),
    "ping-pong": ("HHS NT", 40, 1, (2, 1, 1), {"PersistentKernel": 1, "PingPong": True, "StoreRemapVectorWidth": 8}),
    "transposed": ("BBS+bias NN", 72, 1, (1, 2, 1), TRANSPOSED | {"PersistentKernel": 1}),
    "transposed and split": ("F8B8HS+rowscales TN", 24, 2, (1, 1, 2), TRANSPOSED),
    "square": ("F8HS+rowscales TN", 16, 1, (2, 2, 1), {"WorkGroupMapping": 2, "NonTemporalA": 1}),
    "uneven shares": ("HHS+bias NT", 80, 3, (1, 1, 3), {"StoreRemapVectorWidth": 8}),
    "two levels": ("I8 TN", 16, 4, (2, 1, 2), {"WarpgroupColumns": 32}),
    "borrowed registers": ("HHS NT", 192, 1, (1, 1, 1), LARGE_PING_PONG | DEEPEST),
    "one transposed box": ("BBS TN", 72, 1, (1, 1, 1), TWO_WARPGROUPS | TRANSPOSED | DEEPEST | {"PersistentKernel": 1}),
    "boxes over slabs": ("HHS TN", 72, 1, (2, 1, 1), TWO_WARPGROUPS | DEEPEST),
}


def product(case, machine=EmulatedNvidia):
    name, side, split, cluster, more = CASES[case]
    problem_type = ProblemType.from_letters(*name.split())
    asked = {"MatrixInstruction": (side, 64, 16, 1, 1, 1, 1, 1, 1), "ClusterShape": cluster, "TrimEdges": True}
    asked |= {"GlobalSplitU": split, "GlobalSplitUAlgorithm": "MultipleBufferSingleKernel"}
    solution = resolve(problem_type, asked | more, SM_90)
    assert (solution.path, solution.cluster) == ("wgmma", cluster)
    return Product(machine, problem_type, solution, SM_90)


@pytest.mark.parametrize("case", CASES)
def test_it_matches_numpy_on_awkward_sizes(case):
    check_awkward_sizes(product(case))


@pytest.mark.gpu
@pytest.mark.parametrize("case", CASES)
def test_it_does_on_a_card_too(case, hopper_queue):
    check_awkward_sizes(product(case, hopper_queue))


@pytest.mark.parametrize(
    ("case", "stages", "boxes"),
    [("borrowed registers", 5, 1), ("one transposed box", 8, 1), ("boxes over slabs", 9, 0)],
)
def test_the_boxes_for_storing_give_way_to_a_stage(case, stages, boxes):
    own = product(case, lambda kernel: None)
    tiling = Tiling(own.problem_type, own.solution, SM_90)
    assert (tiling.stages, tiling.store_boxes) == (stages, boxes)


def test_a_stand_by_matches_numpy():
    own = product("two levels", lambda kernel: None)
    own.runner = EmulatedNvidia(kernel := stand_by(own.problem_type, own.solution, SM_90))
    assert not kernel.plan.has_clusters
    check_awkward_sizes(own)


@pytest.mark.parametrize(
    ("case", "right", "wrong"),
    [
        ("square", 'asm volatile("barrier.cluster.wait.aligned;" ::: "memory");', ""),
        ("square", "stage++, advance(&cursor)) wait_for(FREE(cursor.stage), cursor.lap ^ 1);", "stage++);"),
        ("uneven shares", "wait_for(delivered, 0);", ""),
        (
            "one transposed box",
            'wait_group.read 0;" ::: "memory");\n      MEET',
            'wait_group.read 1;" ::: "memory");\n      MEET',
        ),
        ("uneven shares", "slabs & 0xFFFFFF", "slabs"),
    ],
)
def test_a_missing_wait_or_a_wrong_address_is_caught(case, right, wrong):
    spoiled = product(case, lambda x: EmulatedNvidia(x.model_copy(update={"source": x.source.replace(right, wrong)})))
    assert right in spoiled.kernel.source
    with pytest.raises(AssertionError):
        check_awkward_sizes(spoiled)
