"""`tune_kernel` and `run_kernel` on a real device, on this machine and on a farm."""

import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from kernelfarm import Client, JobOptions, KernelError, run_kernel, tune_kernel
from kernelfarm_server.access import create_token
from kernelfarm_server.store.database import Database
from kernelfarm_shared.views import Role
from tests import servers
from tests.acceptance.test_own_kernels_on_a_farm import WillingWorker

SOURCE = """
__kernel void scale(__global float *out, __global const float *in) {
    out[get_global_id(0)] = factor * in[get_global_id(0)];
}
"""
VALUES = np.arange(64, dtype=np.float32).reshape(8, 8)
ARGUMENTS = [np.zeros_like(VALUES), VALUES]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("calls")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELFARM_DATA", str(folder / "data"))
        yield folder


@pytest.fixture(scope="module")
def script(folder):
    (folder / "cache.json").write_text('{"cache": {"16,0": {"time": 1},')
    command = [sys.executable, Path(__file__).with_name("loose_space.py")]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=280)
    assert ended.returncode == 0, ended.stderr
    *printed, returned = ended.stdout.splitlines()
    return SimpleNamespace(printed=printed, warnings=ended.stderr, **json.loads(returned))


def test_run_kernel_returns_what_the_kernel_wrote(script):
    assert script.answer == list(range(0, 200, 2))


def test_every_configuration_has_a_result_in_the_order_of_the_space(script):
    assert [
        (each["block_size_x"], each["fault"], each["outcome"], each.get("__error__")) for each in script.results
    ] == [
        (16, 0, "ok", None),
        (16, 1, "compile_error", "CompilationFailedConfig"),
        (16, 2, "wrong_result", "RuntimeFailedConfig"),
        (32, 0, "ok", None),
    ]
    _, uncompiled, wrong, _ = script.results
    assert "this one does not compile" in uncompiled["detail"] and wrong["detail"].startswith("out: 100 of its 100")
    assert not {"time", "rate"} & {*uncompiled, *wrong}


def test_the_best_is_a_valid_result_with_its_metrics(script):
    best = script.env["best_config"]
    assert best in script.results and (best["outcome"], script.env["validated"]) == ("ok", True)
    assert min(best["times"]) <= best["time"] <= max(best["times"])
    assert best["twice"] == 2 * best["rate"] == 200 / best["time"]
    heading = script.printed.index(f"Best on {script.env['device_name']} (2 ok, 1 compile_error, 1 wrong_result):")
    assert script.printed[heading + 1].startswith(f"block_size_x={best['block_size_x']}, fault=0, time=")
    assert ("(tied with 1 more" in script.printed[heading + 1]) == (script.env["ties"] == 1)


def test_the_cache_gets_the_results_and_another_tools_file_is_kept(script, folder):
    cache = json.loads((folder / "cache.json").read_text())
    assert (cache["problem_size"], cache["tune_params_keys"]) == (100, ["block_size_x", "fault"])
    entries = [each | {"time": each["__error__"]} if "__error__" in each else each for each in script.results]
    assert cache["cache"].pop("1048576,0")["__error__"] == "InvalidConfig"
    assert cache["cache"] == dict(zip(["16,0", "16,1", "16,2", "32,0"], entries, strict=True))
    assert (folder / "cache.1.json").read_text().endswith('{"time": 1},') and "cache.1.json" in script.warnings


def tune(factors, **options):
    return tune_kernel("scale", SOURCE, 64, ARGUMENTS, {"block_size_x": [16], "factor": factors}, quiet=True, **options)


def test_verify_judges_and_an_objective_other_than_time_chooses(folder):
    def verify(answer, outputs, atol):
        assert (outputs[0].shape, outputs[1], answer[1], atol) == ((8, 8), None, None, 0.5)
        return outputs[0].sum() <= answer[0]

    objective = {"metrics": {"slowness": "time"}, "objective": "slowness", "objective_higher_is_better": True}
    results, env = tune([1, 2, 3], answer=[2 * VALUES.sum(), None], atol=0.5, verify=verify, **objective)
    assert [(each["outcome"], each["detail"]) for each in results[1:]] == [
        ("ok", ""),
        ("wrong_result", "verify returned False"),
    ]
    assert env["best_config"]["time"] == max(each["time"] for each in results[:2])


def test_an_exception_in_verify_reaches_the_caller(folder):
    with pytest.raises(ZeroDivisionError):
        tune([1], verify=lambda answer, outputs: 1 / 0)


def test_scalars_and_records_reach_the_kernel_unchanged():
    source = """
    __kernel void keep(__global ulong *out, ulong big, double zero, float2 pair, char small) {
        out[0] = big, out[1] = as_ulong(zero), out[2] = as_ulong(pair), out[3] = small;
    }"""
    scalars = [np.uint64(2**64 - 1), np.float64(-0.0), np.complex64(complex(np.nan, -0.0)), np.int8(-3)]
    record = np.zeros(1, [("big", "u8"), ("zero", "f8"), ("pair", "c8"), ("small", "i8")])
    out, *rest = run_kernel("keep", source, 1, [record, *scalars], {"block_size_x": 1})
    assert out.tobytes() == np.array([tuple(scalars)], record.dtype).tobytes()
    assert all(returned is given for returned, given in zip(rest, scalars, strict=True)) and not record["big"].any()


@pytest.fixture(scope="module")
def farm():
    with servers.Api() as api, closing(Database.in_folder(api.folder)) as database:
        author = create_token(database, "author", Role.SUBMITTER, own_kernels=True)
        with WillingWorker(api, create_token(database, "host", Role.WORKER)), Client(api.url, author) as client:
            yield client


def test_the_same_call_runs_on_a_farm(farm):
    options = {"farm": farm, "options": JobOptions(labels=("nightly",)), "answer": [2 * VALUES, None]}
    results, env = tune([1, 2, 3], restrictions=lambda each: each["factor"] < 3, **options)
    assert [each["outcome"] for each in results] == ["wrong_result", "ok"]
    assert [each["best_config"] for each in env["devices"]] == [env["best_config"]] == results[1:]
    assert env["device_name"] == next(farm.devices()).details.device_model
    assert farm.job(env["job"]).labels == ["nightly"]


def test_max_fevals_ends_the_search_and_a_reused_result_keeps_its_samples(farm):
    options = {"farm": farm, "answer": [3 * VALUES, None], "strategy": "brute_force"}
    first, _ = tune([3, 4], strategy_options={"max_fevals": 1}, **options)
    second, env = tune([3, 4, 5], strategy_options={"max_fevals": 2}, **options)
    assert ([each["factor"] for each in first], [each["factor"] for each in second]) == ([3], [3, 4])
    assert len(second[0]["times"]) > 1 and farm.job(env["job"]).reused == 1


def test_with_no_valid_configuration_the_error_has_the_first_log(farm):
    with pytest.raises(KernelError, match=r"(?s)no valid configuration.*2 configurations.*undeclared.*'one'") as raised:
        tune(["one", "two"], answer=[VALUES, None], farm=farm)
    assert [each["factor"] for each in raised.value.results] == ["one", "two"]
