"""Runs one job several times from nothing, and races all of the winners together.

    python benchmarks/repeatability.py [--runs 5] [--json] -- TUNE_ARGUMENTS...

Each run has an empty database, so it reuses no measurement and has no incumbent. Only the driver's cache of
compiled code is shared.
"""

import argparse
import json
import tempfile
from collections.abc import Collection
from pathlib import Path

from arena import Inputs, OurKernel, Tuning, fastest_queue, problem_type_named, race


def spread(values: Collection[float]) -> float:
    return round(max(values) / min(values) - 1, 4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tune_arguments", nargs="+")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--json", action="store_true", help="one line for each size")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folders = [Path(name, str(number)) for number in range(arguments.runs)]
        runs = [Tuning(each / "out", *arguments.tune_arguments, "--data", each / "data") for each in folders]
        for problem_type, size in runs[0].winners:
            winners = [each.winners[problem_type, size] for each in runs]
            kernels = {winner["kernel_hash"]: run.kernel(winner) for run, winner in zip(runs, winners, strict=True)}
            inputs = Inputs(problem_type_named(problem_type), size)
            times = race({key: OurKernel(kernel, inputs) for key, kernel in kernels.items()}, seconds=1.5)
            row = {
                "device": fastest_queue().device.name,
                "problem_type": problem_type,
                "size": size,
                "kernels_timed": [each.job["outcomes"]["ok"] for each in runs],
                "distinct_winners": len(kernels),
                "raced_spread": spread(times.values()),
                "reported_gflops": [round(each["gflops"], 1) for each in winners],
                "reported_spread": spread([each["gflops"] for each in winners]),
                "seconds": [round(each.seconds, 1) for each in runs],
            }
            print(json.dumps(row) if arguments.json else "".join(f"{name:18}{value}\n" for name, value in row.items()))


if __name__ == "__main__":
    main()
