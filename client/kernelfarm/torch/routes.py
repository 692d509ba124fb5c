"""The kernels that `accelerate` took, as the operators find them."""

import itertools
from bisect import bisect_left
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import torch

from kernelfarm_kinds.workloads.type_names import plain_name
from kernelfarm_runtime.backend import ALIGNMENT
from kernelfarm_runtime.library.tensors import TensorGemm, TensorKernel

TAKEN = "taken"
LEFT_FOR_SHAPE = "left to PyTorch for their type, device or shape"
LEFT_FOR_LAYOUT = "left to PyTorch for their strides or alignment"
_PLAIN_PRODUCT: dict[str, complex] = {"alpha": 1, "beta": 0}


class Form(NamedTuple):
    """All that the choice of a kernel depends on, but for the count of tokens."""

    # As `--type` spells it, without the bias.
    letters: str
    outputs: int
    inputs: int
    bias: bool
    # Whether each output's weights lie together, as in `nn.Linear`.
    by_rows: bool = True
    # A grouped product has a matrix for each expert, and a row of its input for each expert that a token has chosen.
    experts: int = 1
    chosen: int = 1

    @property
    def type(self) -> str:
        return f"{self.letters}+bias" if self.bias else self.letters

    @property
    def transposes(self) -> str:
        return "TN" if self.by_rows else "NN"

    def size(self, rows: int) -> tuple[int, int, int, int]:
        return self.outputs, rows, self.experts, self.inputs

    def __str__(self) -> str:
        bias, layout = " with a bias" if self.bias else "", "" if self.by_rows else ", stored transposed"
        experts = f"{self.chosen} of {self.experts} experts, " if self.experts > 1 else ""
        return f"{experts}{self.inputs} to {self.outputs}{bias}{layout}, {plain_name(self.letters)}"


class Route(NamedTuple):
    """A kernel on one size. It takes the weights as A and the input as B."""

    card: TensorGemm
    kernel: TensorKernel

    def launch(self, operands: Mapping[str, torch.Tensor | None], out: torch.Tensor) -> None:
        """`operands` go by the launch plan's names."""
        addresses = {name: each.data_ptr() for name, each in operands.items() if each is not None}
        addresses["c"] = addresses["d"] = out.data_ptr()
        self.card.launch(self.kernel, addresses, _PLAIN_PRODUCT)


def lies_ready(tensor: torch.Tensor | None) -> bool:
    """Says whether a kernel can take the tensor where it lies."""
    return tensor is None or (tensor.is_contiguous() and not tensor.data_ptr() % ALIGNMENT)


class Pieces(NamedTuple):
    """How a repacked weight serves a count of tokens that has no route."""

    # The counts that have one, in rising order.
    counts: list[int]
    # Above this, dequantising the weight takes less time than the pieces would.
    most_tokens: int

    def covering(self, tokens: int) -> list[int] | None:
        """Returns counts that add up to at least `tokens`, or None if there would be too many."""
        if tokens > self.most_tokens:
            return None
        whole, rest = divmod(tokens, self.counts[-1])
        last = [self.counts[bisect_left(self.counts, rest)]] if rest or not whole else []
        return [self.counts[-1]] * whole + last


class Router:
    """The routes of one call of `accelerate`. Compiled graphs cannot hold objects, so it goes by a number."""

    def __init__(self) -> None:
        # By form, device and the count of the input's rows.
        self.routes: dict[tuple[Form, torch.device, int], Route] = {}
        self.pieces: dict[tuple[Form, torch.device], Pieces] = {}
        self.calls: Counter[str] = Counter()
        self.number = next(_numbers)
        routers[self.number] = self

    def close(self) -> None:
        routers.pop(self.number, None)

    def multiply(
        self, form: Form, operands: Mapping[str, torch.Tensor | None], dtype: torch.dtype
    ) -> torch.Tensor | None:
        """Returns the product, or None if no kernel was taken for it. The model may have been moved or cast since."""
        x, bias = operands["b"], operands["bias"]
        assert x is not None
        route = self.routes.get((form, device := x.device, x.numel() // form.inputs))
        if (
            route is None
            or x.shape[-1:] != (form.inputs,)
            or any(each is not None and each.device != device for each in operands.values())
            or (bias is not None and (bias.dtype, bias.shape) != (dtype, (form.outputs,)))
        ):
            self.calls[LEFT_FOR_SHAPE] += 1
            return None
        if not all(map(lies_ready, operands.values())):
            self.calls[LEFT_FOR_LAYOUT] += 1
            return None
        route.launch(operands, out := x.new_empty((*x.shape[:-1], form.outputs), dtype=dtype))
        self.calls[TAKEN] += 1
        return out


_numbers = itertools.count(1)
routers: dict[int, Router] = {}
