"""Records, tunes and accelerates decoder layers with Mistral-7B's shapes, and times them against the untouched ones.

python benchmarks/pytorch.py [--layers 4] [--tokens 1,16,128,4096] [--budget 40s] [--keep DIR]
To try the script without a card, and without graphs: --device cpu --shrink 32 --tokens 1,16 --budget 2s
"""

import argparse
import copy
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional

import kernelfarm.torch

HIDDEN, INTERMEDIATE, HEADS, KEY_HEADS = 4096, 14336, 32, 8
_TURN_SECONDS = 0.01

Run = Callable[[], object]


class DecoderLayer(nn.Module):
    def __init__(self, shrink: int) -> None:
        super().__init__()
        hidden, inner, keys = HIDDEN // shrink, INTERMEDIATE // shrink, HIDDEN // shrink // HEADS * KEY_HEADS
        self.before_attention, self.before_mlp = nn.RMSNorm(hidden), nn.RMSNorm(hidden)
        self.q, self.k, self.v, self.o = (nn.Linear(hidden, each, bias=False) for each in (hidden, keys, keys, hidden))
        self.gate, self.up = (nn.Linear(hidden, inner, bias=False) for _ in range(2))
        self.down = nn.Linear(inner, hidden, bias=False)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normed, head = self.before_attention(x), x.shape[-1] // HEADS
        q, k, v = (each(normed).unflatten(-1, (-1, head)).transpose(1, 2) for each in (self.q, self.k, self.v))
        attended = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.o(attended.transpose(1, 2).flatten(2))
        normed = self.before_mlp(x)
        return x + self.down(functional.silu(self.gate(normed)) * self.up(normed))


def tuned_release(model: nn.Module, inputs: dict[int, torch.Tensor], budget: str, folder: Path) -> Path:
    """Each count of tokens is a workload of its own. In one, the largest would take all of the budget."""
    release, commands = folder / "release.zip", []
    for tokens, x in inputs.items():
        with kernelfarm.torch.record(workload := folder / f"{tokens}-tokens.csv"):
            model(x)
        commands.append(("tune", "--workload", workload, "--budget", budget, "--out", folder / "out"))
    if not release.exists():
        for command in *commands, ("release", "create", "--local", "--out", release):
            subprocess.run([sys.executable, "-m", "kernelfarm", *map(str, command)], stdout=sys.stderr, check=True)
    return release


def linear_layers(model: nn.Module, x: torch.Tensor) -> Run:
    layers = [each for each in model.modules() if isinstance(each, nn.Linear)]
    inputs = {each.in_features: x.new_empty(*x.shape[:-1], each.in_features).normal_() for each in layers}
    return lambda: [each(inputs[each.in_features]) for each in layers]


def graphed(run: Run) -> Run:
    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = run()
    # A graph does not keep its inputs alive, and `run` does.
    return lambda held=run: graph.replay() or result


def seconds_for(run: Run, count: int, device: str) -> float:
    wait = torch.cuda.synchronize if device == "cuda" else torch.cpu.synchronize
    wait()
    start = time.perf_counter()
    for _ in range(count):
        run()
    wait()
    return (time.perf_counter() - start) / count


def raced(theirs: Run, ours: Run, arguments: argparse.Namespace) -> str:
    """Short turns in random order, of which the first third only warms up. The ratio is the median over pairs."""
    count = max(round(_TURN_SECONDS / min(seconds_for(theirs, 2, arguments.device) for _ in range(2))), 1)
    pairs, end = [], time.monotonic() + arguments.seconds
    while time.monotonic() < end or len(pairs) < 15:
        times = {run: seconds_for(run, count, arguments.device) for run in random.sample([theirs, ours], 2)}
        pairs.append((times[theirs], times[ours]))
    pairs = pairs[len(pairs) // 3 :]
    ratio = statistics.median(before / after for before, after in pairs)
    return f"{ratio:.3f} of {statistics.median(before for before, _ in pairs) * 1e6:,.0f} µs"


def row(untouched: nn.Module, model: nn.Module, x: torch.Tensor, arguments: argparse.Namespace) -> list[str]:
    whole: list[Run] = [lambda: untouched(x), lambda: model(x)]
    cells = [raced(*whole, arguments), "", ""]
    if arguments.device == "cuda":
        whole = list(map(graphed, whole))
        cells[1] = raced(*whole, arguments)
        cells[2] = raced(*(graphed(linear_layers(each, x)) for each in (untouched, model)), arguments)
    reference = x.double()
    for layer in untouched:
        reference = copy.deepcopy(layer).double()(reference)
    theirs, ours = (float((run() - reference).norm() / reference.norm()) for run in whole)
    return [*cells, f"{ours / theirs:.2f} of {theirs:.1e}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--layers", type=int, default=4, help="each has 436 MB of weights")
    parser.add_argument("--tokens", default="1,16,128,4096")
    parser.add_argument("--budget", default="40s", help="for each count of tokens")
    parser.add_argument("--seconds", type=float, default=2, help="for each race")
    parser.add_argument("--device", default="cuda", choices=("cuda", "cpu"))
    parser.add_argument("--shrink", type=int, default=1, help="divides the widths")
    parser.add_argument("--keep", type=Path, help="for the measurements and the release, which is then used again")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        folder = arguments.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        os.environ["KERNELFARM_DATA"] = str(folder / "data")
        with torch.device(arguments.device):
            untouched = nn.Sequential(*(DecoderLayer(arguments.shrink) for _ in range(arguments.layers))).bfloat16()
            counts = map(int, arguments.tokens.split(","))
            inputs = {tokens: torch.randn(1, tokens, HIDDEN // arguments.shrink).bfloat16() for tokens in counts}
        # The two share their weights.
        model = copy.deepcopy(untouched, {id(each): each for each in untouched.parameters()})
        release = tuned_release(model, inputs, arguments.budget, folder)
        done = kernelfarm.torch.accelerate(model, release, tokens=inputs)
        print(done.report(), "\nOur speed and our error, as multiples of PyTorch's\n", sep="\n")
        print("| Tokens | Stack, eager | Stack, graphed | Linear layers, graphed | Error |\n|---|---|---|---|---|")
        for tokens, x in inputs.items():
            print(f"| {tokens:,} | {' | '.join(row(untouched, model, x, arguments))} |", flush=True)
        print(f"\ncalls: {done.calls}")


if __name__ == "__main__":
    main()
