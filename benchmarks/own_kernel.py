"""Compares `tune_kernel` with Kernel Tuner's, which has the same arguments.

    python benchmarks/own_kernel.py examples [--cuda]     Do both find the same configurations valid?
    python benchmarks/own_kernel.py speed [--opencl] [--small]
    python benchmarks/own_kernel.py compile [--small]     Compiles the CUDA space with NVRTC. It needs no card.

`examples` runs the scripts in examples/tune_kernel/ under both tools, with only the import changed.

`speed` tunes a convolution with each tool: exhaustive, validated, and with cold caches. It then gives kernelfarm a
thirtieth of Kernel Tuner's time, and races the three winners. Each clock covers the call, and ours the import too.

Kernel Tuner needs `pip install kernel_tuner`, and cuda-python or pyopencl. `--python` names its environment's Python.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

EXAMPLES = Path(__file__).parents[1] / "examples" / "tune_kernel"
OPENCL_EXAMPLES = "vector_add", "reduction", "stencil", "convolution"
# Runs an example with another import, and saves its results.
RUN_EXAMPLE = """
import json, pathlib, sys
script, tool, out = sys.argv[1:]
names = {"__file__": script}
exec(pathlib.Path(script).read_text().replace("from kernelfarm import", f"from {tool} import"), names)
pathlib.Path(out).write_text(json.dumps(names["results"], default=str))
"""
MOST_OF_THE_TIME, BUDGET_SHARE, MOST_LOSS = 1 / 10, 1 / 30, 0.05


def convolution(*, opencl: bool, small: bool) -> dict[str, Any]:
    """Returns the arguments of `tune_kernel`."""
    from scipy.signal import fftconvolve

    side, width = (256, 5) if small else (4096, 7)
    random = np.random.default_rng(0)
    image = random.random((side + width - 1,) * 2, dtype=np.float32)
    weights = random.random((width, width), dtype=np.float32)
    expected = fftconvolve(image.astype(np.float64), weights[::-1, ::-1].astype(np.float64), "valid")
    shared_floats = f"(block_size_y * tile_size_y + {width - 1}) * (block_size_x * tile_size_x + {width - 1} + padding)"
    return {
        "kernel_name": "convolve",
        "kernel_source": f"#define SIDE {side}\n#define FILTER {width}\n"
        + Path(__file__).with_suffix(".cu").read_text(),
        "problem_size": (side, side),
        "arguments": [np.zeros((side, side), np.float32), image, weights],
        "tune_params": {
            "block_size_x": [16, 32] if small else [16, 32, 64, 128],
            "block_size_y": [4, 8] if small else [2, 4, 8, 16],
            "tile_size_x": [1, 2] if small else [1, 2, 3, 4],
            "tile_size_y": [1, 2] if small else [1, 2, 4, 8],
            "padding": [0] if small else [0, 1],
        },
        "grid_div_x": ["block_size_x", "tile_size_x"],
        "grid_div_y": ["block_size_y", "tile_size_y"],
        "restrictions": ["32 <= block_size_x * block_size_y <= 512", f"4 * {shared_floats} <= 48 * 1024"],
        "answer": [expected.astype(np.float32), None, None],
        "atol": 1e-3,
        "lang": "OpenCL" if opencl else "nvcuda",
        "quiet": True,
    }


def tune_once(tool: str, asked: str, out: str) -> None:
    """The life of one child: a timed call of one tool."""
    further = json.loads(asked)
    call = convolution(opencl=further.pop("opencl"), small=further.pop("small")) | further
    if tool == "kernel_tuner":
        # It imports PyTorch where that is installed, which is no part of its work.
        importlib.import_module(tool)
    started = time.perf_counter()
    results, env = importlib.import_module(tool).tune_kernel(**call)
    report = {
        "seconds": time.perf_counter() - started,
        "device": env["device_name"],
        "winner": {name: env["best_config"][name] for name in call["tune_params"]},
        "results": results,
    }
    Path(out).write_text(json.dumps(report, default=str))


def in_cold_child(python: str, *arguments: str | Path) -> Any:
    """Runs Python with empty caches, and returns the JSON that it wrote to the file in its last argument."""
    with tempfile.TemporaryDirectory() as folder:
        caches = "KERNELFARM_DATA", "XDG_CACHE_HOME", "POCL_CACHE_DIR", "CUDA_CACHE_PATH"
        # kernelfarm would use every card, and Kernel Tuner uses one.
        variables = {"CUDA_VISIBLE_DEVICES": "0"} | os.environ | {name: f"{folder}/{name}" for name in caches}
        out = Path(folder, "out.json")
        subprocess.run([python, *arguments, out], env=variables, cwd=folder, stdout=subprocess.DEVNULL, check=True)
        return json.loads(out.read_text())


def valid_among(results: list[dict[str, Any]]) -> dict[str, float]:
    """Returns the time of each valid configuration. In a result, the parameters come before the time."""
    valid = {}
    for result in (each for each in results if "__error__" not in each):
        count = list(result).index("time")
        valid[json.dumps(dict(list(result.items())[:count]), sort_keys=True)] = result["time"]
    return valid


def compare_examples(python: str, *, cuda: bool) -> bool:
    agreed = True
    for name in (*OPENCL_EXAMPLES, *["templated_cuda"] * cuda):
        theirs, ours = (
            valid_among(in_cold_child(interpreter, "-c", RUN_EXAMPLE, EXAMPLES / f"{name}.py", tool)).keys()
            for interpreter, tool in ((python, "kernel_tuner"), (sys.executable, "kernelfarm"))
        )
        verdict = "the same" if ours == theirs else f"they differ on {sorted(ours ^ theirs)}"
        print(f"{name}: {len(theirs)} valid under Kernel Tuner, {len(ours)} under kernelfarm; {verdict}", flush=True)
        agreed &= bool(ours) and ours == theirs
    return agreed


def compare_speed(python: str, *, opencl: bool, small: bool) -> bool:
    def tuned(interpreter: str, tool: str, **further: Any) -> dict[str, Any]:
        asked = json.dumps({"opencl": opencl, "small": small, **further})
        run = dict(in_cold_child(interpreter, Path(__file__).absolute(), "child", tool, asked))
        print(f"{tool} {further}: {run['seconds']:.1f} s, {run['winner']}", file=sys.stderr)
        return run

    theirs = tuned(python, "kernel_tuner")
    tuned_by_us = partial(tuned, sys.executable, "kernelfarm", device=theirs["device"])
    ours = tuned_by_us()
    budget = BUDGET_SHARE * theirs["seconds"]
    hurried = tuned_by_us(strategy_options={"time_limit": budget})
    runs = {"Kernel Tuner": theirs, "kernelfarm": ours, f"kernelfarm, time_limit {budget:.1f} s": hurried}
    winners = (" and ".join(f"{name} == {value}" for name, value in run["winner"].items()) for run in runs.values())
    raced = valid_among(tuned_by_us(restrictions=[" or ".join(winners)], iterations=200)["results"])

    for name, run in runs.items():
        run["raced"] = raced[json.dumps(run["winner"], sort_keys=True)]
        valid = len(valid_among(run["results"]))
        print(f"{name}: {run['seconds']:.1f} s on {run['device']}, {valid} valid")
        print(f"  its winner races at {run['raced']:.4f} ms: {run['winner']}")
    share, loss = ours["seconds"] / theirs["seconds"], hurried["raced"] / min(raced.values()) - 1
    goals = {
        "the same configurations are valid": valid_among(ours["results"]).keys()
        == valid_among(theirs["results"]).keys(),
        f"it takes {share:.3f} of the time, and the goal is {MOST_OF_THE_TIME}": share <= MOST_OF_THE_TIME,
        f"its winner takes {ours['raced'] / theirs['raced']:.3f} of the other's time": ours["raced"] <= theirs["raced"],
        f"under the budget it loses {loss:.1%}, and the goal is {MOST_LOSS:.0%}": loss <= MOST_LOSS,
    }
    for goal, is_met in goals.items():
        print(f"{'met' if is_met else 'MISSED'}: {goal}")
    return all(goals.values())


def compile_space(*, small: bool) -> bool:
    from kernelfarm.kernel_tuning.call import KernelCall
    from kernelfarm.kernel_tuning.parameters import Parameters
    from kernelfarm_kinds.user_kernels.definition import KernelProblem
    from kernelfarm_kinds.user_kernels.launching import kernel_of
    from kernelfarm_kinds.user_kernels.space import spaces_of
    from kernelfarm_runtime.cuda import nvrtc
    from kernelfarm_shared.architectures import nvidia_architecture

    call = convolution(opencl=False, small=small)
    parameters = Parameters(call["tune_params"], call["restrictions"])
    kernel = (call[name] for name in ("kernel_name", "kernel_source", "problem_size", "arguments"))
    divisors = call["grid_div_x"], call["grid_div_y"], None
    job = KernelCall(*kernel, parameters, divisors=divisors, lang="cuda").job()
    (space,) = spaces_of(job, job.sizes, nvidia_architecture(9, 0))
    started = time.process_time()
    for configuration in parameters.allowed():
        each = kernel_of(KernelProblem.model_validate(space.problem.definition), configuration)
        nvrtc.compile_for(each, each.build, (9, 0))
    print(f"{parameters.allowed_count} configurations compile for sm_90 in {time.process_time() - started:.0f} CPU-s")
    return True


def main() -> None:
    if sys.argv[1:2] == ["child"]:
        return tune_once(*sys.argv[2:])
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("what", choices=["examples", "speed", "compile"])
    parser.add_argument("--python", type=os.path.abspath, default=sys.executable, help="the Python with Kernel Tuner")
    parser.add_argument("--cuda", action="store_true", help="run the CUDA example too")
    parser.add_argument("--opencl", action="store_true", help="tune the convolution as OpenCL C")
    parser.add_argument("--small", action="store_true", help="16 configurations on a small image")
    asked = parser.parse_args()
    if asked.what == "examples":
        passed = compare_examples(asked.python, cuda=asked.cuda)
    elif asked.what == "speed":
        passed = compare_speed(asked.python, opencl=asked.opencl, small=asked.small)
    else:
        passed = compile_space(small=asked.small)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
