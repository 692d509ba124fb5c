"""Tunes the same float kernels with Kernel Tuner and with `kernelfarm tune`, and races the two winners.

    python benchmarks/tuners.py [--side 4096] [--few] [--json]

Both are exhaustive, both validate every kernel, and both start with cold caches. Kernel Tuner (pip install
kernel_tuner) keeps its defaults. Its clock runs only inside `tune_kernel`, so the sources, the inputs and the
reference cost it nothing; ours covers the whole command.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from arena import Inputs, OurKernel, Tuning, cold_caches, fastest_queue, race

from kernelfarm_kinds.gemm.generator import generate
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.resolve import resolve
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.gemm.solution import Solution
from kernelfarm_shared.architectures import Architecture
from kernelfarm_shared.kernel import Kernel
from kernelfarm_worker.host.devices import usable_devices

PROBLEM_TYPE = ProblemType.from_letters("S", "NT")
FORKS: dict[str, list[Any]] = {
    "WorkGroup": [[16, 16, 1]],
    "EdgeType": ["ShiftPtr"],
    "ThreadTile": [[4, 4], [8, 4], [4, 8], [8, 8], [16, 8], [8, 16]],
    "DepthU": [4, 8, 16],
    "PrefetchGlobalRead": [1, 2],
    "PrefetchLocalRead": [0, 1],
    "VectorWidth": [2, 4],
}
SMALL_FORKS = FORKS | {"ThreadTile": [[4, 4]], "DepthU": [8], "PrefetchGlobalRead": [1]}


def config(forks: dict[str, list[Any]], side: int) -> str:
    problem_type = {"OperationType": "GEMM", "DataType": "s", "TransposeA": False, "TransposeB": True, "Batched": True}
    group = {
        "ForkParameters": [{name: values} for name, values in forks.items()],
        "BenchmarkFinalParameters": [{"ProblemSizes": [{"Exact": [side, side, 1, side]}]}],
    }
    return json.dumps({"GlobalParameters": {"DataInitTypeBeta": 0}, "BenchmarkProblems": [[problem_type, group]]})


def kernels_of(forks: dict[str, list[Any]], architecture: Architecture) -> dict[Solution, Kernel]:
    asked = (dict(zip(forks, values, strict=True)) for values in itertools.product(*forks.values()))
    solutions = (resolve(PROBLEM_TYPE, each, architecture) for each in asked)
    return {each: generate(PROBLEM_TYPE, each, architecture) for each in solutions if isinstance(each, Solution)}


def kernel_tuner_run(kernels: dict[Solution, Kernel], side: int, folder: Path) -> tuple[float, int, Solution]:
    """Its seconds, the kernels that it timed, and its winner."""
    os.environ |= cold_caches(folder)
    from kernel_tuner import tune_kernel

    solutions, size = list(kernels), Size.of(PROBLEM_TYPE, (side, side, 1, side))
    a, b = np.random.default_rng(0).standard_normal((2, side, side), np.float32)
    given = {"a": a, "b": b, "c": np.zeros_like(a), "d": np.zeros_like(a), "alpha": 1, "beta": 0} | size.variables
    plan = kernels[solutions[0]].plan.launches[0].arguments
    arguments = [
        given[each.name] if each.type == "buffer" else np.dtype(each.type).type(given[each.name]) for each in plan
    ]
    answer = [b.T @ a if each.name == "d" else None for each in plan]

    def threads(parameters: dict[str, int]) -> int:
        tile_m, tile_n = solutions[parameters["candidate"]].macro_tile
        return -(-side // tile_m) * -(-side // tile_n) * parameters["block_size_x"]

    device = fastest_queue().device
    started = time.monotonic()
    results, _ = tune_kernel(
        "gemm",
        lambda parameters: kernels[solutions[parameters["candidate"]]].source,
        threads,
        arguments,
        {"candidate": list(range(len(solutions))), "block_size_x": [solutions[0].threads]},
        lang="OpenCL",
        platform=cl.get_platforms().index(device.platform),
        device=device.platform.get_devices().index(device),
        answer=answer,
        atol=1e-2,
        quiet=True,
    )
    seconds = time.monotonic() - started
    timed = [each for each in results if isinstance(each.get("time"), float)]
    return seconds, len(timed), solutions[min(timed, key=lambda each: each["time"])["candidate"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--side", type=int, default=4096)
    parser.add_argument("--few", action="store_true", help="four kernels only, to try it on a CPU")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    forks = SMALL_FORKS if arguments.few else FORKS
    environment = usable_devices()[0].environment
    kernels = kernels_of(forks, environment.architecture)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "config.yaml").write_text(config(forks, arguments.side))
        ours = Tuning(folder / "out", folder / "config.yaml", environment=cold_caches(folder / "ours"))
        (winner,) = ours.winners.values()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            seconds, timed, theirs = process.submit(
                kernel_tuner_run, kernels, arguments.side, folder / "theirs"
            ).result()
        inputs = Inputs(PROBLEM_TYPE, tuple(winner["size"]))
        times = race({"ours": OurKernel(ours.kernel(winner), inputs), "theirs": OurKernel(kernels[theirs], inputs)})
    row = {
        "device": environment.device_model,
        "kernels": {"kernelfarm": ours.job["outcomes"]["ok"], "kernel_tuner": timed},
        "seconds": {"kernelfarm": round(ours.seconds, 1), "kernel_tuner": round(seconds, 1)},
        "share_of_time": round(ours.seconds / seconds, 3),
        "spent": ours.job["spent"],
        "same_winner": kernels[theirs].hash == winner["kernel_hash"],
        "winner_gflops": round(2 * inputs.size.multiply_adds / times["ours"]),
        "winner_speed_over_theirs": round(times["theirs"] / times["ours"], 4),
    }
    print(json.dumps(row) if arguments.json else "\n".join(f"{name:26}{value}" for name, value in row.items()))


if __name__ == "__main__":
    main()
