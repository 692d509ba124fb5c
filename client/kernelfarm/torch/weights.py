"""A weight matrix as races see it: what PyTorch runs on it, and how one of our kernels does."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import ClassVar

import torch

from kernelfarm.torch.linear import RoutedLinear, plain_form, plain_operands, through_operator
from kernelfarm.torch.routes import Form, Route, lies_ready
from kernelfarm_runtime.errors import DeviceError


class Obstacle(Exception):
    """Why a layer cannot be taken. Its arguments are the name of the class that is the cause, and the reason."""


class Weight(ABC):
    # The class that its layer becomes. That names the layer's own as `kernelfarm_plain`. Experts keep theirs.
    routed_class: ClassVar[type[torch.nn.Module] | None]
    # Whether the operator runs PyTorch's own product at a count that is not taken.
    operator_falls_back = True

    def __init__(self, form: Form, device: torch.device, dtype: torch.dtype, layer: torch.nn.Module | None) -> None:
        """`dtype` is the input's. Without a `layer`, only the backend for `torch.compile` takes it."""
        self.form, self.device, self.dtype, self.layer = form, device, dtype, layer

    @cached_property
    def made_up_bias(self) -> torch.Tensor | None:
        """A layer's own bias may be zeros, which would hide a kernel's mistake."""
        return self.random(self.form.outputs) if self.form.bias else None

    def prepare(self) -> None:  # noqa: B027
        """Makes what `ours` needs. Raises DeviceError if it cannot."""

    @abstractmethod
    def lies_ready(self) -> bool:
        """Says whether a kernel can take it where it lies."""

    @abstractmethod
    def theirs(self, x: torch.Tensor) -> torch.Tensor:
        """Returns the product, as the model computes it without us."""

    @abstractmethod
    def ours(self, route: Route, x: torch.Tensor, out: torch.Tensor) -> None:
        """Queues all of the work that an accelerated layer does in place of that."""

    @abstractmethod
    def through_operator(self, router: int, x: torch.Tensor) -> torch.Tensor:
        """Does the same at the whole cost to the host."""

    def random_input(self, tokens: int) -> torch.Tensor:
        return self.random(tokens * self.form.chosen, self.form.inputs)

    def random(self, *shape: int) -> torch.Tensor:
        """Returns normal values, and leaves the caller's random numbers as they were."""
        generator = torch.Generator(self.device).manual_seed(sum(shape))
        return torch.randn(shape, generator=generator, dtype=self.dtype, device=self.device)


class RepackedWeight(Weight):
    """Our kernels need it in a layout of their own. It keeps a packed copy from `prepare` until `forget`."""

    @abstractmethod
    def dequantised(self) -> torch.Tensor: ...

    @abstractmethod
    def replace(self, router: int) -> None:
        """Gives the layer the packed copy in place of its own weight."""

    @abstractmethod
    def forget(self) -> None:
        """Lets go of the packed copy."""


class PlainWeight(Weight):
    routed_class: ClassVar[type[torch.nn.Module]] = RoutedLinear

    def __init__(self, matrix: torch.Tensor, has_bias: bool, layer: torch.nn.Module | None = None) -> None:
        """`matrix` has a row for each output."""
        super().__init__(plain_form(matrix, has_bias), matrix.device, matrix.dtype, layer)
        self.matrix = matrix

    def lies_ready(self) -> bool:
        return lies_ready(self.matrix if self.form.by_rows else self.matrix.t())

    def theirs(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(x, self.matrix, self.made_up_bias)

    def ours(self, route: Route, x: torch.Tensor, out: torch.Tensor) -> None:
        route.launch(plain_operands(x, self.matrix, self.made_up_bias, self.form.by_rows), out)

    def through_operator(self, router: int, x: torch.Tensor) -> torch.Tensor:
        return through_operator(x, self.matrix, self.made_up_bias, router)


def prepared(weights: Iterable[Weight], most: int) -> list[Weight]:
    """Returns the first weights that can be prepared. Raises DeviceError if none can."""
    found, errors = [], []
    for weight in weights:
        try:
            weight.prepare()
            found.append(weight)
        except DeviceError as error:
            errors.append(str(error))
        if len(found) == most:
            break
    if not found:
        raise DeviceError(errors[0])
    return found
