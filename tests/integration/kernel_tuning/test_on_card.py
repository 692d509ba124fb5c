"""Users' own kernels on an NVIDIA card."""

from contextlib import closing

import numpy as np
import pytest

from kernelfarm import Client, KernelError, run_kernel, tune_kernel
from kernelfarm.tuning import local_run
from kernelfarm_kinds.user_kernels.reading import read_kernel_file
from kernelfarm_runtime.cuda import nvrtc
from kernelfarm_server.access import create_token
from kernelfarm_server.store.database import Database
from kernelfarm_shared.jobs import JobOptions
from kernelfarm_shared.views import MeasurementFilter, Role
from kernelfarm_worker.host.devices import NoDeviceError, listed_devices
from tests import servers
from tests.acceptance.test_own_kernels_on_a_farm import WillingWorker
from tests.unit.user_kernels.files import EXAMPLES

pytestmark = pytest.mark.gpu

FAULTS = NONE, WRONG, PAST_THE_END, FAR_AWAY, TOO_MUCH_SHARED, SPOILS_INPUT, NONE_AGAIN = range(7)
HEADER = "__constant__ float weights[2];\n"
# Each block passes its elements through the far end of 60 KiB of shared memory.
SOURCE = f"""
#include "weights.cuh"
template <typename T, int THREADS>
__global__ void blend(T *y, const T *x, T offset, int n) {{
    extern __shared__ float staged[];
    const int i = blockIdx.x * THREADS + threadIdx.x, last = 15 * 1024 - 1;
    staged[last - threadIdx.x] = i < n ? x[i] : 0;
    __syncthreads();
    if (i < n) y[i] += weights[0] * staged[last - threadIdx.x] + weights[1] + offset + (fault == {WRONG} && i == n - 1);
    if (fault == {PAST_THE_END} && i == 0) y[n] = 0;
    if (fault == {FAR_AWAY} && i == 0) y[1LL << 40] = 0;
    if (fault == {SPOILS_INPUT} && i == n - 1) ((T *)x)[i] = -1;
}}
"""
OPENCL_SOURCE = f"""
__kernel void blend(__global float *y, __global const float *x, float offset, int n) {{
    const int i = get_global_id(0);
    if (i < n) y[i] += 2 * x[i] + 3 + offset + (fault == {WRONG} && i == n - 1);
    if (fault == {PAST_THE_END} && i == 0) y[n] = 0;
}}
"""
# Arrays this large are compared on the card.
X = np.random.default_rng(0).random(300_001, dtype=np.float32)
ARGUMENTS = [np.ones_like(X), X, np.float32(0.5), np.int32(X.size)]
ANSWER = [2 * X + 4.5, None, None, None]


@pytest.fixture(scope="module", autouse=True)
def _card(tmp_path_factory):
    try:
        listed_devices("nvidia")
    except NoDeviceError:
        pytest.skip("needs an NVIDIA card")
    if not nvrtc.version():
        pytest.skip("needs NVRTC")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELFARM_DATA", str(tmp_path_factory.mktemp("data")))
        yield


@pytest.fixture
def cuda_call(tmp_path):
    (tmp_path / "weights.cuh").write_text(HEADER)
    (tmp_path / "blend.cu").write_text(SOURCE)
    return {
        "kernel_name": "blend<float, block_size_x>",
        "kernel_source": tmp_path / "blend.cu",
        "problem_size": X.size,
        "arguments": ARGUMENTS,
        "cmem_args": {"weights": np.float32([2, 3])},
        "smem_args": {"size": f"1 << 20 if fault == {TOO_MUCH_SHARED} else 60 * 1024"},
    }


def tuned(call, faults, **options):
    space = {"block_size_x": [256], "fault": faults}
    results, env = tune_kernel(**call, tune_params=space, answer=ANSWER, atol=1e-5, quiet=True, **options)
    return {each["fault"]: each for each in results}, env["best_config"]


def check_cuda_faults(cuda_call, **options):
    results, best = tuned(cuda_call, FAULTS, **options)
    expected = {
        NONE: ("ok", ""),
        WRONG: ("wrong_result", "Element 300000 is"),
        PAST_THE_END: ("wrong_result", "it wrote to y[300001]"),
        FAR_AWAY: ("crash", "CUDA_ERROR_"),
        TOO_MUCH_SHARED: ("launch_error", "1,048,576 bytes of dynamic shared memory"),
        SPOILS_INPUT: ("wrong_result", "it changed x"),
        NONE_AGAIN: ("ok", ""),
    }
    for fault, (outcome, words) in expected.items():
        assert results[fault]["outcome"] == outcome and words in results[fault]["detail"], results
    assert best["fault"] in (NONE, NONE_AGAIN) and len(best["times"]) >= 7


def check_opencl_faults(**options):
    call = {"kernel_name": "blend", "kernel_source": OPENCL_SOURCE, "problem_size": X.size, "arguments": ARGUMENTS}
    results, best = tuned(call, [WRONG, PAST_THE_END, NONE], **options)
    assert [each["outcome"] for each in results.values()] == ["wrong_result", "wrong_result", "ok"], results
    assert best["fault"] == NONE


def test_run_kernel_fills_constant_memory_and_reports_a_fault(cuda_call):
    y, *_ = run_kernel(**cuda_call, params={"block_size_x": 128, "fault": NONE})
    np.testing.assert_allclose(y, ANSWER[0], rtol=1e-6)
    with pytest.raises(KernelError, match="CUDA_ERROR_"):
        run_kernel(**cuda_call, params={"block_size_x": 128, "fault": FAR_AWAY})


@pytest.mark.parametrize("package", ["cupy", "torch"])
def test_an_argument_may_lie_on_the_card(cuda_call, package):
    on_card = pytest.importorskip(package).asarray(X, **({"device": "cuda"} if package == "torch" else {}))
    call = cuda_call | {"arguments": [ARGUMENTS[0], on_card, *ARGUMENTS[2:]]}
    y, *_ = run_kernel(**call, params={"block_size_x": 128, "fault": NONE})
    np.testing.assert_allclose(y, ANSWER[0], rtol=1e-6)


def test_each_fault_of_a_cuda_kernel_gets_its_outcome(cuda_call):
    check_cuda_faults(cuda_call)


def test_opencl_c_is_checked_on_the_card_too():
    check_opencl_faults(device="nvidia")


def test_the_cuda_example_agrees_with_its_reference_kernel_with_cold_caches(tmp_path):
    def companions(path, most_bytes):
        return (EXAMPLES / path).read_bytes() if (EXAMPLES / path).is_file() else None

    file = read_kernel_file("polynomial.yaml", companions("polynomial.yaml", 0), None, companions)
    with local_run(file.submission, JobOptions(cache="cold", max_kernels=4), data=tmp_path) as run:
        measured = list(run.records.measurements(MeasurementFilter()))
        assert {(each.outcome, each.detail) for each in measured} == {("ok", "")}
        assert len(run.records.job(run.job_id).winners) == 2


def test_a_confined_worker_runs_both_languages(cuda_call):
    with servers.Api() as api, closing(Database.in_folder(api.folder)) as database:
        author = create_token(database, "author", Role.SUBMITTER, own_kernels=True)
        host = create_token(database, "host", Role.WORKER)
        with WillingWorker(api, host, "nvidia") as worker, Client(api.url, author) as farm:
            if "Landlock is not available" in worker.log:
                pytest.skip("needs Landlock")
            # Without the kind, a job would wait for ever.
            assert "--own-kernels has no effect" not in worker.log
            check_cuda_faults(cuda_call, farm=farm)
            check_opencl_faults(farm=farm)
