import copy
import itertools
import json
import pickle
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrize, prune

from kernelfarm import InputError, Library
from kernelfarm.torch import accelerate, record, routing
from kernelfarm.torch.stopwatch import Stopwatch
from kernelfarm_kinds.releases.catalogue import Catalogue
from kernelfarm_shared.architectures import ARCHITECTURES
from tests.unit.library.winners import environment, release_file, tables, winner

SECOND = 10**9
# Our time at each count of tokens.
PYTORCH_NS = 10 * SECOND
TIMES = {1: 1000, 2: 1000, 3: 0.98 * PYTORCH_NS, 4: 0.995 * PYTORCH_NS, 5: 2 * PYTORCH_NS}


def small(*shape):
    return torch.randint(-2, 3, shape).float()


def tuned(where, tokens, letters="S+bias", trans="TN", **parameters):
    return winner((16, tokens, 1, 32), 1000, letters, trans, where, **parameters)


@pytest.fixture
def here(queue):
    return environment(model=queue.device.name.strip())


@pytest.fixture
def library(library_of, here, driver, monkeypatch):
    """Only 1 and 5 tokens are tuned. A launch takes the host a second."""
    monkeypatch.setattr(routing, "time", SimpleNamespace(perf_counter_ns=itertools.count(step=SECOND).__next__))
    driver.pytorch_ns, driver.kernel_ns = PYTORCH_NS, lambda threads, tokens: TIMES.get(tokens, 1000)
    return library_of(tuned(here, 1), tuned(here, 5))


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
    assert done.decisions[3].reason.endswith("which is within the noise")
    assert "  4-5 tokens: left to PyTorch: 0.50 to 1.01 times PyTorch's speed" in done.report().splitlines()
    assert done.calls == {"taken": 4}
    assert type(model[2]) is nn.Linear


@pytest.mark.parametrize(("spoilt", "races", "taken"), [(0, 1, "always"), (1, 2, "always"), (9, 2, "never")])
def test_a_gain_that_two_slow_samples_put_in_doubt_races_once_more(model, library, monkeypatch, spoilt, races, taken):
    samples_ns, raced = Stopwatch.samples_ns, []

    def with_pauses(stopwatch, entrants):
        theirs, ours = samples_ns(stopwatch, entrants)
        raced.append(ours)
        return theirs, ours[:-2] + [2 * PYTORCH_NS] * 2 if len(raced) <= spoilt else ours

    monkeypatch.setattr(Stopwatch, "samples_ns", with_pauses)
    assert (accelerate(model, library, tokens=[1]).decisions[0].taken, len(raced)) == (taken, races)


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
    # The promise of graphs is about compiled code. A prompt still runs eagerly.
    accelerate(model, library, graphs=True)
    assert not takes(x)


def test_each_count_gets_the_faster_of_its_neighbours_kernels(model, library_of, here, driver, tmp_path):
    narrow, wide = tuned(here, 2), tuned(here, 8, WorkGroup=(16, 8, 1))
    driver.kernel_ns = lambda threads, tokens: 1000 * tokens if threads == 64 else 4500
    accelerate(model, library_of(narrow, wide)).save(path := tmp_path / "decisions.json")
    raced = json.loads(path.read_text())["forms"]["32 to 16 with a bias, fp32"]["raced"]
    kernels = [raced[str(tokens)]["kernel"] for tokens in range(2, 9)]
    assert kernels == [narrow.kernel.hash] * 3 + [wide.kernel.hash] * 4 and len(raced) == 7


def test_which_counts_race(model, library_of, here, library):
    def raced(library, **options):
        return [each.tokens for each in accelerate(model, library, **options).decisions if each.layers == ("0",)]

    assert raced(library, tokens=[9, 2, 1]) == [1, 2, 9]
    assert raced(library_of(*(tuned(here, each) for each in (1, 300, 303)))) == [1, 300, 301, 302, 303]
    assert raced(library, budget=0) == [1, 5, None]
    assert "other sizes: left to PyTorch: the budget ran out before 2" in accelerate(model, library, budget=0).report()
    for options in ({"tokens": "1-8"}, {"tokens": 4}, {"tokens": []}, {"tokens": range(1, 10**12)}, {"budget": "1m"}):
        with pytest.raises(InputError, match=next(iter(options))):
            raced(library, **options)


def test_nothing_is_measured_in_a_capture(model, library, driver):
    driver.begin_capture()
    with pytest.raises(InputError, match="before a CUDA graph is captured"):
        accelerate(model, library)
    assert not driver.end_capture().launches


def test_races_leave_the_callers_random_numbers(model, library):
    before = torch.get_rng_state()
    accelerate(model, library)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("wrong_n", ["N - 1", "N + 1"])
def test_a_kernel_that_is_wrong_at_one_count_is_left_out_there(model, library, takes, spoil, wrong_n):
    spoil("(PARAMETERS) {", f"(PARAMETERS) {{ if (N == 2) N = {wrong_n};")
    assert "gave another result than PyTorch" in accelerate(model, library).decisions[1].reason
    assert takes(small(1, 32)) and not takes(small(2, 32))


def test_a_kernel_is_not_run_on_counts_that_break_its_promises(model, library_of, here, takes):
    accelerate(model, library_of(*(tuned(here, each, AssertFree1ElementMultiple=2) for each in (2, 6))))
    assert [tokens for tokens in range(8) if takes(small(tokens, 32))] == [2, 4, 6]


@pytest.fixture
def saved(model, library, tmp_path):
    with accelerate(model, library) as done:
        done.save(path := tmp_path / "decisions.json")
    return path, done.decisions


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_saved_decisions_repeat_whatever_a_race_would_say(model, library, driver, takes, saved, encoding):
    path, decisions = saved
    path.write_text(path.read_text(), encoding, newline="\r\n")
    driver.pytorch_ns = 1
    assert accelerate(model, library, decisions=path).decisions == decisions
    assert takes(small(2, 32))


def test_decisions_for_something_else_are_refused(model, library, library_of, here, saved):
    path, _ = saved
    text, kernel = path.read_text(), tuned(here, 1).kernel.hash

    def refused(message, model=model, library=library, text=text):
        path.write_text(text)
        with pytest.raises(InputError, match=f"decisions.json: .*{message}"):
            accelerate(model, library, decisions=path)
        assert type(model[0]) is nn.Linear

    refused("another release", library=library_of(tuned(here, 1)))
    refused("the farm measured on Other", library=library_of(tuned(environment(model="Other"), 1)))
    refused("measured on Other", text=text.replace(here.device_model, "Other"))
    refused("another model, with 1 weight of the form '16 to 8, fp32'. This one has 0", model=model[:1])
    refused("another model", model=copy.deepcopy(model).double())
    refused("has no kernel 0123", text=text.replace(kernel, "0123"))
    refused("is no JSON", text=text[:-5])
    refused("no decisions that this kernelfarm can read .format", text=text.replace('"format": 1', '"format": 2'))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"where": environment(model="Other")}, "the farm measured on Other"),
        ({"trans": "NN"}, "no size of this layer"),
        ({"letters": "S"}, "no size of this layer"),
        ({"letters": "HHS+bias"}, "no size of this layer"),
    ],
)
def test_another_measurement_does_not_count(model, library_of, here, takes, change, reason):
    done = accelerate(model, library_of(tuned(**{"where": here, "tokens": 2} | change)))
    assert reason in next(each.reason for each in done.decisions if each.layers == ("0",))
    assert not takes(small(2, 32))


def test_a_kernel_that_fails_its_check_is_left_out(model, library, takes, spoil):
    spoil("+= widen_c", "-= widen_c")
    assert "gave a wrong answer" in accelerate(model, library).report()
    assert not takes(small(2, 32))


def test_without_a_card_nothing_changes(model, queue, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELFARM_DATA", str(tmp_path))
    won = tuned(environment(ARCHITECTURES["gfx942"]), 2)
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


def test_a_misaligned_weight_does_not_race(model, library, driver):
    model[0].weight.data = small(513)[1:].view(16, 32)
    assert "not aligned to 256 bytes" in accelerate(model, library).report() and not driver.launches


@pytest.mark.parametrize("stored", [torch.Tensor.to_sparse_csr, torch.flatten])
def test_a_sparse_or_sharded_weight_is_left(model, library, stored):
    whole = model[0].weight
    model[0].weight = nn.Parameter(stored(whole), requires_grad=False)
    assert "its weight is no plain parameter" in accelerate(model, library).report()
    model[0].register_forward_pre_hook(lambda layer, inputs: setattr(layer, "weight", whole))
    with record() as workload:
        model(small(2, 32))
    assert len(workload.products) == 2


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
    reasons = [each.reason for each in accelerate(model, library).decisions if each.tokens is None]
    assert type(model[0]) is Doubled and type(model[1]) is nn.Linear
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


@pytest.mark.parametrize(("promised", "taken"), [(False, [1]), (True, [2, 3, 1])])
def test_a_dynamic_size_compiles_once(model, library, takes, promised, taken):
    torch.compiler.reset()
    accelerate(model, library, graphs=promised)
    graphs = []
    compiled = torch.compile(
        model, backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True, dynamic=True
    )
    assert [tokens for tokens in (7, 2, 3, 9, 1) if takes(small(tokens, 32), compiled)] == taken
    assert len(graphs) == 2


def test_the_operator_passes_pytorchs_checks(model, library):
    accelerate(model, library)
    arguments = small(2, 32), model[0].weight, model[0].bias, model[0].kernelfarm_sizes.router
    assert set(torch.library.opcheck(torch.ops.kernelfarm.linear, arguments).values()) == {"SUCCESS"}
