"""Tunes and accelerates a transformers model with random weights, and times its decoding with a static cache.

python benchmarks/decoding.py qwen2                                  # bfloat16, tuned by its config for 1-256 tokens
python benchmarks/decoding.py llama --quantise int4 --tokens 1,16 --batches 1,16              # needs torchao
python benchmarks/decoding.py qwen3-moe --tokens 1,16,128 --batches 1,16,128     # 8 of Qwen3-30B-A3B's 48 layers
python benchmarks/decoding.py qwen2 --layers 4 --tokens 1-32 --batches 1,13 --budget 15s --how graph   # a quick look

`--how generate` times the steps of `generate()`, which compiles each of the two models twice. `--how graph` captures
one eager step in a CUDA graph, and compiles nothing. With few layers, the output layer has more than its real share.
To try the script without a card: --device cpu --shrink 32 --layers 1 --tokens 1 --batches 1 --budget 2s
"""

import argparse
import copy
import gc
import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import torch
import transformers
from torch import nn

import kernelfarm.torch
from kernelfarm.model_workloads import token_counts

# The class, and the hidden size, intermediate size, vocabulary, layers, heads and key heads.
MODELS = {
    "qwen2": ("Qwen2ForCausalLM", 3584, 18944, 152064, 28, 28, 4),
    "llama": ("LlamaForCausalLM", 4096, 14336, 32000, 32, 32, 8),
    "qwen3-moe": ("Qwen3MoeForCausalLM", 2048, 768, 151936, 8, 32, 4),
}
_EXPERTS = {"num_experts": 128, "num_experts_per_tok": 8, "norm_topk_prob": True, "head_dim": 128}
_SMALL_BATCHES = 1, 3, 13, 27
_PROMPT, _STEPS, _TURNS = 8, 24, 9

# Decodes some steps, and returns the seconds of each.
Decode = Callable[[], list[float]]


@contextmanager
def timed(what: str) -> Iterator[None]:
    start = time.monotonic()
    yield
    print(f"{what} took {time.monotonic() - start:.1f} s", flush=True)


def random_model(arguments: argparse.Namespace) -> transformers.PreTrainedModel:
    name, *widths, layers, heads, key_heads = MODELS[arguments.model]
    hidden, inner, vocabulary = (each // arguments.shrink for each in widths)
    known = getattr(transformers, name)
    config = known.config_class(
        architectures=[name],
        dtype="bfloat16",
        hidden_size=hidden,
        intermediate_size=inner,
        vocab_size=vocabulary,
        num_hidden_layers=arguments.layers or layers,
        num_attention_heads=max(heads // arguments.shrink, 1),
        num_key_value_heads=max(key_heads // arguments.shrink, 1),
        eos_token_id=None,
        **(_EXPERTS | {"moe_intermediate_size": inner} if "Moe" in name else {}),
    )
    torch.manual_seed(0)
    with torch.device(arguments.device):
        model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    if arguments.quantise:
        from torchao import quantization as ao

        configs = {
            "int4": lambda: ao.Int4WeightOnlyConfig(group_size=128, int4_packing_format="tile_packed_to_4d"),
            "int8": ao.Int8WeightOnlyConfig,
            "fp8": lambda: ao.Float8DynamicActivationFloat8WeightConfig(granularity=ao.PerRow()),
        }
        # torchao would also turn on Inductor's slow tuning, for the whole process.
        settings = configs[arguments.quantise]()
        settings.set_inductor_config = False
        ao.quantize_(model, settings)
    return model


def tuned_release(model: nn.Module, arguments: argparse.Namespace, folder: Path) -> Path:
    release, options = folder / "out/release.zip", ("--budget", arguments.budget, "--out", folder / "out")
    if release.exists():
        return release
    if arguments.quantise:
        with kernelfarm.torch.record(workload := folder / "model.csv"):
            for tokens in token_counts(arguments.tokens):
                model(torch.zeros(tokens, 1, dtype=torch.long, device=model.device))
        commands = [("tune", "--workload", workload, *options), ("release", "create", "--local", "--out", release)]
    else:
        model.config.save_pretrained(folder / arguments.model)
        commands = [("tune", "--model", folder / arguments.model, "--tokens", arguments.tokens, *options)]
    with timed("Tuning"):
        for command in commands:
            subprocess.run([sys.executable, "-m", "kernelfarm", *map(str, command)], stdout=sys.stderr, check=True)
    return release


class Laps(transformers.LogitsProcessor):
    """Notes when each step has ended on the device, without making the host wait for it."""

    def __init__(self, device: torch.device) -> None:
        self._on_card, self._marks = device.type == "cuda", []

    def __call__(self, ids: torch.Tensor | None = None, scores: torch.Tensor | None = None) -> torch.Tensor | None:
        self._marks.append(torch.cuda.Event(enable_timing=True) if self._on_card else time.perf_counter())
        if self._on_card:
            self._marks[-1].record()
        return scores

    def seconds(self) -> list[float]:
        if not self._on_card:
            return [end - start for start, end in itertools.pairwise(self._marks)]
        torch.cuda.synchronize()
        return [start.elapsed_time(end) / 1000 for start, end in itertools.pairwise(self._marks)]


def generating(model: nn.Module, prompt: torch.Tensor, cache: transformers.Cache) -> Decode:
    def decode() -> list[float]:
        cache.reset()
        laps = Laps(prompt.device)
        options = {"max_new_tokens": _STEPS, "do_sample": False, "logits_processor": [laps], "pad_token_id": 0}
        model.generate(prompt, attention_mask=torch.ones_like(prompt), past_key_values=cache, **options)
        return laps.seconds()

    return decode


def replaying(model: nn.Module, prompt: torch.Tensor, cache: transformers.Cache) -> Decode:
    # With these given, transformers has nothing to ask the device, which a capture would not allow.
    ids, positions = prompt[:, :1].clone(), torch.zeros_like(prompt[:, :1])
    mask = torch.ones(len(ids), 1, 1, _PROMPT + _STEPS, dtype=torch.bool, device=ids.device)

    def step() -> None:
        model(ids, attention_mask=mask, position_ids=positions, past_key_values=cache)

    step()
    if ids.is_cuda:
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            step()

    def decode() -> list[float]:
        cache.reset()
        laps = Laps(ids.device)
        for _ in range(_STEPS):
            graph.replay() if ids.is_cuda else step()
            laps()
        return laps.seconds()

    return decode


def step_seconds(models: list[nn.Module], batch: int, how: str) -> list[float]:
    """Returns each model's median step. They take turns, after one turn that warms them up."""
    prompt = torch.randint(1, models[0].config.vocab_size, (batch, _PROMPT), device=models[0].device)
    prepare = generating if how == "generate" else replaying
    sides = [prepare(each, prompt, transformers.StaticCache(each.config, _PROMPT + _STEPS)) for each in models]
    turns = [[decode() for decode in sides] for _ in range(1 + _TURNS)]
    return [statistics.median(itertools.chain(*side[1:])) for side in zip(*turns, strict=True)]


class ExactLinear(nn.Module):
    """Multiplies in float64 by the weights that a layer's own product shows, so it knows no quantised format."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self.operands = layer.weight, layer.bias

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        weight, bias = self.operands
        identity = torch.eye(weight.shape[1], dtype=weight.dtype, device=x.device)
        return x @ nn.functional.linear(identity, weight).double() + (0 if bias is None else bias.double())


def hold_routing(reference: nn.Module, models: list[nn.Module]) -> None:
    """Gives the models the reference's choices of experts. One close choice that flips would outweigh all rounding."""

    def pass_on(name: str, router: nn.Module, inputs: object, outputs: tuple[torch.Tensor, ...]) -> None:
        held = tuple(each.bfloat16() if each.is_floating_point() else each for each in outputs)
        for model in models:
            model.get_submodule(name).register_forward_hook(lambda *_: held)

    for name, layer in reference.named_modules():
        if type(layer).__name__.endswith("Router"):
            layer.register_forward_hook(partial(pass_on, name))
            # Only this implementation has float64.
            reference.set_experts_implementation("eager")


def errors(models: list[nn.Module], tokens: int) -> list[float]:
    """Returns each model's distance from float64 logits, as a share of their norm."""
    layers = {id(each): ExactLinear(each) for each in models[0].modules() if isinstance(each, nn.Linear)}
    ids = torch.randint(models[0].config.vocab_size, (tokens, 1), device=models[0].device)
    hold_routing(exact := copy.deepcopy(models[0], layers).double(), models)
    reference = exact(ids).logits
    options, found = {"attention_mask": ids.new_ones(tokens, 1, 1, 1, dtype=torch.bool), "use_cache": False}, []
    for model in models:
        logits = model(ids, **options).logits
        # Most kernels run only in graphs.
        if ids.is_cuda:
            with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                logits = model(ids, **options).logits
            graph.replay()
        found.append(float((logits - reference).norm() / reference.norm()))
    return found


def allocated_bytes() -> int:
    gc.collect()
    return torch.cuda.memory_allocated()


def parsed_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", choices=MODELS)
    parser.add_argument("--quantise", choices=("int4", "int8", "fp8"), help="with torchao, before it is recorded")
    parser.add_argument("--layers", type=int, help="fewer than the model has")
    parser.add_argument("--tokens", default="1-256", help="to tune for")
    parser.add_argument("--budget", default="4m", help="for all of the tuning")
    parser.add_argument("--batches", default="1,3,13,27,50,65,100,129,200,256", help="to time")
    parser.add_argument("--race-batches", action="store_true", help="race only those, and not the whole tuned range")
    parser.add_argument("--how", choices=("generate", "graph"), default="generate")
    parser.add_argument("--device", default="cuda", choices=("cuda", "cpu"))
    parser.add_argument("--shrink", type=int, default=1, help="divides the widths")
    parser.add_argument("--keep", type=Path, help="for the release and the decisions, which are then used again")
    return parser.parse_args()


@torch.no_grad()
def main(arguments: argparse.Namespace, folder: Path) -> None:
    os.environ["KERNELFARM_DATA"] = str(folder / "data")
    batches = [int(each) for each in arguments.batches.split(",")]
    untouched = random_model(arguments)
    release, without_copy = tuned_release(untouched, arguments, folder), allocated_bytes()
    model, saved = copy.deepcopy(untouched), folder / "decisions.json"
    before = allocated_bytes()
    with timed("accelerate"):
        how = {"decisions": saved} if saved.exists() else {"tokens": batches if arguments.race_batches else None}
        done = kernelfarm.torch.accelerate(model, release, graphs=True, **how)
    print(done.report())
    if arguments.device == "cuda":
        done.save(saved)
        size = before - without_copy
        print(f"Memory: {(allocated_bytes() - without_copy) / size:.3f} of the untouched model's {size / 1e9:.2f} GB")

    # The two models share their code, and so PyTorch's limit on compiling it again.
    torch._dynamo.config.recompile_limit = 64
    print("\n| Batch | PyTorch's step, µs | Ours, µs | Speedup |\n|---|---|---|---|")
    speedups = {}
    for batch in batches:
        theirs, ours = step_seconds([untouched, model], batch, arguments.how)
        speedups[batch] = theirs / ours
        print(f"| {batch} | {theirs * 1e6:,.0f} | {ours * 1e6:,.0f} | {theirs / ours:.3f} |", flush=True)
    if small := {batch: speedups[batch] for batch in _SMALL_BATCHES if batch in speedups}:
        print(f"\nGeometric mean at {list(small)}: {statistics.geometric_mean(small.values()):.3f}")
    print(f"Lowest: {min(speedups.values()):.3f}\ncalls: {done.calls}", flush=True)
    theirs, ours = errors([untouched, model], batches[0])
    print(f"Error of the logits against float64: {ours / theirs:.2f} of PyTorch's {theirs:.1e}")


if __name__ == "__main__":
    given = parsed_arguments()
    with tempfile.TemporaryDirectory() as scratch:
        (kept := given.keep or Path(scratch)).mkdir(parents=True, exist_ok=True)
        main(given, kept)
