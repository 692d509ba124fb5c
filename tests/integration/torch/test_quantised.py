import copy
import gc
import importlib.util
import pickle
import weakref
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from kernelfarm.torch import accelerate, record
from tests import needs
from tests.unit.library.winners import environment, winner

if not all(map(importlib.util.find_spec, ("torchao", "transformers"))):
    needs.missing("torchao or transformers is not installed", whole_module=True)

from torchao import quantization as ao
from torchao.quantization.quantize_.workflows.float8 import float8_tensor
from transformers.integrations import finegrained_fp8

# torchao pads these to 1024 and 40 for its tiles.
INPUTS, OUTPUTS = 256, 36
FP8 = torch.float8_e4m3fn


def product(x, codes, scales, offsets):
    """Codes are signed, and the others have a row for each group."""
    group = codes.shape[1] // len(scales)
    weights = codes * scales.float().T.repeat_interleave(group, 1) + offsets.float().T.repeat_interleave(group, 1)
    return (x.float() @ weights.T).to(x.dtype)


def block_product(x, x_scales, weight, weight_scales, block_size=128):
    x = x.float() * x_scales.reshape(len(x), -1).repeat_interleave(128, 1)
    of_weight = weight_scales.repeat_interleave(128, 0).repeat_interleave(128, 1)[: len(weight)]
    return (x @ (weight.float() * of_weight).T).bfloat16()


def triton_product(x, weight, weight_scales, block_size, dtype, activation_scale):
    blocks = x.float().reshape(-1, x.shape[-1] // 128, 128)
    scales = blocks.abs().amax(-1) / 448
    codes = (blocks / scales[..., None].clamp(min=1e-12)).to(FP8).flatten(1)
    return block_product(codes, scales, weight, weight_scales).view(*x.shape[:-1], -1)


@pytest.fixture
def kernels(monkeypatch):
    """Stands in for the kernels that exist only on CUDA. The tiles are in an order that kernelfarm cannot know."""
    quirks = SimpleNamespace(middle=8, first_is_high=True)

    def order(count):
        return torch.randperm(count, generator=torch.Generator().manual_seed(0))

    def to_tiles(pairs, inner):
        return pairs.flatten()[order(pairs.numel())].view(torch.int32).view(len(pairs) // 8, -1, 32, inner // 2)

    def tile_product(x, tiles, group, numbers):
        stored = tiles.flatten().view(torch.uint8)
        pairs = stored[order(len(stored)).argsort()].view(8 * len(tiles), -1)
        codes = torch.stack([pairs >> 4, pairs & 15][:: 1 if quirks.first_is_high else -1], -1).flatten(1).float()
        offsets = numbers[..., 1].float() if quirks.middle else 8 * numbers[..., 0].float() * numbers[..., 1].sign()
        return product(x, codes - 8, numbers[..., 0], offsets)

    def mslk_product(x, pairs, scales, offsets):
        codes = torch.stack([pairs & 15, pairs >> 4 & 15], -1).flatten(1)
        return product(x, torch.where(codes > 7, codes - 16, codes), scales, offsets)

    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda: (9, 0))
    monkeypatch.setattr("torchao.quantization.quant_api._check_hardware_support", lambda granularities: None)
    monkeypatch.setattr(float8_tensor, "blockwise_fp8_gemm", block_product)
    monkeypatch.setattr(finegrained_fp8, "_FINEGRAINED_FP8", SimpleNamespace(matmul=triton_product))
    monkeypatch.setattr(torch.ops.mslk, "bf16i4bf16_rowwise", mslk_product, raising=False)
    with torch.library._scoped_library("aten", "IMPL") as aten:
        aten.impl("_convert_weight_to_int4pack", to_tiles, "CPU")
        aten.impl("_weight_int4pack_mm", tile_product, "CPU")
        yield quirks


def by_torchao(config, outputs=OUTPUTS, bias=False, dtype=torch.bfloat16):
    config.set_inductor_config = False
    model = nn.Sequential(nn.Linear(INPUTS, outputs, bias, dtype=dtype)).requires_grad_(False)
    ao.quantize_(model, config)
    return model


def tiles(**options):
    return by_torchao(ao.Int4WeightOnlyConfig(128, int4_packing_format="tile_packed_to_4d"), **options)


def pairs():
    model, codes = tiles(), torch.randint(-128, 128, (OUTPUTS, INPUTS // 2), dtype=torch.int8)
    scales, offsets = torch.randn(2, INPUTS // 128, OUTPUTS).bfloat16()
    model[0].weight = nn.Parameter(ao.Int4Tensor(codes, scales, offsets, [1, 128], model[0].weight.shape), False)
    return model


def float8(granularity, **options):
    return by_torchao(ao.Float8DynamicActivationFloat8WeightConfig(granularity=granularity), 128, **options)


def blocks_by_transformers():
    layer = finegrained_fp8.FP8Linear(INPUTS, 200, (128, 128))
    layer.weight.data, layer.weight_scale_inv.data = torch.randn(200, INPUTS).to(FP8), torch.rand(2, 2) + 0.1
    return nn.Sequential(layer)


INTEGERS = {
    "BBS+int4g128+offsets": tiles,
    "BBS+offsets+int4g128": pairs,
    "HHS+bias+int8row": lambda: by_torchao(ao.Int8WeightOnlyConfig(), bias=True, dtype=torch.float16),
    "BBS+int4g32+zeros": lambda: by_torchao(
        ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(32), ao.MappingType.ASYMMETRIC), 64
    ),
}
FLOAT8 = {
    "F8BS+scales": lambda: float8(ao.PerTensor()),
    "F8BS+bias+rowscales": lambda: float8(ao.PerRow(), bias=True),
    "F8BS+blockscales": lambda: float8([ao.PerBlock([1, 128]), ao.PerBlock([128, 128])]),
    "f8bs+blockscales": blocks_by_transformers,
}


@pytest.fixture
def library_for(library_of, queue, kernels):
    def library_for(model, letters="BBS+int4g128+offsets", tuned=(2, 4)):
        here, outputs = environment(model=queue.device.name.strip()), model[0].out_features
        return library_of(*(winner((outputs, tokens, 1, INPUTS), 1000, letters, "TN", here) for tokens in tuned))

    torch.manual_seed(0)
    with torch.no_grad():
        yield library_for


def assert_close(ours, theirs):
    """The two round their sums once or twice each."""
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert (ours - theirs).float().norm() <= torch.finfo(ours.dtype).eps * theirs.float().norm()


def assert_same(first, second):
    (names, attributes), other = first.__tensor_flatten__(), second.__tensor_flatten__()
    assert (type(first), names, attributes) == (type(second), *other)
    for name in names:
        torch.testing.assert_close(getattr(first, name), getattr(second, name), rtol=0, atol=0)


@pytest.mark.parametrize("letters", INTEGERS | FLOAT8)
def test_a_layer_is_recorded_taken_and_given_back(letters, library_for, driver):
    model = (INTEGERS | FLOAT8)[letters]()
    untouched, library = copy.deepcopy(model), library_for(model, letters)
    x = torch.randn(1, 3, INPUTS, dtype=torch.float16 if "HHS" in letters else torch.bfloat16)
    # A block of zeros has no scale.
    x[0, 1, :128] = 0 if letters.islower() else 1
    with accelerate(model, library) as done:
        assert_close(model(x), untouched(x))
        assert (done.calls, done.left) == ({"taken": 1}, {}), done.report()
        for each in (untouched, model):
            with record() as workload:
                each(x)
            (seen,), (table,) = workload.products, (each for each in library.catalogue.tables if each.rows)
            assert (seen.problem_type.spelling, seen.calls) == (table.problem_type.spelling, 1)
            assert seen.size == (model[0].out_features, 3, 1, INPUTS) and not workload.remarks
        saved = model.state_dict()
    assert type(model[0]) is type(untouched[0]) and saved.keys() == untouched.state_dict().keys()
    if letters in INTEGERS:
        assert_same(saved["0.weight"], untouched[0].weight)
        assert_same(model[0].weight, untouched[0].weight)


def test_a_repacked_layer_serves_every_count_from_one_copy(library_for, driver):
    model = tiles(outputs=64)
    untouched, original = copy.deepcopy(model), weakref.ref(model[0].weight.qdata)
    # Dequantising takes as long as PyTorch, which is four of our products at 4 tokens.
    driver.pytorch_ns, driver.kernel_ns = 16 * 10**9, lambda threads, tokens: tokens * 10**9
    done = accelerate(model, library_for(model))
    gc.collect()
    assert original() is None and "up to 16 tokens in pieces" in done.report() and "Packed" in repr(model)
    launches = {}
    for tokens in (1, 4, 9, 16, 17):
        driver.launches.clear()
        x = torch.randn(INPUTS, tokens).bfloat16().T
        assert_close(model(x), untouched(x))
        launches[tokens] = len(driver.launches)
    assert launches == {1: 1, 4: 1, 9: 3, 16: 4, 17: 0}
    assert model(x[:0]).shape == (0, 64)
    assert torch.equal(model(x.float()), untouched(x.float()))
    for multiply in (
        nn.functional.linear,
        torch.compile(lambda *given: nn.functional.linear(*given), backend="aot_eager"),
    ):
        driver.launches.clear()
        assert_close(multiply(x[:2], model[0].weight), untouched(x[:2]))
        assert driver.launches
    copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model[0].weight))
    done.undo()
    assert_close(copies[0](x[:2]), untouched(x[:2]))
    assert_close(nn.functional.linear(x[:2], copies[1]), untouched(x[:2]))


@pytest.mark.parametrize(
    ("tuned", "counts"), [((1,), [1, 2, 4, 8]), ((1, 300), [*(2**each for each in range(9)), 300])]
)
def test_a_repacked_layer_has_kernels_for_counts_that_were_not_tuned(library_for, driver, tmp_path, tuned, counts):
    model, x = tiles(outputs=64), torch.randn(5, INPUTS).bfloat16()
    expected, library = model(x), library_for(model, tuned=tuned)
    # Up to 8 tokens take as long as one.
    driver.pytorch_ns, driver.kernel_ns = 10**11, lambda threads, tokens: max(tokens, 8) * 10**8
    accelerate(model, library).save(path := tmp_path / "decisions.json")
    assert [each.tokens for each in accelerate(model, library, decisions=path).decisions if each.tokens] == counts
    driver.launches.clear()
    assert_close(out := model(x), expected)
    assert len(driver.launches) == 1 and out.untyped_storage().nbytes() == 8 * out[0].nbytes


def test_a_repacked_layer_loads_other_weights_and_saved_decisions(library_for, tmp_path):
    model, other, x = tiles(), tiles(), torch.randn(2, INPUTS).bfloat16()
    accelerate(model, library := library_for(model)).save(path := tmp_path / "decisions.json")
    done, address = accelerate(model, library, decisions=path), model[0].weight.codes.data_ptr()
    model.load_state_dict(other.state_dict())
    assert_close(model(x), other(x))
    assert done.calls == {"taken": 1} and model[0].weight.codes.data_ptr() == address


def test_gradients_and_loading_work_after_accelerate_in_inference_mode(library_for):
    model = INTEGERS[letters := "HHS+bias+int8row"]()
    untouched, x = copy.deepcopy(model), torch.randn(2, INPUTS).half().requires_grad_()
    with torch.inference_mode():
        done = accelerate(model, library_for(model, letters))
    model.load_state_dict(untouched.state_dict())
    assert not done.left and "Packed" in repr(model[0].weight)
    with torch.enable_grad():
        assert torch.equal(*(torch.autograd.grad(each(x).sum(), x)[0] for each in (model, untouched)))
    with torch.inference_mode():
        done.undo()
    assert not model[0].weight.is_inference() and not model[0].weight.qdata.is_inference()


def test_an_interrupted_accelerate_gives_every_weight_back(library_for, monkeypatch):
    model = nn.Sequential(tiles()[0], tiles()[0])
    untouched = copy.deepcopy(model)

    def check(route, subject, weight, *others):
        if weight.layer is model[1]:
            assert type(model[0]) is not nn.Linear
            raise KeyboardInterrupt

    monkeypatch.setattr("kernelfarm.torch.repacking.check", check)
    with pytest.raises(KeyboardInterrupt):
        accelerate(model, library_for(model))
    for layer, before in zip(model, untouched, strict=True):
        assert type(layer) is nn.Linear
        assert_same(layer.weight, before.weight)


@pytest.mark.parametrize(
    ("quirk", "reason"),
    [({"first_is_high": False}, "would not come back from our layout"), ({"middle": 0}, "another result than PyTorch")],
)
def test_a_wrong_guess_about_the_tiles_leaves_the_layer(library_for, kernels, quirk, reason):
    vars(kernels).update(quirk)
    weight = (model := tiles())[0].weight
    assert reason in accelerate(model, library_for(model)).report()
    assert type(model[0]) is nn.Linear and model[0].weight is weight


def test_a_layer_is_not_repacked_if_that_would_lose_speed_values_or_a_tie(library_for, driver):
    model = nn.Sequential(*(by_torchao(ao.Int8WeightOnlyConfig(), dtype=torch.float16, bias=True)[0] for _ in range(4)))
    model[0].weight.scale[5] *= 1 + 2**-20
    model[3].weight = model[2].weight
    done = accelerate(model, library := library_for(model, "HHS+bias+int8row"))
    assert [type(each) is nn.Linear for each in model] == [True, False, True, True]
    assert "would not come back" in done.report() and "shares its weight" in done.report()
    driver.kernel_ns = lambda threads, tokens: 2 * driver.pytorch_ns if tokens == 3 else 1000
    assert "PyTorch is faster at 3 tokens" in accelerate(model[1:2], library).report()
    assert type(model[1].weight) is ao.Int8Tensor


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        (ao.Int8DynamicActivationInt8WeightConfig(), "it quantises its input too"),
        (ao.Float8WeightOnlyConfig(), "its input stays in 16 bits"),
        (ao.IntxWeightOnlyConfig(torch.int4, ao.PerGroup(16)), "for each 32, 64 or 128"),
    ],
)
def test_other_formats_are_left_and_named(library_for, config, reason):
    model = by_torchao(config)
    with record() as workload:
        model(torch.randn(2, INPUTS).bfloat16())
    assert reason in workload.notes[0] and reason in accelerate(model, library_for(model)).report()


def test_a_layer_whose_result_has_another_type_is_left(library_for):
    """torchao's kernel for blocks always gives bfloat16."""
    model = float8([ao.PerBlock([1, 128]), ao.PerBlock([128, 128])], dtype=torch.float32)
    assert "the layer gives torch.bfloat16" in accelerate(model, library_for(model, "F8SS+blockscales")).report()


def test_an_older_torchao_is_left(library_for, monkeypatch):
    monkeypatch.setattr("torchao.__version__", "0.9.0+cu126")
    model = tiles()
    assert "torchao 0.18 or newer" in accelerate(model, library_for(model)).report()


@pytest.mark.parametrize(
    ("letters", "calls"),
    [
        ("BBS+int4g32+zeros", {"taken": 1, "taken in pieces, or padded": 1}),
        ("F8BS+bias+rowscales", {"taken": 1, "left to PyTorch for their type, device or shape": 1}),
        # The operator could not give a call back to this layer's own kernel.
        ("f8bs+blockscales", {}),
    ],
)
def test_under_torch_compile_with_a_dynamic_count(library_for, letters, calls, driver):
    torch.compiler.reset()
    model = (INTEGERS | FLOAT8)[letters]()
    untouched, x = copy.deepcopy(model), torch.randn(5, INPUTS).bfloat16()
    driver.pytorch_ns, driver.kernel_ns = 4 * 10**9, lambda threads, tokens: 10**9
    done = accelerate(model, library_for(model, letters), graphs=True)
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True)
    for tokens in (3, 5):
        assert_close(compiled(x[:tokens].clone()), untouched(x[:tokens]))
    assert done.calls == calls
