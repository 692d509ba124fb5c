"""Tunes configs on a CPU, on small sizes that meet their promises, and lists those with no winner for some type.

python benchmarks/corpus.py CONFIG... [--device TEXT]
"""

import argparse
import itertools
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from kernelfarm_kinds.gemm.space import GemmSpace
from kernelfarm_kinds.gemm_kind.kind import GemmKind
from kernelfarm_kinds.gemm_kind.submission import config_submission, submitted_config
from kernelfarm_kinds.tensile.candidates import group_space
from kernelfarm_shared.architectures import GENERIC
from kernelfarm_shared.spaces import Rejection

# M, N and K. The first has edges and a tail.
_SMALL = (72, 40, 56), (128, 128, 128), (256, 256, 256), (4, 64, 256), (768, 768, 768)
_POINTS_TRIED = 2000


def _size_for(space: GemmSpace, batch: int) -> str | None:
    """The first that at least half of the space's first kernels can take."""
    points = itertools.product(*(range(len(axis.values)) for axis in space.axes))
    found = (space.solution(point) for point in itertools.islice(points, _POINTS_TRIED))
    solutions, kind = [each for each in found if not isinstance(each, Rejection)], GemmKind()
    for m, n, k in _SMALL:
        broken = sum(bool(kind.broken_promise(space.problem, each, (m, n, batch, k), space.data)) for each in solutions)
        if solutions and 2 * broken <= len(solutions):
            return f"{m}x{n}x{k}:{batch}"
    return None


def shortfall(path: Path, device: str) -> str | None:
    """None if every problem type gets a validated winner."""
    config = submitted_config(config_submission(path.name, path.read_bytes(), "1x1x1"))
    batch = 2 if all(group.problem_type.batched for group in config.groups) else 1
    sizes: dict[str, str | None] = {}
    for group in config.groups:
        name = group.problem_type.name
        sizes[name] = sizes.get(name) or _size_for(group_space(config, group, GENERIC), batch)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "kernelfarm", "tune", str(path), "--out", folder, "--data", folder, "--json"]
        command += ["--sizes", ",".join(set(filter(None, sizes.values()))) or "64x64x64", "--device", device]
        command += ["--budget", "0.1s", "--search", "random"]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"KERNELFARM_BASELINE": "off"})
    job = json.loads(done.stdout)
    if "error" in job:
        return job["error"]
    if bad := {name: count for name, count in job["outcomes"].items() if count and name not in ("ok", "skipped")}:
        return f"some kernels failed: {bad}"
    missing = sizes.keys() - {winner["problem_type"] for winner in job["winners"]}
    return f"no winner for {', '.join(sorted(missing))}. {job['failure'] or job['notes'][-1]}" if missing else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("configs", nargs="+", type=Path)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    passed = 0
    for path in arguments.configs:
        reason = shortfall(path, arguments.device)
        passed += reason is None
        print(f"{path.name}: {reason or 'ok'}", flush=True)
    print(f"{passed} of {len(arguments.configs)} have a winner for each problem type")


if __name__ == "__main__":
    main()
