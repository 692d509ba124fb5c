import importlib.util
import json
import pickle

import pytest
import torch

from kernelfarm import Client, InputError, Library
from kernelfarm.commands.jobs import submit
from kernelfarm.commands.tune import tune
from kernelfarm.model_workloads import project_of, read_model, token_counts
from kernelfarm.torch import accelerate, record
from tests import needs, servers
from tests.unit.library.winners import environment, winner

if not importlib.util.find_spec("transformers"):
    needs.missing("transformers is not installed", whole_module=True)

import transformers

TINY = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "vocab_size": 48}
EXPERTS = {"num_key_value_heads": 2, "moe_intermediate_size": 16, "num_experts": 8, "num_experts_per_tok": 2}
MODELS = {
    "LlamaForCausalLM": {"intermediate_size": 64},
    "GPT2LMHeadModel": {"bos_token_id": 0, "eos_token_id": 0},
    "BertForMaskedLM": {"intermediate_size": 64},
    "Qwen3MoeForCausalLM": EXPERTS,
}


def config_of(architecture, **settings):
    settings = TINY | MODELS[architecture] | settings
    return getattr(transformers, architecture).config_class(architectures=[architecture], **settings)


@pytest.fixture
def saved(tmp_path):
    """Writes a model's folder, which has only its config."""

    def save(architecture, **changes):
        (folder := tmp_path / "Tiny Model").mkdir()
        (folder / "config.json").write_text(json.dumps(config_of(architecture).to_dict() | changes))
        return str(folder)

    return save


def products(workload):
    return {(*each.problem_type.spelling, each.size): each.calls for each in workload.products}


def winners_for(workload, queue):
    here = environment(model=queue.device.name.strip())
    return [winner(size, 1000, *spelling, here) for *spelling, size in products(workload)]


@pytest.mark.parametrize("architecture", MODELS)
def test_a_config_gives_the_products_that_the_real_model_runs_and_accelerate_takes(
    architecture, saved, library_of, queue, driver
):
    found = read_model(saved(architecture), "3", None)
    assert f"accelerate can take 100.0% of the arithmetic on {architecture}'s weights" in found.notes
    torch.manual_seed(0)
    model, ids = getattr(transformers, architecture)(config_of(architecture)).eval(), torch.tensor([[1], [2], [3]])
    with torch.no_grad(), record() as real:
        wanted = model(ids).logits
    # The rotary embedding's product has no weights, and a K of 1.
    assert products(found) == {key: calls for key, calls in products(real).items() if key[2][3] > 1}

    with torch.no_grad(), accelerate(model, library_of(*winners_for(found, queue)), graphs=True) as done:
        torch.testing.assert_close(model(ids).logits, wanted)
        # Only the backend for torch.compile takes a router.
        routers = {type(each).__name__ for each in model.modules() if type(each).__name__.endswith("Router")}
        assert (done.calls, set(done.left)) == ({"taken": sum(products(found).values()) - len(routers)}, routers)
        assert sum(done.left.values()) < 0.05
    assert not any("Routed" in type(each).__name__ for each in model.modules())


@pytest.mark.parametrize("type_name", ["bf16", "fp16"])
def test_experts_that_cannot_be_taken_are_named_with_their_share(saved, type_name, monkeypatch):
    monkeypatch.setattr("kernelfarm.torch.expert_weights._NAMES_OF_CHOSEN", ())
    # For each token: attention 4 * 32 * 32, the output 32 * 48, the router 32 * 8, and two experts of 3 * 32 * 16.
    assert read_model(saved("Qwen3MoeForCausalLM"), "1-2", type_name).notes == [
        "accelerate can take 65.7% of the arithmetic on Qwen3MoeForCausalLM's weights",
        "Qwen3MoeTopKRouter, with 2.9%, is taken only under torch.compile with backend()",
        "Qwen3MoeExperts, with 34.3%, stays with PyTorch: its config does not say how many of these experts a token "
        "goes to",
    ]


def test_the_report_names_what_it_left(library_of):
    model = transformers.Qwen3MoeForCausalLM(config_of("Qwen3MoeForCausalLM"))
    report = accelerate(model, library_of(winner((8, 8, 1, 8), 1000))).report()
    assert "100% of the weights (Qwen3MoeExperts 68%, Linear 31%, Qwen3MoeTopKRouter 1%)" in report


def test_generate_compiles_with_the_backend(library_of, queue, driver):
    """Falcon's layers have a forward of their own."""
    torch.compiler.reset()
    model = transformers.FalconForCausalLM(transformers.FalconConfig(**TINY, eos_token_id=None)).eval()
    ids = torch.tensor([[1], [2], [3]])
    with torch.no_grad(), record() as real:
        model(ids)
    options = {"max_new_tokens": 2, "cache_implementation": "static", "pad_token_id": 0}
    wanted, done = model.generate(ids, **options), accelerate(model, library_of(*winners_for(real, queue)))
    assert list(done.left) == ["FalconLinear"]
    config = transformers.CompileConfig(backend=done.backend("eager"), mode=None)
    config._compile_all_devices = True
    assert torch.equal(model.generate(ids, compile_config=config, **options), wanted)
    # The prompt is not compiled, so only the output layer takes it.
    assert (done.calls, done.left) == ({"taken": 6}, {})


def test_a_config_cannot_bring_code(saved, tmp_path):
    hub_kernels = dict.fromkeys(("attn_implementation", "_attn_implementation", "experts_implementation"), "no/such")
    folder = saved("LlamaForCausalLM", auto_map={"AutoConfig": "own.Config"}, **hub_kernels)
    (tmp_path / "Tiny Model/own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert len(read_model(folder, "1", None).products) == 4
    assert not (tmp_path / "ran").exists()


def llava(tmp_path, **parts):
    text = config_of("LlamaForCausalLM", dtype="bfloat16")
    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(**TINY),
        text_config=text,
        architectures=["LlavaForConditionalGeneration"],
    )
    (tmp_path / "config.json").write_text(json.dumps(config.to_dict() | parts))
    return str(tmp_path)


def test_a_multimodal_model_names_the_parts_that_did_not_run(tmp_path):
    found = read_model(llava(tmp_path), "1", None)
    assert {letters for letters, *_ in products(found)} == {"BBS"}
    assert found.notes[1].endswith("the products: CLIPVisionModel, LlavaMultiModalProjector")


def test_the_config_of_a_part_cannot_bring_code(tmp_path, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda question: pytest.fail(question))
    halves = {half: {"model_type": "bert"} for half in ("encoder", "decoder")}
    part = {"model_type": "encoder-decoder", "auto_map": {"AutoModel": "own.Model"}, **halves}
    # Versions of transformers give up on this part at different steps.
    with pytest.raises(InputError, match=r"cannot (read|be built from) its config.*(?i:encoder-?decoder)"):
        read_model(llava(tmp_path, vision_config=part), "1", None)


def test_a_config_cannot_have_another_fetched(tmp_path, monkeypatch):
    monkeypatch.setattr("socket.getaddrinfo", lambda host, *_, **__: pytest.fail(f"it looked for {host}"))
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "dpt", "backbone": "no/such"}))
    with pytest.raises(InputError, match="offline"):
        read_model(str(tmp_path), "1", None)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_as_windows_saves_it(tmp_path, encoding):
    (path := tmp_path / "config.json").write_text(
        config_of("LlamaForCausalLM").to_json_string(), encoding, newline="\r\n"
    )
    assert products(read_model(str(path), "1", None))["S", "TN", (48, 1, 1, 32)] == 1


@pytest.mark.parametrize(
    ("architecture", "sizes"),
    [
        ("T5ForConditionalGeneration", {"d_ff": 64, "d_kv": 16, "num_layers": 1}),
        ("BartForConditionalGeneration", {"decoder_layers": 1, "encoder_ffn_dim": 64, "decoder_ffn_dim": 64}),
    ],
)
def test_the_products_are_those_of_the_model_as_it_is_loaded(architecture, sizes, tmp_path):
    """In float16, T5 keeps some weights as float32."""
    known, ids = getattr(transformers, architecture), torch.tensor([[1], [2], [3]])
    known(known.config_class(**TINY, **sizes)).save_pretrained(tmp_path)
    model = known.from_pretrained(tmp_path, dtype=torch.float16)
    with torch.no_grad(), record() as real:
        model(ids, decoder_input_ids=ids)
    assert products(read_model(str(tmp_path), "3", "fp16")) == products(real)


@pytest.mark.parametrize(("inputs", "outputs"), [(16, 16), (16, 1), (1, 16)])
@torch.no_grad()
def test_conv1d_of_any_shape(inputs, outputs, library_of, queue, driver):
    plain = transformers.pytorch_utils.Conv1D
    model, x = torch.nn.Sequential(plain(outputs, inputs), torch.nn.Linear(outputs, outputs)), torch.randn(3, inputs)
    torch.nn.init.normal_(model[0].bias)
    with record() as real:
        wanted = model(x)
    with accelerate(model, library_of(*winners_for(real, queue)), graphs=True) as done:
        for each in (
            model,
            torch.compile(model, backend="aot_eager", dynamic=False),
            pickle.loads(pickle.dumps(model)),
        ):
            torch.testing.assert_close(each(x), wanted)
        assert done.calls == {"taken": 6}
    assert type(model[0]) is plain


@pytest.mark.parametrize(
    ("changes", "type_name", "message"),
    [
        ({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}, None, "cannot read its config"),
        ({"hidden_size": "wide"}, None, "cannot read its config"),
        ({"architectures": ["pipeline"]}, None, "names no model that transformers has"),
        ({"architectures": ["BertModel"]}, None, "names no model that transformers has"),
        ({"quantization_config": {"quant_method": "gptq"}}, None, "its weights are quantised"),
        ({"num_hidden_layers": 10**9}, None, "the limit is 1,000"),
        ({"intermediate_size": -1}, None, "cannot be built"),
        ({"hidden_act": "SILU"}, None, "transformers does not know 'SILU'"),
        ({}, "fp8", "bf16, fp16 or fp32"),
    ],
)
def test_refusals(saved, changes, type_name, message):
    with pytest.raises(InputError, match=message):
        read_model(saved("LlamaForCausalLM", **changes), "1", type_name)


def test_counts_of_tokens():
    assert token_counts("3-20, 100,1") == [1, 3, 4, 8, 16, 20, 100]
    assert token_counts("4-8") == [4, 8]
    for text in ("", "0", "8-4", "1,000", "1-", "2.5", "9999999", ",".join(map(str, range(1, 66)))):
        with pytest.raises(InputError, match="--tokens"):
            token_counts(text)


def test_a_project_is_named_after_the_model():
    names = "Qwen/Qwen2-7B", "./My Model/", "."
    assert [project_of(each) for each in names] == [
        "qwen-qwen2-7b",
        "my-model",
        "model",
    ]


def test_tune_writes_a_release(saved, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELFARM_DATA", str(tmp_path))
    folder = saved("LlamaForCausalLM", intermediate_size=32, vocab_size=32)
    tune(tmp_path / "out", model=folder, tokens="2", budget="1s")
    (table,) = (each for each in Library.load(tmp_path / "out/release.zip").catalogue.tables if each.rows)
    assert (table.problem_type.spelling, [row.size for row in table.rows]) == (("S", "TN"), [(32, 2, 1, 32)])


def test_submit_sends_the_products(saved, monkeypatch):
    with servers.Api() as api:
        monkeypatch.setenv("KERNELFARM_URL", api.url)
        monkeypatch.setenv("KERNELFARM_TOKEN", api.token("me", "submitter"))
        submit(model=saved("LlamaForCausalLM"), tokens="1")
        with Client() as client:
            (job,) = client.jobs()
    assert job.name.endswith("Tiny Model")
    assert (job.project[-10:], job.options.budget_seconds) == ("tiny-model", 300)
