"""A weight matrix as races see it: what PyTorch runs on it, and how one of our kernels does."""

from abc import ABC, abstractmethod
from functools import cached_property

import torch

from kernelfarm.torch.linear import plain_form, plain_operands, through_operator
from kernelfarm.torch.routes import Form, Route, lies_ready


class Weight(ABC):
    def __init__(self, form: Form, like: torch.Tensor, layer: torch.nn.Module | None) -> None:
        """`like` has the device and the type of the input. Without a `layer`, only the compiler's backend takes it."""
        self.form, self.device, self.dtype, self.layer = form, like.device, like.dtype, layer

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

    def random(self, *shape: int) -> torch.Tensor:
        """Returns normal values, and leaves the caller's random numbers as they were."""
        generator = torch.Generator(self.device).manual_seed(sum(shape))
        return torch.randn(shape, generator=generator, dtype=self.dtype, device=self.device)


class PlainWeight(Weight):
    def __init__(self, matrix: torch.Tensor, has_bias: bool, layer: torch.nn.Module | None = None) -> None:
        """`matrix` has a row for each output."""
        super().__init__(plain_form(matrix, has_bias), matrix, layer)
        self.matrix = matrix

    @cached_property
    def _bias(self) -> torch.Tensor | None:
        # A layer's own may be zeros, which would hide a kernel's mistake.
        return self.random(self.form.outputs) if self.form.bias else None

    def lies_ready(self) -> bool:
        return lies_ready(self.matrix if self.form.by_rows else self.matrix.t())

    def theirs(self, x: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.linear(x, self.matrix, self._bias)

    def ours(self, route: Route, x: torch.Tensor, out: torch.Tensor) -> None:
        route.launch(plain_operands(x, self.matrix, self._bias, self.form.by_rows), out)

    def through_operator(self, router: int, x: torch.Tensor) -> torch.Tensor:
        return through_operator(x, self.matrix, self._bias, router)
