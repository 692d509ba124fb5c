"""torchao's real kernels and layouts, which exist only on CUDA."""

import copy
import gc

import pytest
import torch
from torch import nn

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

# torchao pads the inputs to 2048 for its tiles.
INPUTS, OUTPUTS = 1536, 512
CONFIGS = {
    "BBS+int4g128+offsets": lambda ao: ao.Int4WeightOnlyConfig(128, int4_packing_format="tile_packed_to_4d"),
    "BBS+int8row": lambda ao: ao.Int8WeightOnlyConfig(),
    "F8BS+rowscales": lambda ao: ao.Float8DynamicActivationFloat8WeightConfig(granularity=ao.PerRow()),
    "F8BS+blockscales": lambda ao: ao.Float8DynamicActivationFloat8WeightConfig(
        granularity=[ao.PerBlock([1, 128]), ao.PerBlock([128, 128])]
    ),
}


@pytest.fixture(params=CONFIGS)
def case(request, tmp_path, monkeypatch):
    """Gives a model and a library. Its kernel is not tuned, so the races run and their verdict is set aside."""
    from torchao import quantization as ao

    monkeypatch.setenv("KERNELFARM_DATA", str(tmp_path))
    monkeypatch.setattr(outcomes.Outcome, "is_gain", True)
    monkeypatch.setattr(outcomes.Outcome, "is_loss", False)
    model, config = (
        nn.Sequential(nn.Linear(INPUTS, OUTPUTS, False)).to("cuda", torch.bfloat16),
        CONFIGS[request.param](ao),
    )
    config.set_inductor_config = False
    ao.quantize_(model, config)
    where = environment(ARCHITECTURES["sm_90"], torch.cuda.get_device_name(), 132)
    won = winner((OUTPUTS, 4, 1, INPUTS), 1000, request.param, "TN", where)
    with torch.no_grad():
        yield model, Library.load(release_file(tmp_path, won))


def assert_close(ours, theirs):
    assert (ours - theirs).float().norm() <= torch.finfo(ours.dtype).eps * theirs.float().norm()


def test_a_layer_is_taken_and_given_back(case):
    model, library = case
    untouched = copy.deepcopy(model)
    with accelerate(model, library, tokens=[1, 3, 4]) as done:
        for tokens in (3, 5, 2000):
            x = torch.randn(tokens, INPUTS, device="cuda").bfloat16()
            expected = untouched(x)
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                out = model(x)
            graph.replay()
            assert_close(out, expected)
        assert done.calls.get("taken") == 1, done.report()
    for name in untouched[0].weight.__tensor_flatten__()[0]:
        assert torch.equal(*(getattr(each[0].weight, name).view(torch.uint8) for each in (model, untouched)))


@pytest.mark.parametrize("case", ["BBS+int4g128+offsets"], indirect=True)
def test_compiled_graphs_keep_one_copy_of_a_repacked_weight(case):
    model, library = case
    torch.compiler.reset()
    x = torch.randn(4, INPUTS, device="cuda").bfloat16()
    expected, done = model(x), accelerate(model, library, graphs=True)
    compiled = torch.compile(model, mode="reduce-overhead", fullgraph=True)
    gc.collect()
    before = torch.cuda.memory_allocated()
    for _ in range(4):
        assert_close(compiled(x), expected)
    assert done.calls == {"taken": 2}, done.report()
    # A graph would copy a weight that it took for an input.
    assert torch.cuda.memory_allocated() - before < INPUTS * OUTPUTS // 2
