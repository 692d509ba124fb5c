import ctypes
import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from kernelfarm import DeviceError, InputError, Library
from kernelfarm_kinds.releases.catalogue import Catalogue
from kernelfarm_runtime.backends import Backends
from kernelfarm_runtime.cuda.zeroed_scratch import ZeroedScratch
from kernelfarm_runtime.opencl.devices import listing_of
from kernelfarm_shared.kernel import Argument, Launch, LaunchPlan, TensorMap
from tests.unit.library.winners import tables, winner

SPLIT = {"GlobalSplitU": 2, "GlobalSplitUAlgorithm": "MultipleBuffer"}
STREAMED = {"StreamK": 1, "PersistentKernel": 2}


def small(*shape, dtype=torch.float32):
    return torch.randint(-2, 3, shape).to(dtype)


@pytest.mark.parametrize("parameters", [{}, SPLIT, STREAMED, {"RepackA": True}], ids=str)
def test_every_kind_of_plan_runs_on_the_tensors_where_they_lie(library_of, driver, parameters):
    library = library_of(winner((16, 24, 1, 32), **parameters))
    a, b, out = small(30, 40), small(40, 20), small(30, 20)
    wanted = out.clone()
    wanted[5:29, 4:] = 3 * a[1:25, 3:35] @ b[2:34, 1:17] + 2 * out[5:29, 4:]
    library.gemm(a[1:25, 3:35], b[2:34, 1:17], alpha=3, beta=2, out=out[5:29, 4:])
    assert torch.equal(out, wanted)
    choice = library.choice(a[1:25, 3:35], b[2:34, 1:17])
    assert choice.reason == "tuned"
    assert driver.launches == [each.function for each in choice.stored.kernel.plan.launches]
    batched = small(3, 9, 7)
    assert torch.equal(library.gemm(batched, b[:7]), batched @ b[:7])


def test_a_bias_and_scales(library_of):
    library = library_of(winner((16, 8, 1, 12), letters="F8BS+bias+scales", trans="TN"))
    x, weight = (small(rows, 12, dtype=torch.float8_e4m3fn) for rows in (8, 16))
    bias, scales = small(17, dtype=torch.bfloat16)[1:], torch.tensor([4, 0.5])
    out = library.gemm(x, weight.T, bias=bias, scale_a=scales[0], scale_b=scales[1])
    assert out.is_contiguous()
    assert torch.equal(out, (2 * x.float() @ weight.float().T + bias).bfloat16())


def test_even_the_first_call_can_be_captured(library_of, driver):
    library, a, b = library_of(winner((16, 24, 1, 32), **STREAMED)), small(24, 32), small(32, 16)
    out, allocate, pool = torch.zeros(24, 16), torch.empty, []
    with pytest.MonkeyPatch.context() as patch:
        # A graph keeps what was allocated while it was captured.
        patch.setattr(torch, "empty", lambda *given, **named: pool.append(allocate(*given, **named)) or pool[-1])
        driver.begin_capture()
        library.gemm(a, b, out=out)
        replay = driver.end_capture()
    assert not out.any()
    for _ in range(2):
        a.copy_(small(24, 32))
        replay()
        assert torch.equal(out, a @ b)


def test_a_graph_outlives_the_library_that_it_was_captured_from(library_of, driver):
    library, a, b = library_of(winner((16, 24, 1, 32), **STREAMED)), small(24, 32), small(32, 16)
    driver.begin_capture()
    library.gemm(a, b)
    driver.end_capture()
    gc.collect()
    held = set(driver.objects), set(driver.memory)
    del library
    gc.collect()
    assert (set(driver.objects), set(driver.memory)) == held


@pytest.fixture
def backend(queue, driver):
    return Backends(listing_of(queue.device), queue).cuda(0)


def test_streams_and_graphs_share_no_counters(driver, backend):
    zeroed = ZeroedScratch(backend)
    places = [zeroed.address("arrivals", 8, stream) for stream in (driver.stream, 0)]
    assert zeroed.address("arrivals", 4, driver.stream) == places[0]
    for _ in range(2):
        driver.begin_capture()
        places.append(zeroed.address("arrivals", 8, driver.stream))
        driver.end_capture()
    places.append(zeroed.address("arrivals", 2 << 20, 0))
    assert len(set(places)) == 5
    assert ctypes.string_at(places[-1], 2 << 20) == bytes(2 << 20)


def test_a_graphs_counters_are_freed_after_it_and_no_sooner(driver, backend):
    zeroed = ZeroedScratch(backend)

    def captured():
        driver.begin_capture()
        return int(zeroed.address("arrivals", 8, driver.stream)), driver.end_capture()

    kept, _ = captured()
    for _ in range(20):
        captured()[1].destroy()
    assert kept in driver.memory
    assert len(driver.memory) == 2


def test_a_graph_keeps_its_tensor_map_when_other_calls_follow(driver, backend):
    source = """#define PARAMETERS ulong map, global float *d, float alpha, float beta
    kernel void copy(PARAMETERS) { *d = *(global float *)map; }"""
    types = {"map": "buffer", "d": "buffer", "alpha": "float32", "beta": "float32"}
    arguments = tuple(Argument(name=name, type=kind) for name, kind in types.items())
    plan = LaunchPlan(
        launches=(Launch(function="copy", groups=1, threads=1, arguments=arguments),),
        tensor_maps=(TensorMap(name="map", buffer="a", element_bytes=4, extents=(1,), strides=(), box=(1,)),),
    )
    a, d, scalars = np.array([5, 7], np.float32), np.zeros(1, np.float32), {"alpha": 1, "beta": 0}
    launcher = backend.bind(backend.build(source), plan, {})
    driver.begin_capture()
    launcher.launch({"a": a.ctypes.data, "d": d.ctypes.data}, scalars, driver.stream)
    replay = driver.end_capture()
    launcher.launch({"a": a[1:].ctypes.data, "d": d.ctypes.data}, scalars, driver.stream)
    assert not driver.memory
    assert d[0] == 7
    replay()
    assert d[0] == 5


def test_threads_share_a_library(library_of):
    library, b = library_of(winner((16, 24, 1, 32), **SPLIT)), small(32, 16)
    inputs = [small(24, 32) for _ in range(40)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda a: library.gemm(a, b), inputs))
    assert all(torch.equal(out, a @ b) for a, out in zip(inputs, results, strict=True))


@pytest.mark.parametrize("fault", [("get_group_id(0)", "0u"), ("ALPHA, beta", "ALPHA, 0"), ("ALPHA, beta", "ALPHA, 1")])
def test_a_kernel_that_is_wrong_through_cuda_never_sees_the_users_tensors(library_of, driver, spoil, fault):
    spoil(*fault)
    library = library_of(winner((16, 24, 1, 32)))
    for _ in range(2):
        with pytest.raises(DeviceError, match="gave a wrong answer"):
            library.gemm(small(24, 32), small(32, 16))
    assert not driver.launches


def test_a_kernel_for_one_size_is_checked_on_that_size(library_of):
    won = winner((8, 4, 1, 1100), AssertSizeEqual=((3, 1100),), AssertBetaValue=1, AssertCEqualsD=True)
    library = library_of(won)
    a, b, out = small(4, 1100), small(1100, 8), torch.ones(4, 8)
    assert torch.equal(library.gemm(a, b, beta=1, out=out), a @ b + 1)
    assert library.on_card(a.device)._kernels._checked == {won.kernel.hash}


def test_refusals_name_the_cause(library_of):
    library, a = library_of(winner()), small(8, 16)
    for call, cause in [
        (lambda: library.gemm(a, a.numpy().T), "must be tensors there"),
        (lambda: library.gemm(a.numpy(), a.T), "not some of each"),
        (lambda: library.gemm(a, a.T.clone().requires_grad_()), "no gradients"),
        (lambda: library.gemm(a, a.T.to_sparse()), "dense tensors"),
        (lambda: library.gemm(a.half(), a.T.half()), "no kernel for float16"),
        (lambda: library.gemm(a[:, :8], a[:, :8], out=a[:, 4:12]), "out overlaps"),
        (lambda: library.gemm(small(8, 8), small(8, 8), a[:, :8], out=a[:, 4:12]), "out overlaps c"),
        (lambda: library.gemm(a[:, ::2], a), "must be contiguous"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()


def test_tensors_on_the_cpu_are_refused(queue, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNELFARM_DATA", str(tmp_path))
    with pytest.raises(InputError, match="Move them to a CUDA device"):
        Library(Catalogue(tables(winner())), queue).gemm(small(2, 2), small(2, 2))
