import copy
import pickle

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrize, prune

from kernelfarm import Library
from kernelfarm.torch import accelerate, record
from kernelfarm_kinds.releases.catalogue import Catalogue
from kernelfarm_shared.architectures import ARCHITECTURES
from tests.unit.library.winners import environment, release_file, tables, winner

SECOND = 10**9
# For each count of tokens: our time, the top of its interval, and cuBLAS's time.
TIMES = {1: (1000, 1000, SECOND), 2: (1000, 1000, SECOND), 3: (900, 910, 1000), 4: (900, 1100, 1000), 5: (9, 9, 8)}


def small(*shape):
    return torch.randint(-2, 3, shape).float()


def measured(where, tokens, times, letters="S+bias", baseline="cuBLAS", steps=()):
    won = winner((16, tokens, 1, 32, *steps), times[0], letters, "TN", where)
    # cuBLAS's best algorithm beats every kernel, but PyTorch runs its first choice.
    cublas = {"baseline": baseline, "baseline_ns": 1, "first_choice_ns": times[2]}
    return won.model_copy(update={"high_ns": times[1], **cublas})


@pytest.fixture
def here(queue):
    return environment(model=queue.device.name.strip())


@pytest.fixture
def library(library_of, here):
    return library_of(*(measured(here, tokens, times) for tokens, times in TIMES.items()))


@pytest.fixture
def model():
    model = nn.Sequential(nn.Linear(32, 16), nn.ReLU(), nn.Linear(16, 8, bias=False)).requires_grad_(False)
    for each in model.parameters():
        each.copy_(small(*each.shape))
    return model


@pytest.fixture
def takes(driver, model):
    """Whether a kernel of ours ran. Either way the result must be PyTorch's."""

    def takes(x, run=model):
        driver.launches.clear()
        first, _, last = model
        result = run(x)
        wanted = nn.Linear.forward(last, nn.Linear.forward(first, x).relu())
        assert result.dtype == wanted.dtype and torch.equal(result, wanted)
        return bool(driver.launches)

    return takes


def test_it_takes_only_what_was_measured_faster_and_says_why(model, library, takes):
    done = accelerate(model, library)
    assert [tokens for tokens in range(7) if takes(small(tokens, 32))] == [1, 2]
    assert takes(small(32)) and takes(small(2, 1, 32))
    assert [(each.layers, each.tokens, each.taken) for each in done.decisions] == [
        *((("0",), tokens, "always") for tokens in (1, 2)),
        (("0",), 3, "in CUDA graphs"),
        *((("0",), tokens, "never") for tokens in (4, 5)),
        (("2",), None, "never"),
    ]
    assert "4 tokens: left to PyTorch: 0.9 µs against cuBLAS's 1.0 µs, which is within the noise" in done.report()
    assert done.calls == {"taken": 4}
    assert type(model[2]) is nn.Linear


def test_a_gain_below_the_cost_of_a_launch_is_taken_in_graphs(model, library, driver, takes):
    accelerate(model, library)
    x = small(3, 32)
    driver.begin_capture()
    out = model[0](x)
    replay = driver.end_capture()
    x.copy_(small(3, 32))
    replay()
    assert torch.equal(out, x @ model[0].weight.T + model[0].bias)
    assert not takes(x)
    accelerate(model, library, graphs=True)
    assert takes(x)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"where": environment(model="Other")}, "the farm measured on Other"),
        ({"baseline": "CLBlast"}, "did not time cuBLAS"),
        ({"steps": (16, 16, 64, 32)}, "other transposes or leading dimensions"),
        ({"letters": "S"}, "no size of this layer"),
        ({"letters": "HHS+bias"}, "no size of this layer"),
    ],
)
def test_another_measurement_does_not_count(model, library_of, here, takes, change, reason):
    done = accelerate(model, library_of(measured(**{"where": here, "tokens": 2, "times": TIMES[2]} | change)))
    assert reason in done.decisions[0].reason
    assert not takes(small(2, 32))


def test_a_kernel_that_fails_its_check_is_left_out(model, library, takes, spoil):
    spoil("+= widen_c", "-= widen_c")
    assert "gave a wrong answer" in accelerate(model, library).report()
    assert not takes(small(2, 32))


def test_without_a_card_nothing_changes(model, queue, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELFARM_DATA", str(tmp_path))
    won = measured(environment(ARCHITECTURES["gfx942"]), 2, TIMES[2])
    assert "cannot run the kernels" in accelerate(model, release_file(tmp_path, won)).report()
    assert "not on a CUDA device" in accelerate(model, Library(Catalogue(tables(won)), queue)).report()
    assert type(model[0]) is nn.Linear


def test_unusual_calls_are_left_to_pytorch(model, library, takes, allow_tf32):
    done, x = accelerate(model, library), small(2, 32)
    assert not takes(small(32, 2).T) and not takes(small(65)[1:].view(2, 32))
    with torch.autocast("cpu", torch.bfloat16):
        assert not takes(x)
    with pytest.raises(RuntimeError, match="cannot be multiplied"):
        model(small(4, 16))
    assert takes(x)
    allow_tf32()
    assert not takes(x)
    model.double()
    assert not takes(x.double())
    assert done.calls["left to PyTorch for their strides or alignment"] == 2


def test_gradients_are_pytorchs(model, library, takes, driver):
    accelerate(model, library)
    layer, x = model[0].requires_grad_(), small(2, 32)
    assert not takes(x)
    layer(x).sum().backward()
    assert torch.equal(layer.weight.grad, x.sum(0).expand(16, 32))
    with torch.no_grad():
        assert takes(x)
        with forward_ad.dual_level():
            assert torch.equal(forward_ad.unpack_dual(layer(forward_ad.make_dual(x, x))).tangent, x @ layer.weight.T)
    with torch.inference_mode():
        assert takes(x)


def test_gradients_pass_through_vmap(model, library):
    x = small(3, 2, 32)
    gradient = torch.func.grad(lambda each: torch.vmap(model[0])(each).sum())
    accelerate(model, library)
    assert torch.equal(gradient(x), model[0].weight.sum(0).expand_as(x))


def test_hooks_still_run_and_undo_reaches_a_layer_that_was_parametrized(model, library, takes):
    shapes = []
    with accelerate(model, library):
        model[0].register_forward_hook(lambda layer, inputs, output: shapes.append(output.shape))
        assert takes(small(2, 32)) and shapes == [(2, 16)]
        parametrize.register_parametrization(model[0], "weight", nn.Identity())
    assert not takes(small(2, 32))
    parametrize.remove_parametrizations(model[0], "weight")
    assert type(model[0]) is nn.Linear


def test_the_model_stays_an_ordinary_one(model, library, takes):
    before = copy.deepcopy(model.state_dict())
    with accelerate(model, library):
        x = small(2, 32)
        assert model.state_dict().keys() == before.keys()
        assert takes(x, copy.deepcopy(model)) and takes(x, saved := pickle.loads(pickle.dumps(model)))
        with record() as workload:
            assert not takes(x)
        assert [each.size for each in workload.products] == [(16, 2, 1, 32), (8, 2, 1, 16)]
    assert type(model[0]) is nn.Linear and not takes(x) and not takes(x, saved)
    accelerate(model, library)
    model[0].weight.add_(1)
    assert takes(x)
    prune.l1_unstructured(model[0], "weight", 0.5)
    assert takes(x)


def test_layers_with_their_own_ways_are_left(library):
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    model = nn.Sequential(Doubled(32, 16), prune.l1_unstructured(nn.Linear(32, 16), "weight", 0.5))
    reasons = [each.reason for each in accelerate(model, library).decisions]
    assert reasons == ["it may have a forward of its own", "its weight is no plain parameter"]


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_under_torch_compile(model, library, takes, backend):
    torch.compiler.reset()
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=False)
    assert not takes(small(2, 32), compiled)
    with accelerate(model, library):
        assert takes(small(2, 32), compiled)
        assert not takes(small(3, 32), compiled)
    assert not takes(small(2, 32), compiled)


def test_a_dynamic_size_compiles_once(model, library, takes):
    torch.compiler.reset()
    accelerate(model, library)
    graphs = []
    compiled = torch.compile(
        model, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True, dynamic=True
    )
    assert [tokens for tokens in (7, 2, 3, 9, 1) if takes(small(tokens, 32), compiled)] == [1]
    assert len(graphs) == 2


def test_the_operator_passes_pytorchs_checks(model, library):
    accelerate(model, library)
    arguments = small(2, 32), model[0].weight, model[0].bias, model[0].kernelfarm_sizes[0]
    assert set(torch.library.opcheck(torch.ops.kernelfarm.linear, arguments).values()) == {"SUCCESS"}
