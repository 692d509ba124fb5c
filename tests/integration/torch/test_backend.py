import pytest
import torch
from torch import nn
from torch.nn.functional import linear

from kernelfarm.torch import accelerate
from tests.unit.library.winners import environment, winner


def small(*shape):
    return torch.randint(-2, 3, shape).float()


class Engine(nn.Module):
    """Multiplies as serving engines' layers do: by a parameter of its own class, with no `nn.Linear`."""

    def __init__(self, multiply):
        super().__init__()
        self.rows, self.bias = Sharded(small(16, 32), False), nn.Parameter(small(16), False)
        self.register_buffer("columns", small(32, 16))
        self.multiply = multiply

    def forward(self, x):
        return self.multiply(self, x)


class Sharded(nn.Parameter):
    pass


@pytest.fixture
def library(library_of, queue):
    here, types = environment(model=queue.device.name.strip()), [("S", "TN"), ("S+bias", "TN"), ("S+bias", "NN")]
    return library_of(*(winner((16, tokens, 1, 32), 1000, *each, here) for each in types for tokens in (2, 4)))


@pytest.fixture
def launches(driver):
    """Counts our kernels in a call of a compiled model, whose result must be PyTorch's."""
    torch.compiler.reset()

    def launches(model, backend, x, **options):
        driver.launches.clear()
        for ours, theirs in zip(torch.compile(model, backend=backend, **options)(x), model(x), strict=True):
            assert ours.dtype == theirs.dtype and torch.equal(ours, theirs)
        return len(driver.launches)

    return launches


def test_each_spelling_of_a_product_is_taken(library, launches):
    model = Engine(
        lambda own, x: (
            linear(x, own.rows),
            linear(x[None], weight=own.rows, bias=own.bias),
            x @ own.rows.T,
            x.mm(own.rows.t()),
            torch.mm(x, mat2=own.rows.transpose(0, 1)),
            torch.matmul(x[:, None], own.rows.mT),
            torch.addmm(own.bias, x, own.columns),
            own.bias.addmm(x, own.rows.t(), beta=1),
        )
    )
    done = accelerate(model, library)
    assert done.left == {"Engine": 1} and "only under torch.compile with backend()" in done.report()
    assert launches(model, done.backend("aot_eager"), small(3, 32), fullgraph=True) == 8
    assert done.left == {}
    done.undo()
    assert launches(model, done.backend("aot_eager"), small(3, 32)) == 0


def autocast_linear(x, weight):
    with torch.autocast("cpu", torch.bfloat16):
        return linear(x, weight)


def test_other_products_are_left(library, launches):
    other = small(16, 32)
    model = Engine(
        lambda own, x: (
            linear(x, other),
            linear(x, own.rows * 2),
            linear(x, own.rows[:8]),
            linear(x[:1], own.rows),
            x @ own.columns,
            torch.addmm(own.bias, x, own.columns, alpha=2),
            torch.addmm(x[:, :16], x, own.columns),
            torch.mm(x, own.rows.t(), out=x.new_empty(3, 16)),
            torch.vmap(lambda each: linear(each, own.rows))(x.expand(2, 3, 32)),
            autocast_linear(x, own.rows),
        )
    )
    done = accelerate(model, library)
    assert launches(model, done.backend("eager"), small(3, 32)) == 0 and not done.calls


def test_gradients_are_pytorchs(library, launches):
    model, x = Engine(lambda own, x: [linear(x, own.rows)]), small(3, 32).requires_grad_()
    backend = accelerate(model, library).backend("aot_eager")
    torch.compile(model, backend=backend)(x)[0].sum().backward()
    assert torch.equal(x.grad, model.rows.sum(0).expand(3, 32))
    with torch.no_grad():
        assert launches(model, backend, x) == 1


def test_inductors_mode_says_that_launches_are_free(library, launches, driver):
    model = Engine(lambda own, x: [linear(x, own.rows)])
    driver.pytorch_ns = 2000
    done = accelerate(model, library)
    assert launches(model, done.backend(), small(3, 32)) == 0
    options = {"mode": "reduce-overhead", "dynamic": True}
    assert [launches(model, done.backend(), small(tokens, 32), **options) for tokens in (3, 4, 5)] == [1, 1, 0]
