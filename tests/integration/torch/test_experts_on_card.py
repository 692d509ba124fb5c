"""transformers' expert layers in real CUDA graphs, against PyTorch's real grouped product."""

import pytest
import torch

from kernelfarm import Library
from kernelfarm.torch import accelerate, outcomes
from kernelfarm_shared.architectures import ARCHITECTURES
from tests.unit.library.winners import environment, release_file, winner

pytestmark = [
    pytest.mark.gpu,
    pytest.mark.filterwarnings("ignore::kernelfarm.DeviceWarning"),
    pytest.mark.skipif(
        not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0), reason="needs an H100 or H200"
    ),
]

EXPERTS, CHOSEN, HIDDEN, INNER, TOKENS = 16, 4, 256, 192, 13
MMA = {"MatrixInstruction": (16, 8, 16, 1, 1, 4, 8, 2, 2), "DepthU": 64, "PrefetchGlobalRead": 2}


@pytest.fixture(params=["BBS", "HHS"])
def letters(request):
    """PyTorch's grouped product can be captured in only the first of these."""
    return request.param


@pytest.fixture
def library(letters, tmp_path, monkeypatch):
    """These kernels are not tuned. The races run, and their verdict is set aside."""
    monkeypatch.setenv("KERNELFARM_DATA", str(tmp_path))
    monkeypatch.setattr(outcomes, "beats_baseline", lambda *times: True)
    torch.compiler.reset()
    where = environment(ARCHITECTURES["sm_90"], torch.cuda.get_device_name(), 132)
    sizes = (2 * INNER, TOKENS * CHOSEN, EXPERTS, HIDDEN), (HIDDEN, TOKENS * CHOSEN, EXPERTS, INNER)
    winners = (winner(each, 1000, f"{letters}+grouped", "TN", where, **MMA) for each in sizes)
    return Library.load(release_file(tmp_path, *winners))


@pytest.fixture(params=["grouped_mm", "batched_mm"])
def block(request, letters):
    qwen = pytest.importorskip("transformers.models.qwen3_moe.modeling_qwen3_moe")
    sizes = {"hidden_size": HIDDEN, "moe_intermediate_size": INNER, "num_experts": EXPERTS}
    config = qwen.Qwen3MoeConfig(**sizes, num_experts_per_tok=CHOSEN, experts_implementation=request.param)
    block = qwen.Qwen3MoeSparseMoeBlock(config).to("cuda", torch.bfloat16 if letters == "BBS" else torch.float16)
    for each in block.requires_grad_(False).parameters():
        each.normal_(std=0.05)
    return block


def routed(block):
    x = torch.randn(TOKENS, HIDDEN, device="cuda", dtype=block.gate.weight.dtype)
    _, shares, choices = block.gate(x)
    return x, choices, shares


def assert_is_rounding(out, wanted):
    assert (out - wanted).float().norm() <= 2 * torch.finfo(out.dtype).eps * wanted.float().norm()


def test_a_graph_follows_the_router(block, library):
    calls, captured = [routed(block) for _ in range(3)], routed(block)
    wanted = [block.experts(*each) for each in calls]
    with accelerate(block, library) as done:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            out = block.experts(*captured)
        assert done.calls == {"taken": 2}, done.report()
        for call, expected in zip(calls, wanted, strict=True):
            for place, value in zip(captured, call, strict=True):
                place.copy_(value)
            graph.replay()
            assert_is_rounding(out, expected)


def test_compiled_graphs(block, library):
    calls = [routed(block) for _ in range(5)]
    wanted = [block.experts(*each) for each in calls]
    with accelerate(block, library, graphs=True) as done:
        run = torch.compile(block.experts, mode="reduce-overhead", fullgraph=True)
        for call, expected in zip(calls, wanted, strict=True):
            assert_is_rounding(run(*call), expected)
        # Each operator runs once to warm up, and once in the capture.
        assert done.calls == {"taken": 4}, done.report()
