"""Tunes the two products of Qwen3-30B-A3B's experts, and races them against torch._grouped_mm in CUDA graphs.

python benchmarks/experts.py --out FOLDER [--tokens 1,16,128] [--budget 60s]

It needs an NVIDIA card and PyTorch. Each product in a graph has a routing of its own, so the weights are cold.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import graphs
import torch
from arena import cold_caches, fastest_device, fastest_queue
from quantised import BYTES_PER_NS, tuned

from kernelfarm import Library
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.size import Size

TYPE = ProblemType.from_letters("BBS+grouped", "TN")
EXPERTS, CHOSEN = 128, 8
# The outputs and inputs of the merged gate and up, and of down.
SHAPES = (1536, 2048), (2048, 768)
_ROUTINGS = 16
# Both sides round the same sums to bfloat16.
_LARGEST_DIFFERENCE = 0.008


def raced(library: Library, outputs: int, inputs: int, tokens: int, device: str = "cuda") -> dict[str, float]:
    """Returns the nanoseconds of each side, and of reading the chosen experts."""
    torch.manual_seed(tokens)
    weights = torch.randn(EXPERTS, outputs, inputs, dtype=torch.bfloat16, device=device).mT
    x = torch.randn(tokens * CHOSEN, inputs, dtype=torch.bfloat16, device=device)
    chosen = torch.rand(_ROUTINGS, tokens, EXPERTS).topk(CHOSEN).indices.flatten(1)
    counts = torch.stack([each.bincount(minlength=EXPERTS) for each in chosen])
    ends = [each.cumsum(0).int().to(device) for each in counts]
    sides = {
        "ours": lambda at: library.gemm(x, weights, ends=ends[at]),
        "theirs": lambda at: torch._grouped_mm(x, weights, offs=ends[at]),
    }
    ours, theirs = (each(0).float() for each in sides.values())
    if not (difference := float((ours - theirs).norm() / theirs.norm())) < _LARGEST_DIFFERENCE:
        raise ValueError(f"the two results differ by {difference:.2g} of their norm")
    read = int(counts.count_nonzero()) / _ROUTINGS * weights[0].nbytes
    size = Size.of(TYPE, (outputs, len(x), EXPERTS, inputs))
    operands = SimpleNamespace(problem_type=TYPE, size=size, count=_ROUTINGS, cold=True, evicts_itself=True)
    limit = read / BYTES_PER_NS.get(fastest_device().listing.name, float("nan"))
    return graphs.race(sides, operands, 3000 + read / 4000) | {"limit": limit}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="for the release, and every time that the farm took")
    parser.add_argument("--tokens", default=[1, 16, 128], type=lambda text: list(map(int, text.split(","))))
    parser.add_argument("--budget", default="60s")
    parser.add_argument("--device", default="nvidia")
    parser.set_defaults(types=[TYPE.spelling[0]], model="qwen3-30b-a3b")
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    sizes = ",".join(f"{m}x{tokens * CHOSEN}x{k}:{EXPERTS}" for tokens in arguments.tokens for m, k in SHAPES)
    failures: list[str] = []
    with tempfile.TemporaryDirectory() as name:
        os.environ |= cold_caches(Path(name))
        for _, release in list(tuned(arguments, sizes, Path(name), failures)):
            library = Library.load(release, fastest_queue())
            print("| Tokens | Ours, µs | Memory limit, µs | torch._grouped_mm, µs | Speedup |\n|---|---|---|---|---|")
            for tokens in arguments.tokens:
                both = [raced(library, *each, tokens) for each in SHAPES]
                ours, limit, theirs = (sum(each[side] for each in both) / 1000 for side in ("ours", "limit", "theirs"))
                print(f"| {tokens} | {ours:.1f} | {limit:.1f} | {theirs:.1f} | {theirs / ours:.2f} |", flush=True)
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
