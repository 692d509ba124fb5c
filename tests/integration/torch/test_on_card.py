import pytest
import torch
from torch import nn

from kernelfarm import Library
from kernelfarm.torch import accelerate
from kernelfarm_shared.architectures import ARCHITECTURES
from tests.unit.library.winners import environment, release_file, winner

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.filterwarnings("ignore::kernelfarm.DeviceWarning"),
    pytest.mark.skipif(
        not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0), reason="needs an H100 or H200"
    ),
]

WGMMA = {"MatrixInstruction": (128, 64, 16, 1, 1, 1, 1, 1, 2), "DepthU": 64, "PrefetchGlobalRead": 3}
KERNELS = {
    "vector": {},
    "split": {"GlobalSplitU": 2, "GlobalSplitUAlgorithm": "MultipleBuffer"},
    "mma with over 48 KB": {"MatrixInstruction": (16, 8, 16, 1, 1, 4, 8, 2, 2), "DepthU": 64, "PrefetchGlobalRead": 2},
    "wgmma": WGMMA | {"StoreRemapVectorWidth": 8},
    "stream-K": WGMMA | {"StreamK": 1, "PersistentKernel": 1},
    "repacked": WGMMA | {"RepackA": True},
}


def small(*shape):
    return torch.randint(-1, 2, shape, device="cuda").bfloat16()


@pytest.fixture(params=KERNELS)
def library(request, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELFARM_DATA", str(tmp_path))
    where = environment(ARCHITECTURES["sm_90"], torch.cuda.get_device_name(), 132)
    won = winner((384, 136, 1, 192), 1000, "BBS+bias", "TN", where, **KERNELS[request.param])
    return Library.load(release_file(tmp_path, won.model_copy(update={"baseline": "cuBLAS", "baseline_ns": 2000})))


def test_the_first_call_is_captured_and_later_ones_use_the_current_stream(library):
    x, weight, bias = small(136, 192), small(384, 192), small(384)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        replayed = library.gemm(x, weight.T, bias=bias)
    for _ in range(3):
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(10_000_000)
            x.copy_(small(136, 192))
            eager = library.gemm(x, weight.T, bias=bias)
        torch.cuda.synchronize()
        graph.replay()
        assert torch.equal(eager, x @ weight.T + bias) and torch.equal(replayed, eager)


@pytest.mark.parametrize("library", ["stream-K"], indirect=True)
def test_graphs_that_are_gone_leave_no_counters_on_the_card(library):
    x, weight, bias = small(136, 192), small(384, 192), small(384)
    held = library.on_card(x.device)._zeroed
    before = len(held._memory)
    for _ in range(20):
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            out = library.gemm(x, weight.T, bias=bias)
        graph.replay()
        assert torch.equal(out, x @ weight.T + bias)
        del graph
    assert 1 <= len(held._memory) <= before + 5


@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_an_accelerated_layer(library, mode):
    torch.compiler.reset()
    layer = nn.Linear(192, 384).to("cuda", torch.bfloat16).requires_grad_(False)
    for each in layer.parameters():
        each.copy_(small(*each.shape))
    with accelerate(layer, library, graphs=True) as done:
        run = torch.compile(layer, mode=mode, fullgraph=True) if mode else layer
        for _ in range(4):
            x = small(136, 192)
            assert torch.equal(run(x), x @ layer.weight.T + layer.bias)
        assert list(done.calls) == ["taken"], done.report()
