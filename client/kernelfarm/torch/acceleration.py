"""`kernelfarm.torch.accelerate`."""

import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import torch

from kernelfarm.torch import layers
from kernelfarm.torch.backend import Backend, Rewriter
from kernelfarm.torch.decisions import Decision, report_lines
from kernelfarm.torch.groups import Group, groups_of
from kernelfarm.torch.outcomes import MOST_TOKENS, Outcomes, refusal
from kernelfarm.torch.races import Races, race_all
from kernelfarm.torch.repacking import repack_group
from kernelfarm.torch.routes import Form, Router
from kernelfarm.torch.routing import route_group
from kernelfarm.torch.sizes import Sizes
from kernelfarm.torch.stopwatch import Stopwatch, is_capturing
from kernelfarm.torch.weights import RepackedWeight
from kernelfarm.writing import write_file
from kernelfarm_runtime.errors import DeviceError
from kernelfarm_runtime.library.library import Library
from kernelfarm_runtime.library.tensors import TensorGemm, card_name
from kernelfarm_shared.errors import InputError

_NOT_TUNED = "the library has no size of this layer. Record the model, and tune"
_NOT_READY = "its weight is not contiguous, or not aligned to 256 bytes"


class Acceleration:
    """What `accelerate` did to a model. As a context, it undoes that at the end."""

    def __init__(
        self,
        model: torch.nn.Module,
        decisions: Iterable[Decision],
        outcomes: Outcomes | None,
        router: Router,
        sizes: dict[tuple[Form, torch.device], Sizes],
    ) -> None:
        self.decisions, self._outcomes = list(decisions), outcomes
        self._model, self._router, self._sizes = model, router, sizes
        self._rewriter = Rewriter(model, sizes)
        self._layers = {each for each in model.modules() if layers.router_of(each) == router.number}

    @property
    def calls(self) -> dict[str, int]:
        """What became of the calls that reached an operator. The replay of a graph does not."""
        return dict(self._router.calls)

    @property
    def left(self) -> dict[str, float]:
        """For each class of layer that stays with PyTorch at every size, its share of the weight matrices' bytes."""
        total, left = 0, Counter[str]()
        for layer in self._model.modules():
            total += (size := layers.matrix_bytes(layer))
            if layer not in self._layers and layer not in self._rewriter.reached:
                left[type(layer).__name__] += size
        return {name: size / total for name, size in left.most_common() if size}

    def report(self) -> str:
        lines = list(report_lines(self.decisions))
        if left := self.left:
            shares = ", ".join(f"{name} {share:.0%}" for name, share in left.items())
            lines.append(f"left to PyTorch at every size: {sum(left.values()):.0%} of the weights ({shares})")
        lines += [f"calls {outcome}: {count:,}" for outcome, count in self.calls.items()]
        return "\n".join(lines) or "the model has no linear layer"

    __str__ = report

    def backend(self, compiler: str | Callable[..., Any] = "inductor") -> Backend:
        """Returns a backend for `torch.compile`. It takes any module's products, and then calls `compiler`."""
        return Backend(self._rewriter, compiler)

    def save(self, path: str | Path) -> None:
        """Writes the decisions, for `accelerate(..., decisions=path)`."""
        if self._outcomes is None:
            raise InputError("nothing was measured, so there is nothing to save. report() says why")
        write_file(Path(path), self._outcomes.model_dump_json(indent=1, exclude_none=True).encode())

    def undo(self) -> None:
        """CUDA graphs that were captured meanwhile still replay, unless they hold a repacked weight."""
        self._sizes.clear()
        _undo(self._layers, self._router)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.undo()


def accelerate(
    model: torch.nn.Module,
    library: Library | str | Path,
    *,
    graphs: bool = False,
    tokens: Iterable[int] | None = None,
    budget: float = 60,
    decisions: str | Path | None = None,
) -> Acceleration:
    """Changes the model in place. Call it once the model is on its card and has its type.

    `graphs` promises that compiled code runs in CUDA graphs, so that its launches cost nothing. `tokens` names the
    counts to race at, in place of the tuned range. `budget` is the seconds for those that were not tuned. `decisions`
    is a file from `Acceleration.save`, which takes the place of all races.
    """
    wanted = _wanted_counts(tokens, budget, decisions)
    saved = None if decisions is None else Outcomes.read(decisions)
    try:
        loaded = library if isinstance(library, Library) else Library.load(library)
    except DeviceError as error:
        if decisions is not None:
            raise refusal(decisions, f"these decisions cannot be used: {error}") from None
        groups, left = groups_of(model, ())
        unusable = [Decision(*each.subject, None, "never", str(error)) for each in groups]
        return Acceleration(model, unusable + left, None, Router(), {})
    groups, left = groups_of(model, loaded.catalogue.tables)
    usable, cards, unusable = _on_cards(groups, loaded)
    tuned = [each for each in usable if each.candidates.tuned]
    untuned = [Decision(*each.subject, None, "never", _NOT_TUNED) for each in usable if not each.candidates.tuned]
    outcomes = Outcomes.empty(loaded.catalogue, Counter(str(group.form) for group in usable for _ in group.weights))
    if decisions is not None and saved is not None:
        if cause := _why_not(saved, outcomes, tuned, unusable):
            raise refusal(decisions, cause)
        outcomes = saved
    router, sizes, made = Router(), {}, []
    with torch.no_grad(), ExitStack() as stack, _undone_on_failure(model, router):
        for kind in {each.type for each in cards}:
            stack.enter_context(torch.autocast(kind, enabled=False))
        for layer in model.modules():
            layers.restore(layer)
        if saved is None:
            _race(tuned, cards, outcomes, wanted, budget)
        for group in tuned:
            arguments = group, outcomes.forms[str(group.form)], cards[group.device], router
            if any(isinstance(each, RepackedWeight) for each in group.weights.values()):
                made += repack_group(*arguments)
            else:
                sizes[group.form, group.device], decided = route_group(*arguments, graphs)
                made += decided
        if any(each.form.letters.endswith("+grouped") for each in tuned):
            from kernelfarm.torch.expert_routing import route_experts

            nothing = Sizes(router.number, compiles_to_graphs=graphs)
            made += route_experts(tuned, sizes, outcomes, nothing, may_race=saved is None)
    router.calls.clear()
    return Acceleration(model, made + untuned + unusable + left, outcomes if cards else None, router, sizes)


def _undo(changed: Iterable[torch.nn.Module], router: Router) -> None:
    for layer in changed:
        if layers.router_of(layer) == router.number:
            layers.restore(layer)
    router.close()


@contextmanager
def _undone_on_failure(model: torch.nn.Module, router: Router) -> Iterator[None]:
    """After an exception, or Ctrl-C, the caller has no Acceleration with which to get repacked weights back."""
    try:
        yield
    except BaseException:
        _undo(model.modules(), router)
        raise


def _wanted_counts(tokens: Iterable[int] | None, budget: float, decisions: object) -> list[int] | None:
    if not isinstance(budget, int | float) or not budget >= 0:
        raise InputError(f"budget is {budget!r}. Give a number of seconds")
    if tokens is None:
        return None
    if decisions is not None:
        raise InputError("saved decisions have their own counts of tokens. Give tokens or decisions, not both")
    mistake = InputError(f"tokens takes counts from 1 to {MOST_TOKENS}, such as [1, 3, 13] or range(1, 65)")
    counts = set()
    try:
        for count in map(operator.index, tokens):
            if not 1 <= count <= MOST_TOKENS:
                raise mistake
            counts.add(count)
    except TypeError:
        raise mistake from None
    if not counts:
        raise mistake
    return sorted(counts)


def _on_cards(
    groups: Sequence[Group], library: Library
) -> tuple[list[Group], dict[torch.device, TensorGemm], list[Decision]]:
    """Returns the groups that are on the library's model of card, those cards, and decisions on the other groups."""
    usable, cards, unusable = [], {}, []
    for group in groups:
        try:
            cards[group.device] = _card(library, group.device)
        except DeviceError as error:
            unusable.append(Decision(*group.subject, None, "never", str(error)))
            continue
        ready = {name: each for name, each in group.weights.items() if each.lies_ready()}
        if ready:
            usable.append(replace(group, weights=ready))
        if others := {name: each for name, each in group.weights.items() if name not in ready}:
            unusable.append(Decision(*replace(group, weights=others).subject, None, "never", _NOT_READY))
    if any(map(is_capturing, cards)):
        raise InputError("accelerate runs kernels and waits for them, so call it before a CUDA graph is captured")
    return usable, cards, unusable


def _card(library: Library, device: torch.device) -> TensorGemm:
    try:
        name, measured_on = card_name(device), library.catalogue.environment.device_model
    except InputError:
        raise DeviceError("it is not on a CUDA device. Move the model first") from None
    if name != measured_on:
        raise DeviceError(f"the farm measured on {measured_on}, and this is {name}")
    return library.on_card(device)


def _race(
    groups: Sequence[Group],
    cards: dict[torch.device, TensorGemm],
    outcomes: Outcomes,
    wanted: Sequence[int] | None,
    budget: float,
) -> None:
    """A form that lies on several cards races on the first of them."""
    with ExitStack() as stack:
        stopwatches = {device: stack.enter_context(closing(Stopwatch(device))) for device in cards}
        races: dict[Form, Races] = {}
        for group in groups:
            place = cards[group.device], stopwatches[group.device]
            own = Races(list(group.weights.values()), group.candidates, *place, outcomes.forms[str(group.form)])
            races.setdefault(group.form, own)
        race_all(list(races.values()), wanted, budget)


def _why_not(saved: Outcomes, wanted: Outcomes, tuned: Sequence[Group], unusable: Sequence[Decision]) -> str | None:
    """Says why saved outcomes cannot be used."""
    if unusable and not wanted.forms:
        return f"these decisions were measured on {saved.card}, and do not fit the model: {unusable[0].reason}"
    if mismatch := saved.mismatch(wanted):
        return mismatch
    for group in tuned:
        for outcome in saved.forms[str(group.form)].with_spare.values():
            if outcome.kernel not in group.candidates:
                return f"the release has no kernel {outcome.kernel:.40} for the form '{group.form}'"
    return None
