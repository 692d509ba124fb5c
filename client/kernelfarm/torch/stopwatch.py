"""Times calls on a card as a model's CUDA graphs meet them: back to back, with their weights not in the cache."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property

import torch
from torch import cuda

# Reading this much empties any card's cache. It also keeps the card busy while the host queues what is timed next.
EVICTING_BYTES = 256 << 20
_ROUNDS = 7


@cache
def _side_stream(device: torch.device) -> cuda.Stream:
    # The default stream cannot be captured, and cuBLAS keeps a workspace for each stream that it has run on.
    return cuda.Stream(device)


def is_capturing(device: torch.device) -> bool:
    with cuda.device(device):
        return bool(cuda.is_current_stream_capturing())


class Stopwatch:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        # Graphs share one pool of memory, which lasts only while one of them does.
        self._last_graph: cuda.CUDAGraph | None = None

    @cached_property
    def _evicting(self) -> torch.Tensor:
        return torch.zeros(EVICTING_BYTES // 4, dtype=torch.float32, device=self._device)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Work that is timed must first have run once in this context."""
        cuda.synchronize(self._device)
        try:
            with cuda.device(self._device), cuda.stream(_side_stream(self._device)):
                yield
        finally:
            cuda.synchronize(self._device)

    def samples_ns(self, entrants: Sequence[Callable[[], object]]) -> list[list[float]]:
        """Returns each entrant's times, in rising order. The entrants take turns, and each round has another first."""
        graphs = [self._captured(each) for each in entrants]
        # A graph's first replay also uploads it.
        for graph in graphs:
            graph.replay()
        order = [(first + turn) % len(graphs) for first in range(_ROUNDS) for turn in range(len(graphs))]
        spans = [self._timed(graphs[index]) for index in order]
        cuda.synchronize(self._device)
        samples: list[list[float]] = [[] for _ in graphs]
        for index, (start, end) in zip(order, spans, strict=True):
            samples[index].append(start.elapsed_time(end) * 1e6)
        return [sorted(each) for each in samples]

    def close(self) -> None:
        """Gives its memory back to the card. PyTorch would keep it for the side stream, and for the graphs."""
        self._last_graph = None
        vars(self).pop("_evicting", None)
        cuda.empty_cache()

    def _captured(self, entrant: Callable[[], object]) -> cuda.CUDAGraph:
        graph = cuda.CUDAGraph()
        # In the relaxed mode, other threads may go on using the card.
        graph.capture_begin(self._last_graph.pool() if self._last_graph else None, capture_error_mode="relaxed")
        try:
            entrant()
        finally:
            graph.capture_end()
        self._last_graph = graph
        return graph

    def _timed(self, graph: cuda.CUDAGraph) -> tuple[cuda.Event, cuda.Event]:
        start, end = cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
        self._evicting.sum()
        start.record()
        graph.replay()
        end.record()
        return start, end
