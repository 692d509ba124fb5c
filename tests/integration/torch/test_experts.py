import copy
import importlib.util
import pickle

import pytest
import torch

from kernelfarm.torch import accelerate, record
from tests import needs
from tests.unit.library.winners import environment, winner

if not importlib.util.find_spec("transformers"):
    needs.missing("transformers is not installed", whole_module=True)

import transformers
from transformers.integrations import moe
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts
from transformers.models.mixtral.modeling_mixtral import MixtralExperts

EXPERTS, CHOSEN, HIDDEN, INNER = 8, 2, 32, 24


@pytest.fixture(autouse=True)
def without_gradients():
    torch.manual_seed(0)
    torch.compiler.reset()
    with torch.no_grad():
        yield


def experts(kind=MixtralExperts, implementation="grouped_mm"):
    config = transformers.GptOssConfig if kind is GptOssExperts else transformers.MixtralConfig
    sizes = {"hidden_size": HIDDEN, "intermediate_size": INNER, "num_local_experts": EXPERTS}
    layer = kind(config(**sizes, num_experts_per_tok=CHOSEN, experts_implementation=implementation))
    for each in layer.parameters():
        each.normal_(std=0.2)
    return layer


def inputs(tokens):
    """Half of the experts get no token."""
    shares, choices = torch.rand(tokens, EXPERTS // 2).topk(CHOSEN)
    return torch.randn(tokens, HIDDEN), 2 * choices, shares


def products(workload):
    return {(*each.problem_type.spelling, each.size) for each in workload.products}


@pytest.fixture
def tuned(library_of, queue):
    def library(layer, *counts):
        with record() as workload:
            for tokens in counts:
                layer(*inputs(tokens))
        here = environment(model=queue.device.name.strip())
        return library_of(*(winner(size, 1000, *spelling, here) for *spelling, size in products(workload)))

    return library


@pytest.mark.parametrize(
    ("implementation", "device", "dtype", "letters"),
    [("batched_mm", "cpu", torch.bfloat16, "BBS"), ("grouped_mm", "meta", torch.float32, "S")],
)
def test_a_layer_is_recorded_as_two_grouped_products(implementation, device, dtype, letters):
    layer, (x, choices, shares) = experts(implementation=implementation).to(device, dtype), inputs(3)
    with record() as workload:
        layer(x.to(device, dtype), top_k_index=choices.to(device), top_k_weights=shares.to(device))
    assert products(workload) == {(f"{letters}+grouped", "TN", each) for each in [(48, 6, 8, 32), (32, 6, 8, 24)]}
    assert not workload.ignored


@pytest.mark.parametrize("kind", [MixtralExperts, GptOssExperts])
def test_the_tuned_range_is_taken_and_undone(kind, tuned):
    """The second has biases, transposed weights and a gate of its own."""
    layer, calls = experts(kind), [inputs(tokens) for tokens in (1, 2, 3, 4)]
    config, wanted, before = layer.config, [layer(*each) for each in calls], layer.down_proj.data_ptr()
    with accelerate(layer, tuned(layer, 1, 3)) as done:
        torch.testing.assert_close([layer(*each) for each in calls], wanted)
        assert (done.calls, done.left) == ({"taken": 6}, {})
        assert (config._experts_implementation, layer.down_proj.data_ptr()) == ("grouped_mm", before)
        for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
            torch.testing.assert_close(twin(*calls[0]), wanted[0])
    assert layer.config is config


def test_what_only_transformers_does_stays_with_it(tuned):
    layer, call = experts(), inputs(3)
    wanted, config = layer(*call), layer.config
    with accelerate(layer, tuned(layer, 3)) as done:
        with torch.enable_grad():
            assert layer(*call).requires_grad
        config._experts_implementation = "eager"
        torch.testing.assert_close(layer(*call), wanted)
        assert not done.calls
    with record() as workload:
        layer(*call)
    assert "experts_implementation is eager" in workload.notes[0]


def test_an_expert_on_another_card_adds_nothing(tuned):
    layer, (x, choices, shares) = experts(), inputs(3)
    wanted = layer(x, choices, shares * torch.tensor([1, 0]))
    with accelerate(layer, tuned(layer, 3)) as done:
        choices[:, 1] = EXPERTS
        torch.testing.assert_close(layer(x, choices, shares), wanted)
        assert done.calls == {"taken": 2}


def test_a_layer_that_computes_something_else_is_left(tuned, monkeypatch):
    layer = experts()
    library, usual = tuned(layer, 3), moe.ALL_EXPERTS_FUNCTIONS["grouped_mm"]
    monkeypatch.setitem(moe.ExpertsInterface._global_mapping, "grouped_mm", lambda *given: 1.01 * usual(*given))
    done = accelerate(layer, library)
    assert done.left == {"MixtralExperts": 1} and "another result than the layer's own" in done.report()


def test_a_kernel_that_loses_is_left_and_the_other_is_taken(tuned, driver, tmp_path):
    layer, call = experts(), inputs(3)
    wanted, library, path = layer(*call), tuned(layer, 3), tmp_path / "decisions.json"
    with accelerate(layer, library) as done:
        done.save(path)
    path.write_text(path.read_text().replace(f'"pytorch_ns": {driver.pytorch_ns}', '"pytorch_ns": 1', 1))
    with accelerate(layer, library, decisions=path) as done:
        torch.testing.assert_close(layer(*call), wanted)
        assert done.calls == {"taken": 1}


@pytest.mark.parametrize("is_faster", [True, False])
def test_batched_mm_is_replaced_only_where_the_whole_layer_wins(is_faster, tuned, driver, tmp_path, monkeypatch):
    layer, call, usual = experts(), inputs(3), moe.ALL_EXPERTS_FUNCTIONS["batched_mm"]
    wanted, config, library, raced = layer(*call), layer.config, tuned(layer, 1, 3), set()

    def batched(layer, x, *others):
        if not torch.compiler.is_compiling():
            driver.pytorch_ns = 10**9 if is_faster else 1
            raced.add(len(x))
        return usual(layer, x, *others)

    monkeypatch.setitem(moe.ExpertsInterface._global_mapping, "batched_mm", batched)
    with accelerate(layer, library) as first:
        first.save(tmp_path / "decisions.json")
    with accelerate(layer, library, graphs=True, decisions=tmp_path / "decisions.json") as done:
        assert (done.decisions, raced) == (first.decisions, {1} if is_faster else {1, 2, 3})
        # transformers' generate() may do this after the prompt.
        config._experts_implementation = "batched_mm"
        torch.testing.assert_close(layer(*call), wanted)
        compiled, untuned = torch.compile(layer, backend="eager", fullgraph=True, dynamic=True), inputs(4)
        torch.testing.assert_close([compiled(*call), compiled(*untuned)], [wanted, usual(layer, *untuned)])
        assert done.calls == ({"taken": 4} if is_faster else {})


def test_a_small_gain_is_taken_in_graphs_and_in_code_compiled_for_them(tuned, driver):
    driver.pytorch_ns = 2000
    layer, calls = experts(), [inputs(3), inputs(5)]
    wanted = [layer(*each) for each in calls]
    with accelerate(layer, tuned(layer, 3), graphs=True) as done:
        layer(*calls[0])
        assert not done.calls
        driver.begin_capture()
        layer(*calls[0])
        assert len(driver.end_capture().launches) == 2
        compiled = torch.compile(layer, backend="aot_eager", fullgraph=True, dynamic=True)
        torch.testing.assert_close([compiled(*each) for each in calls], wanted)
        assert done.calls == {"taken": 4, "left to PyTorch for their type, device or shape": 2}
