"""Which sizes of a linear layer our kernels take, and why."""

import statistics
import time
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch

from kernelfarm.torch.layers import weight_of
from kernelfarm.torch.linear import Route, Router, route_key, through_operator
from kernelfarm.torch.precision import letters_of
from kernelfarm_kinds.releases.catalogue import Arrangement, type_letters
from kernelfarm_runtime.errors import DeviceError
from kernelfarm_runtime.library.library import Library
from kernelfarm_runtime.library.operands import Operands, View
from kernelfarm_runtime.library.tensors import TensorGemm, card_name, dtype_name
from kernelfarm_shared.errors import InputError
from kernelfarm_shared.spaces import beats_baseline

Taken = Literal["always", "in CUDA graphs", "never"]
_TIMED_LAUNCHES = 15


class Decision(NamedTuple):
    # Their names in the model. All have the same shape and type.
    layers: tuple[str, ...]
    shape: str
    # The rows of the input. None stands for every count.
    tokens: int | None
    taken: Taken
    reason: str


def shape_of(layer: torch.nn.Module) -> str:
    weight, bias = weight_of(layer), "" if layer.bias is None else " with a bias"
    layout = "" if isinstance(layer, torch.nn.Linear) else " as Conv1D"
    return f"{weight.shape[1]} to {weight.shape[0]}{bias}{layout}, {dtype_name(weight.dtype)} on {weight.device}"


def decide(
    library: Library, router: Router, layer: torch.nn.Module, names: Sequence[str], graphs: bool
) -> Iterator[Decision]:
    """It adds a route for each size that is taken."""
    subject = tuple(names), shape_of(layer)
    try:
        card = _card(library, layer.weight.device)
    except DeviceError as error:
        yield Decision(*subject, None, "never", str(error))
        return
    if not (counts := _tuned_tokens(library, layer)):
        yield Decision(*subject, None, "never", "the library has no size of this layer. Record the model, and tune")
    for tokens in counts:
        try:
            yield Decision(*subject, tokens, *_verdict(card, router, layer, tokens, graphs))
        except (DeviceError, InputError) as error:
            yield Decision(*subject, tokens, "never", str(error))


def _card(library: Library, device: torch.device) -> TensorGemm:
    try:
        name, measured_on = card_name(device), library.catalogue.environment.device_model
    except InputError:
        raise DeviceError("it is not on a CUDA device. Move the model first") from None
    if name != measured_on:
        raise DeviceError(f"the farm measured on {measured_on}, and this is {name}")
    return library.on_card(device)


def _tuned_tokens(library: Library, layer: torch.nn.Module) -> list[int]:
    wanted = letters_of(layer.weight.dtype), layer.bias is not None
    sizes = (
        row.size[:4]
        for table in library.catalogue.tables
        if (type_letters(table.problem_type), table.problem_type.bias) == wanted
        for row in table.rows
    )
    outputs, inputs = weight_of(layer).shape
    return sorted({m * n // outputs for m, n, batch, k in sizes if (batch, k) == (1, inputs) and outputs in (m, n)})


def _verdict(card: TensorGemm, router: Router, layer: torch.nn.Module, tokens: int, graphs: bool) -> tuple[Taken, str]:
    arrangement = _arrangement(card, layer, tokens)
    row = arrangement.choice.row
    if row is None or row.size != arrangement.size.key:
        return "never", "it was tuned with other transposes or leading dimensions"
    # PyTorch runs cuBLAS's first choice, so that is the time to beat.
    if row.baseline != "cuBLAS" or (cublas_ns := row.untuned_ns) is None:
        return "never", "the farm did not time cuBLAS beside it. Tune with --fresh where cuBLAS is installed"
    times = f"{row.time_ns / 1000:.1f} µs against cuBLAS's {cublas_ns / 1000:.1f} µs"
    if not beats_baseline(row.time_ns, row.high_ns, cublas_ns):
        return "never", f"{times}, which is within the noise" if row.time_ns < cublas_ns else times
    weight = weight_of(layer)
    # With a side of 1, the two layouts of a weight are the same.
    by_rows = isinstance(layer, torch.nn.Linear) or 1 in weight.shape
    key = route_key(tokens * weight.shape[1], weight, layer.bias, by_rows)
    router.routes[key] = Route(card, card.kernel(arrangement), arrangement.swapped)
    if graphs:
        return "always", times
    # All of it counts, not only what it costs beyond PyTorch's: where the host is the limit, a gain is worth nothing.
    launch_ns = _launch_ns(router, layer, tokens)
    taken: Taken = "always" if cublas_ns - row.high_ns > launch_ns else "in CUDA graphs"
    return taken, f"{times}, and a launch takes the host {launch_ns / 1000:.1f} µs"


def _arrangement(card: TensorGemm, layer: torch.nn.Module, tokens: int) -> Arrangement:
    (outputs, inputs), dtype = weight_of(layer).shape, np.dtype(dtype_name(layer.weight.dtype))
    step = dtype.itemsize
    x, out = (View((tokens, width), (width * step, step), dtype) for width in (inputs, outputs))
    steps = (step, inputs * step) if isinstance(layer, torch.nn.Linear) else (outputs * step, step)
    weight = View((inputs, outputs), steps, dtype)
    bias = None if layer.bias is None else View((outputs,), (step,), dtype)
    operands = Operands(x, weight, None, out, bias, None, None)
    return card.arranged(operands, 1, 0, (False, False), letters_of(layer.weight.dtype)).arrangement


def _launch_ns(router: Router, layer: torch.nn.Module, tokens: int) -> float:
    weight = weight_of(layer)
    x, times = weight.new_zeros(tokens, weight.shape[1]), []
    with torch.no_grad():
        for _ in range(_TIMED_LAUNCHES):
            start = time.perf_counter_ns()
            through_operator(x, weight, layer.bias, router.number)
            times.append(time.perf_counter_ns() - start)
    return statistics.median(times)
