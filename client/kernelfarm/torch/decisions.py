"""What `accelerate` decided for each form of layer and count of tokens, and how its report says that."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from kernelfarm.torch.outcomes import Times
from kernelfarm_shared.phrases import counted

Taken = Literal["always", "in CUDA graphs", "never"]


class Decision(NamedTuple):
    # Their names in the model. All have the same shape and type.
    layers: tuple[str, ...]
    shape: str
    # The rows of the layer's input. None stands for every count that has no decision of its own.
    tokens: int | None
    taken: Taken
    reason: str
    # PyTorch's time over ours, where they raced.
    speedup: float | None = None


def decided(layers: tuple[str, ...], shape: str, tokens: int, outcome: Times, launch_ns: int | None) -> Decision:
    reason = f"{outcome.time_ns / 1000:.1f} µs against PyTorch's {outcome.pytorch_ns / 1000:.1f} µs"
    speedup = outcome.pytorch_ns / outcome.time_ns
    taken: Taken = "in CUDA graphs"
    if not outcome.is_gain:
        taken, reason = "never", f"{reason}, which is within the noise" if speedup > 1 else reason
    elif launch_ns is not None:
        reason += f", and a launch takes the host {launch_ns / 1000:.1f} µs"
        # All of it counts, not only what exceeds PyTorch's: where the host is the limit, a gain is worth nothing.
        if outcome.pytorch_ns - outcome.high_ns > launch_ns:
            taken = "always"
    return Decision(layers, shape, tokens, taken, reason, speedup)


def report_lines(decisions: Iterable[Decision]) -> Iterator[str]:
    """Counts with the same verdict share a line."""
    for (layers, shape), of_shape in itertools.groupby(decisions, key=lambda each: each[:2]):
        others = f" and {len(layers) - 1} more" if len(layers) > 1 else ""
        yield f"{layers[0] or 'the model'}{others}: {shape}"
        alike: defaultdict[tuple[Taken, str | None], list[Decision]] = defaultdict(list)
        for each in of_shape:
            alike[each.taken, None if each.speedup else each.reason].append(each)
        for (taken, _), same in alike.items():
            counts = _counts_text([each.tokens for each in same if each.tokens], "other" if len(alike) > 1 else "all")
            yield f"  {counts}: {'left to PyTorch' if taken == 'never' else f'taken {taken}'}: {_reason(same)}"


def _reason(same: Sequence[Decision]) -> str:
    speedups = [each.speedup for each in same if each.speedup]
    return f"{min(speedups):.2f} to {max(speedups):.2f} times PyTorch's speed" if speedups[1:] else same[0].reason


def _counts_text(counts: Sequence[int], without_any: str) -> str:
    if len(counts) < 2:
        return counted(counts[0], "token") if counts else f"{without_any} sizes"
    return ", ".join(f"{run[0]}-{run[-1]}" if run[1:] else str(run[0]) for run in runs_of(counts)) + " tokens"


def runs_of(counts: Sequence[int]) -> list[list[int]]:
    """Splits rising counts wherever one is missing."""
    return [[count for _, count in run] for _, run in itertools.groupby(enumerate(counts), lambda at: at[1] - at[0])]
