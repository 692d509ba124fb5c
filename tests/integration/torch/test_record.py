import contextlib
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.functional import linear
from torch.testing._internal.two_tensor import TwoTensor
from torch.utils._python_dispatch import _disable_current_modes, is_in_torch_dispatch_mode
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts

from kernelfarm.torch import record
from kernelfarm_kinds.workloads.logs import read_log
from kernelfarm_kinds.workloads.workload import Workload


def seen(workload):
    return {(*each.problem_type.spelling, each.size, each.reads_c): each.calls for each in workload.products}


def ones(*shape, dtype=torch.float32):
    return torch.ones(shape, dtype=dtype)


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_model_gives_a_file_that_tune_reads(tmp_path, mode, device):
    model = nn.Sequential(nn.Linear(32, 48), nn.ReLU(), nn.Linear(48, 8, bias=False)).to(device, torch.bfloat16)
    x = torch.randn(2, 5, 32).to(device, torch.bfloat16)
    with mode(), record(tmp_path / "model.csv") as workload:
        results = [model(x), model(x), model(x[0, :1])]
        torch.conv1d(ones(1, 1, 4), ones(1, 1, 2))
    assert device == "meta" or torch.equal(results[0], model(x))
    assert seen(workload) == {
        ("BBS+bias", "TN", (48, 10, 1, 32), False): 2,
        ("BBS", "TN", (8, 10, 1, 48), False): 2,
        ("BBS+bias", "TN", (48, 1, 1, 32), False): 1,
        ("BBS", "TN", (8, 1, 1, 48), False): 1,
    }
    assert workload.ignored == {"a convolution": 1}
    with (tmp_path / "model.csv").open("rb") as file:
        read_log(again := Workload(), "model.csv", file)
    assert (again.products, again.ignored) == (workload.products, {})


E4, E5 = torch.float8_e4m3fn, torch.float8_e5m2


def jagged(*rows):
    return torch.nested.nested_tensor(list(rows), layout=torch.jagged)


def scaled(scale_a, scale_b, **options):
    x, weight = ones(32, 16, dtype=E5).to("meta"), ones(48, 16, dtype=E4).to("meta")
    return torch._scaled_mm(x, weight.T, scale_a.to("meta"), scale_b.to("meta"), out_dtype=torch.bfloat16, **options)


@pytest.mark.parametrize(
    ("run", "product"),
    [
        (lambda: ones(3, 5) @ ones(5, 7), ("S", "NN", (7, 3, 1, 5), False)),
        (lambda: ones(5, 3).T @ ones(7, 5).T, ("S", "TT", (7, 3, 1, 5), False)),
        (lambda: ones(3, 9)[:, :5] @ ones(5, 7), ("S", "NN", (7, 3, 1, 5, 7, 7, 7, 9), False)),
        (lambda: ones(3, 10)[:, ::2] @ ones(5, 7), ("S", "NN", (7, 3, 1, 5), False)),
        (lambda: torch.mm(ones(3, 5), ones(5, 7), out=ones(7, 3).T), ("S", "TT", (3, 7, 1, 5), False)),
        (lambda: ones(3, 7).addmm_(ones(3, 5), ones(5, 7)), ("S", "NN", (7, 3, 1, 5), True)),
        (lambda: torch.addmm(ones(7), ones(3, 5), ones(5, 7), beta=2), ("S", "NN", (7, 3, 1, 5), True)),
        (lambda: ones(2, 4, 3, 5) @ ones(2, 4, 7, 5).mT, ("S", "TN", (7, 3, 8, 5), False)),
        (lambda: torch.einsum("bik,bkj->bij", ones(2, 3, 5), ones(2, 5, 7)), ("S", "NN", (7, 3, 2, 5), False)),
        (lambda: ones(3, 5).half() @ ones(5).half(), ("HHS", "TN", (3, 1, 1, 5), False)),
        (lambda: ones(3, 5).double() @ ones(5, 7).double(), ("D", "NN", (7, 3, 1, 5), False)),
        (lambda: ones(5, 3).cfloat().mH @ ones(5, 7).cfloat(), ("C", "NC", (7, 3, 1, 5), False)),
        (lambda: linear(jagged(ones(2, 5), ones(1, 5)), ones(7, 5)), ("S", "TN", (7, 3, 1, 5), False)),
        (lambda: torch._int_mm(ones(32, 8).char(), ones(8, 16).char()), ("I8II", "NN", (16, 32, 1, 8), False)),
        (lambda: scaled(ones(), ones()), ("F8B8BS+scales", "TN", (48, 32, 1, 16), False)),
        (lambda: scaled(ones(32, 1), ones(1, 48)), ("F8B8BS+rowscales", "TN", (48, 32, 1, 16), False)),
        (
            lambda: scaled(ones(), ones(), bias=ones(48).to("meta", torch.bfloat16)),
            ("F8B8BS+bias+scales", "TN", (48, 32, 1, 16), False),
        ),
    ],
)
def test_types_and_layouts_are_those_that_blas_gets(run, product):
    with record() as workload:
        run()
    assert seen(workload) == {product: 1}


@torch.library.custom_op("tests::opaque", mutates_args=())
def opaque(x: torch.Tensor) -> torch.Tensor:
    return x @ x


class OutsideLinear(nn.Module):
    def forward(self, x):
        return torch.from_numpy(x.numpy() @ x.numpy())


def quantised(model, x):
    with warnings.catch_warnings(action="ignore"), _disable_current_modes():
        model = torch.ao.quantization.quantize_dynamic(model)
    return model(x)


@pytest.mark.parametrize(
    ("run", "reason"),
    [
        (lambda: ones(2, 2).long() @ ones(2, 2).long(), "the type int64"),
        (lambda: ones(0, 2) @ ones(2, 2), "an empty product"),
        (lambda: torch.mm(ones(2, 2).to_sparse(), ones(2, 2)), "a sparse or nested tensor"),
        (lambda: nn.functional.scaled_dot_product_attention(*[ones(1, 2, 4, 8)] * 3), "fused attention"),
        (torch.inference_mode()(lambda: ones(2, 2).to_sparse() @ ones(2, 2)), "a sparse or nested tensor"),
        (lambda: nn.Bilinear(2, 2, 2)(ones(2), ones(2)), "a bilinear layer"),
        (lambda: torch.cond(ones() > 0, torch.mm, torch.add, (ones(2, 2), ones(2, 2))), "the inside of cond"),
        (lambda: opaque(ones(2, 2)), "the inside of tests::opaque"),
        (lambda: OutsideLinear()(ones(2, 2)), "the inside of OutsideLinear"),
        (lambda: quantised(nn.Sequential(nn.Linear(2, 2)), ones(2, 2)), "the inside of quantized::linear_dynamic"),
        (lambda: ThreadPoolExecutor(1).submit(nn.Linear(2, 2), ones(2)).result(), "Linear on another thread"),
    ],
)
def test_what_cannot_be_tuned_is_counted_by_name(run, reason):
    with record() as workload:
        run()
    assert (workload.products, workload.ignored) == ([], {reason: 1})


def test_gradients_autocast_tf32_and_compiled_code(allow_tf32):
    weight = ones(7, 5).requires_grad_()
    allow_tf32()
    with record() as workload:
        torch.compile(linear, backend="eager")(ones(3, 5), weight).square().sum().backward()
        with torch.autocast("cpu", torch.bfloat16):
            linear(ones(3, 5), weight)
    assert {each[:2] for each in seen(workload)} == {("X", "TN"), ("X", "NT"), ("BBS", "TN")}


@torch.inference_mode()
def test_results_are_the_same_to_the_bit():
    image = (torch.rand(1, 3, 9, 9) * 255).bfloat16()
    with record():
        result = nn.functional.interpolate(image, size=13, mode="bicubic")
    assert torch.equal(result, nn.functional.interpolate(image, size=13, mode="bicubic"))


def test_a_failed_run_leaves_the_last_file(tmp_path):
    (path := tmp_path / "model.csv").write_text("kept")
    with contextlib.suppress(RuntimeError), record(path):
        ones(2, 3) @ ones(2, 3)
    assert path.read_text() == "kept"


def test_a_run_that_fails_later_is_saved(tmp_path):
    with pytest.raises(RuntimeError), record(path := tmp_path / "model.csv"):
        ones(2, 3) @ ones(3, 4) @ ones(5, 6)
    with path.open("rb") as file:
        read_log(saved := Workload(), "model.csv", file)
    assert seen(saved) == {("S", "NN", (4, 2, 1, 3), False): 1}
    assert "cut short by RuntimeError" in path.read_text()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_attention_on_meta_stays_fused(mode):
    query, key, value = (torch.empty(2, heads, 5, width, device="meta") for heads, width in ((4, 8), (2, 8), (2, 16)))
    attention = partial(nn.functional.scaled_dot_product_attention, query.requires_grad_(), key, value, enable_gqa=True)
    with mode(), record() as workload:
        result = attention()
        if result.requires_grad:
            result.sum().backward()
    assert (workload.products, list(workload.ignored)) == ([], ["fused attention"])
    assert result.shape == attention().shape == (2, 4, 5, 16)


def test_attention_on_meta_may_broadcast():
    query, key = (torch.empty(batch, 4, 5, 8, device="meta") for batch in (1, 2))
    with record():
        assert nn.functional.scaled_dot_product_attention(query, key, key).shape == key.shape


@pytest.mark.parametrize("kept", [[], [torch.ops.aten.addmm.default]])
def test_checkpointing_is_no_unseen_work(kept):
    options = {"context_fn": partial(create_selective_checkpoint_contexts, kept)} if kept else {}
    model = nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.Linear(3, 4))
    with record() as workload:
        checkpoint(model, ones(5, 2), use_reentrant=False, **options).sum().backward()
    assert workload.products and not workload.ignored


def test_a_layer_with_a_wrapped_weight_is_named():
    layer = nn.Linear(2, 2, bias=False)
    layer.weight = nn.Parameter(TwoTensor(ones(2, 2), ones(2, 2)))
    with torch.no_grad(), record() as workload:
        layer(ones(3, 2))
    assert workload.notes == ["accelerate cannot take a layer with a TwoTensor: its weight is no plain parameter"]


def test_a_compiled_model_gives_no_warning():
    model = torch.compile(nn.Linear(2, 2), backend="eager")
    with warnings.catch_warnings(action="error"):
        filters = list(warnings.filters)
        with record() as workload:
            model(ones(3, 2))
        assert (len(workload.products), warnings.filters) == (1, filters)


def test_recordings_on_two_threads_may_end_in_any_order():
    with ThreadPoolExecutor(1) as other:
        with record():
            later = other.submit((second := record()).__enter__).result()
        other.submit(torch.compile(torch.mm, backend="eager"), ones(2, 2), ones(2, 2)).result()
        other.submit(second.__exit__, None, None, None).result()
    graphs = []
    torch.compile(lambda x: x + 1, backend=lambda graph, _: graphs.append(graph) or graph)(ones(2))
    assert (len(later.products), len(graphs), is_in_torch_dispatch_mode()) == (1, 1, False)


def test_resizing_a_volume_is_no_product():
    with record() as workload:
        nn.functional.interpolate(ones(1, 1, 2, 2, 2), size=3, mode="trilinear")
    assert not workload.ignored
    assert "no product was seen" in workload.notes[0]


def test_only_kernelfarm_torch_imports_pytorch():
    code = "import sys, kernelfarm.cli; kernelfarm.Library; assert 'torch' not in sys.modules; kernelfarm.torch.record"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
