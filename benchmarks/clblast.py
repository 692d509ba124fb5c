"""Tunes CLBlast's Xgemm from cold caches, and races the winner against the built-in parameters through CLBlastSgemm.

python benchmarks/clblast.py [--side 4096] [--budget 100s] [--json]
"""

import argparse
import ctypes
import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pyopencl as cl
from arena import Inputs, Tuning, cold_caches, fastest_device, fastest_queue, race

from kernelfarm_kinds.clblast.precisions import PRECISIONS
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_worker.benches.clblast.library import Clblast
from kernelfarm_worker.benches.clblast.routines import COLUMN_MAJOR, PLAIN, TRANSPOSED

SINGLE = PRECISIONS[32]


class Sgemm:
    """The whole call, with any copy or transposition that the library adds."""

    def __init__(self, library: Clblast, inputs: Inputs, changes: dict[str, Any]) -> None:
        self._library, self._inputs, self._changes = library, inputs, changes
        side, zero = ctypes.c_size_t(inputs.size.m), ctypes.c_size_t(0)
        a, b, d = ((ctypes.c_void_p(inputs.buffers[name].int_ptr), zero, side) for name in "abd")
        transposes = inputs.problem_type.transpose_a, inputs.problem_type.transpose_b
        layouts = COLUMN_MAJOR, *(TRANSPOSED if each else PLAIN for each in transposes)
        self._arguments = *layouts, side, side, side, ctypes.c_float(1), *a, *b, ctypes.c_float(0), *d

    def turn(self, runs: int) -> list[float]:
        queue, spare = self._library.queue, self._inputs.buffers["c"]
        self._library.override(SINGLE, self._changes)
        spans = [(cl.enqueue_fill_buffer(queue, spare, np.zeros(4, np.uint8), 0, 4), self._call()) for _ in range(runs)]
        queue.finish()
        return [end.profile.end - start.profile.end for start, end in spans]

    def result(self) -> np.ndarray:
        self.turn(1)
        cl.enqueue_copy(self._library.queue, result := np.empty_like(self._inputs.d), self._inputs.buffers["d"])
        return result

    def _call(self) -> cl.Event:
        return self._library.call("gemm", SINGLE, self._arguments)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--side", type=int, default=4096)
    parser.add_argument("--budget", default="100s")
    parser.add_argument("--json", action="store_true")
    arguments = parser.parse_args()
    side = arguments.side
    with tempfile.TemporaryDirectory() as name:
        options = "xgemm", "--sizes", f"{side}x{side}x{side}", "--budget", arguments.budget
        tuning = Tuning(Path(name, "out"), *options, command="clblast tune", environment=cold_caches(Path(name)))
    winner = tuning.winners["XgemmSingle", (side, side, 1, side)]
    library = Clblast(fastest_device())
    row = {
        "device": fastest_queue().device.name,
        "clblast": ".".join(map(str, library.version)),
        "tuning_seconds": round(tuning.seconds, 1),
        "outcomes": {name: count for name, count in tuning.job["outcomes"].items() if count},
        "spent": tuning.job["spent"],
        "solution": winner["solution"],
    }
    for transposes in ("NN", "NT"):
        inputs = Inputs(ProblemType.from_letters("S", transposes), (side, side, 1, side))
        sides = {"built_in": Sgemm(library, inputs, {}), "tuned": Sgemm(library, inputs, {"xgemm": winner["solution"]})}
        np.testing.assert_allclose(*(each.result() for each in sides.values()), atol=1e-2)
        times = race(sides)
        row[transposes] = {
            f"{name}_gflops": round(2 * inputs.size.multiply_adds / each) for name, each in times.items()
        }
        row[transposes]["ratio"] = round(times["built_in"] / times["tuned"], 3)
    print(json.dumps(row) if arguments.json else "\n".join(f"{name:16}{value}" for name, value in row.items()))


if __name__ == "__main__":
    main()
