"""Tunes our float GEMM and CLBlast's on one CPU runtime, and races the two, as whole calls.

python benchmarks/cpu.py [--side 1024] [--budget 60s] [--clblast-budget 240s] [--keep DIR]
"""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
from arena import Inputs, OurKernel, Tuning, fastest_device, fastest_queue, race
from clblast import Sgemm

from kernelfarm_kinds.clblast.families import FAMILIES
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_worker.benches.clblast.library import Clblast

# All that a large GEMM may run.
_FAMILIES = "xgemm", "xgemm_direct", "copy", "transpose"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--side", type=int, default=1024)
    parser.add_argument("--budget", default="60s", help="for each pair of transposes")
    parser.add_argument("--clblast-budget", default="240s", help="for Xgemm. Each other family gets 30 s")
    parser.add_argument("--keep", type=Path, help="for the measurements, which a later run goes on from")
    arguments = parser.parse_args()
    side, cube = arguments.side, "x".join([str(arguments.side)] * 3)
    os.environ |= {"KERNELFARM_BASELINE": "off"}
    with tempfile.TemporaryDirectory() as name:
        out, common = Path(name), ("--device", "cpu", "--data", arguments.keep or name)
        found = {}
        for family in _FAMILIES:
            sizes = cube if "gemm" in family else f"{side}x{side}"
            budget = arguments.clblast_budget if family == "xgemm" else "30s"
            tuning = Tuning(out, family, "--sizes", sizes, "--budget", budget, *common, command="clblast tune")
            own = (each for each in tuning.job["winners"] if each["problem_type"] == f"{FAMILIES[family].camel}Single")
            found[family] = next(own)["solution"]
            print(f"CLBlast {family}: {tuning.job['outcomes']['ok']} sets in {tuning.seconds:.0f} s", flush=True)
        library = Clblast(fastest_device())
        print(f"{fastest_queue().device.name}, CLBlast {'.'.join(map(str, library.version))}, in GFLOP/s")
        for transposes in ("NN", "NT", "TN", "TT"):
            options = "--type", "S", "--trans", transposes, "--sizes", cube, "--budget", arguments.budget
            tuning = Tuning(out, *options, *common)
            inputs = Inputs(ProblemType.from_letters("S", transposes), (side, side, 1, side))
            sides = {
                "ours": OurKernel(tuning.kernel(*tuning.job["winners"]), inputs),
                "built in": Sgemm(library, inputs, {}),
                "tuned": Sgemm(library, inputs, found | {"gemm_routine": {"XGEMM_MIN_INDIRECT_SIZE": 1}}),
                "tuned direct": Sgemm(library, inputs, found | {"gemm_routine": {"XGEMM_MIN_INDIRECT_SIZE": 2 * side}}),
            }
            for each in sides.values():
                np.testing.assert_allclose(each.result(), inputs.product(), atol=1e-2)
            speeds = {name: 2 * side**3 / time for name, time in race(sides, seconds=4).items()}
            ratio = speeds.pop("ours") / max(speeds.values())
            figures = ", ".join(f"{name} {speed:.0f}" for name, speed in speeds.items())
            print(f"{transposes}: ours {ratio * max(speeds.values()):.0f}; {figures}; ratio {ratio:.2f}", flush=True)


if __name__ == "__main__":
    main()
