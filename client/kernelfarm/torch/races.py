"""Races our kernels against PyTorch on a model's own weights, at each count of tokens."""

import heapq
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial

import torch

from kernelfarm.torch.candidates import DECODING_TOKENS, Candidates
from kernelfarm.torch.checks import checked_route
from kernelfarm.torch.outcomes import FormOutcomes, Outcome, Times
from kernelfarm.torch.routes import Route
from kernelfarm.torch.stopwatch import EVICTING_BYTES, Stopwatch
from kernelfarm.torch.weights import RepackedWeight, Weight, prepared
from kernelfarm_runtime.errors import DeviceError
from kernelfarm_runtime.library.tensors import TensorGemm

# A graph has a product on each of several weights, so that its own launch is a small part of its time.
_MOST_PRODUCTS, _GRAPH_NS = 16, 100_000
# One pause of the host can spoil several samples, and a count that loses its race stays with PyTorch for good.
_MOST_ATTEMPTS = 2
OUT_OF_MEMORY = "the card had too little free memory to try it"


class Races:
    """The races of the weights that have one form. It writes what they find into `outcomes`."""

    def __init__(
        self,
        weights: Sequence[Weight],
        candidates: Candidates,
        card: TensorGemm,
        stopwatch: Stopwatch,
        outcomes: FormOutcomes,
    ) -> None:
        form = weights[0].form
        enough = math.ceil(EVICTING_BYTES / (form.outputs * form.inputs * weights[0].dtype.itemsize))
        self._weights, self._most_products = weights, min(enough, _MOST_PRODUCTS)
        self.candidates, self._card, self._stopwatch, self.outcomes = candidates, card, stopwatch, outcomes

    def race(self, tokens: int) -> None:
        try:
            with self._stopwatch.running():
                self.outcomes.raced[tokens] = self._outcome(tokens)
        except DeviceError as error:
            self.outcomes.failures[tokens] = str(error)
        except torch.OutOfMemoryError:
            self.outcomes.failures[tokens] = OUT_OF_MEMORY

    def race_spare_counts(self) -> None:
        """Finds a repacked weight's kernels for the powers of two that have none.

        PyTorch cannot take its calls over. If only 1 token and a long prompt had kernels, a batch of 2 would be padded
        to that prompt.
        """
        outcomes = self.outcomes
        if not outcomes.raced or outcomes.dequantising_ns is None:
            return
        powers = (1 << each for each in range(max(DECODING_TOKENS, *outcomes.raced).bit_length()))
        for tokens in (each for each in powers if each not in outcomes.raced):
            most = max(outcomes.with_spare)
            in_pieces_ns = outcomes.with_spare[most].time_ns * tokens / most
            with suppress(DeviceError, torch.OutOfMemoryError), self._stopwatch.running():
                found = self._outcome(tokens)
                if tokens > most and found.time_ns >= min(in_pieces_ns, outcomes.dequantising_ns):
                    # From here on, pieces of the largest count or dequantising are as fast.
                    return
                outcomes.spare[tokens] = found

    def _outcome(self, tokens: int) -> Outcome:
        weights = prepared(self._weights, min(self._products(tokens), self._most_products))
        x = weights[0].random_input(tokens)
        expected = weights[0].theirs(x)
        routes = self._routes(weights[0], x, expected)
        out = torch.empty(expected.shape, dtype=expected.dtype, device=x.device)

        def theirs() -> None:
            for each in weights:
                each.theirs(x)

        def ours(route: Route) -> None:
            for each in weights:
                each.ours(route, x, out)

        # Whatever a first call sets up must not happen in a capture.
        theirs()
        self._time_dequantising(weights[0])
        entrants = [partial(ours, each) for each in routes.values()]
        fastest, times = fastest_against(theirs, entrants, self._stopwatch, len(weights))
        return Outcome(kernel=list(routes)[fastest], **dict(times))

    def _time_dequantising(self, weight: Weight) -> None:
        if isinstance(weight, RepackedWeight) and self.outcomes.dequantising_ns is None:
            weight.dequantised()
            (samples,) = self._stopwatch.samples_ns([weight.dequantised])
            self.outcomes.dequantising_ns = math.ceil(statistics.median(samples))

    def _products(self, tokens: int) -> int:
        raced = self.outcomes.raced
        below = max((each for each in raced if each < tokens), default=None)
        return _MOST_PRODUCTS if below is None else math.ceil(_GRAPH_NS / raced[below].pytorch_ns)

    def _routes(self, weight: Weight, x: torch.Tensor, expected: torch.Tensor) -> dict[str, Route]:
        """Returns the kernels that won nearby and give the expected result. Raises DeviceError if there is none."""
        tokens, winners, raced = len(x) // weight.form.chosen, self.candidates.winners, self.outcomes.raced
        # This count's own winner comes first, so that its failure is the one that is reported.
        nearby = sorted(self.candidates.neighbours(tokens), key=lambda each: each != tokens)
        kernels = [winners[each] for each in nearby] + [raced[each].kernel for each in nearby if each in raced]
        routes, errors = {}, []
        for kernel in dict.fromkeys(kernels):
            try:
                routes[kernel] = checked_route(self._card, self.candidates, kernel, weight, x, expected)
            except DeviceError as error:
                errors.append(str(error))
        if not routes:
            raise DeviceError(errors[0])
        return routes


def fastest_against(
    theirs: Callable[[], object], ours: Sequence[Callable[[], object]], stopwatch: Stopwatch, calls: int = 1
) -> tuple[int, Times]:
    """Returns the position of our fastest entrant, and the times for one of the calls that an entrant makes."""
    for _ in range(_MOST_ATTEMPTS):
        pytorch, *others = stopwatch.samples_ns([theirs, *ours])
        fastest = min(range(len(ours)), key=lambda each: statistics.median(others[each]))
        if not (times := _times_of(pytorch, others[fastest], calls)).is_gain_in_doubt:
            break
    return fastest, times


def _times_of(pytorch: Sequence[float], ours: Sequence[float], calls: int) -> Times:
    """Takes each side's samples in rising order, and returns the times for one of the calls in a sample."""
    # The interval leaves out the slowest sample, which a pause of the host may have spoilt.
    times = statistics.median(ours), ours[-2], statistics.median(pytorch)
    time_ns, high_ns, pytorch_ns = (max(round(each / calls), 1) for each in times)
    return Times(time_ns=time_ns, high_ns=high_ns, pytorch_ns=pytorch_ns)


def race_all(forms: Sequence[Races], wanted: Sequence[int] | None, budget_seconds: float) -> None:
    """Races the tuned counts, then the others from the smallest up while the budget lasts, and then spare ones."""
    for races in forms:
        for tokens in races.candidates.tuned:
            if wanted is None or tokens in wanted:
                races.race(tokens)

    def waiting(index: int) -> Iterator[tuple[int, int]]:
        outcomes = forms[index].outcomes
        counts = forms[index].candidates.between() if wanted is None else wanted
        return ((each, index) for each in counts if each not in outcomes.raced and each not in outcomes.failures)

    end = time.monotonic() + budget_seconds
    for tokens, index in heapq.merge(*map(waiting, range(len(forms)))):
        if time.monotonic() >= end:
            break
        forms[index].race(tokens)
    for index, races in enumerate(forms):
        races.outcomes.unraced_from = next((tokens for tokens, _ in waiting(index)), None)
        races.race_spare_counts()
