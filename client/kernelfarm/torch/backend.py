"""A backend for `torch.compile` that sends any module's products on a weight to `kernelfarm::linear`."""

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import has_static_value

from kernelfarm.torch.layers import own_matrices
from kernelfarm.torch.linear import LINEAR, plain_form
from kernelfarm.torch.routes import Form
from kernelfarm.torch.sizes import Sizes


class _Product(NamedTuple):
    x: Any
    weight: Any
    bias: Any
    # Whether the weight has a column for each output, and not a row.
    transposed: bool


# These have the signatures of PyTorch's functions. A call with other arguments, such as `out`, fits none of them.
def _linear(input: Any, weight: Any, bias: Any = None) -> _Product:
    return _Product(input, weight, bias, transposed=False)


def _mm(input: Any, mat2: Any) -> _Product:
    return _Product(input, mat2, None, transposed=True)


def _matmul(input: Any, other: Any) -> _Product:
    return _mm(input, other)


def _addmm(input: Any, mat1: Any, mat2: Any, *, beta: Any = 1, alpha: Any = 1) -> _Product | None:
    return _Product(mat1, mat2, input, transposed=True) if alpha == beta == 1 else None


# By a node's target, which for a method is its name.
_READERS: dict[Any, Callable[..., _Product | None]] = {
    torch.nn.functional.linear: _linear,
    **dict.fromkeys((torch.mm, "mm"), _mm),
    **dict.fromkeys((torch.matmul, operator.matmul, "matmul"), _matmul),
    **dict.fromkeys((torch.addmm, "addmm"), _addmm),
}


@dataclass(frozen=True, eq=False)
class Rewriter:
    model: torch.nn.Module
    sizes: Mapping[tuple[Form, torch.device], Sizes]
    # The layers whose products it has rewritten so far.
    reached: set[torch.nn.Module] = field(default_factory=set)

    def rewrite(self, module: GraphModule, example_inputs: Sequence[Any], in_graphs: bool) -> None:
        owners, graph = self._owners(module, example_inputs), module.graph
        for node in list(graph.nodes):
            if (product := _product_of(node)) is None:
                continue
            x, weight = _value(product.x), _value(product.weight)
            if (owner := owners.get(_storage(weight))) is None or not all(map(has_static_value, weight.shape)):
                continue
            form = plain_form(weight.t() if product.transposed else weight, product.bias is not None)
            form = form._replace(outputs=int(form.outputs), inputs=int(form.inputs))
            if (sizes := self.sizes.get((form, weight.device))) is None or not sizes.in_graphs:
                continue
            sizes = replace(sizes, compiles_to_graphs=sizes.compiles_to_graphs or in_graphs)
            if sizes.take_compiled(math.prod(x.shape[:-1]) * form.inputs):
                with graph.inserting_before(node):
                    rows = graph.call_method("t", (product.weight,)) if product.transposed else product.weight
                node.op, node.target = "call_function", LINEAR
                node.args, node.kwargs = (product.x, rows, product.bias, sizes.router), {}
                self.reached.add(owner)
        module.recompile()

    def _owners(self, module: GraphModule, example_inputs: Sequence[Any]) -> dict[int, torch.nn.Module]:
        """Returns the layer of each of the model's matrices, by the storage that stands for it in the graph."""
        layers = {id(matrix): layer for layer in self.model.modules() for _, matrix in own_matrices(layer)}
        real = dict(zip(module.graph.find_nodes(op="placeholder"), example_inputs, strict=True))
        real |= {node: operator.attrgetter(node.target)(module) for node in module.graph.find_nodes(op="get_attr")}
        return {_storage(_value(node)): layers[id(each)] for node, each in real.items() if id(each) in layers}


@dataclass(frozen=True)
class Backend:
    """Two of these with the same fields are equal, so that `torch.compile` does not compile again."""

    rewriter: Rewriter
    compiler: str | Callable[..., Any]

    def __deepcopy__(self, memo: object) -> Self:
        """transformers copies its settings for compiling, and must not copy the model with them."""
        return self

    def __call__(self, module: GraphModule, example_inputs: list[Any], **settings: Any) -> Any:
        """`torch.compile` passes its `mode` and `options` on as settings, if it was given any."""
        if self.compiler != "inductor":
            self.rewriter.rewrite(module, example_inputs, in_graphs=self.compiler == "cudagraphs")
            return torch._dynamo.lookup_backend(self.compiler)(module, example_inputs, **settings)
        options = torch._inductor.list_mode_options(settings.get("mode", "default")) | settings.get("options", {})
        self.rewriter.rewrite(module, example_inputs, in_graphs=options.get("triton.cudagraphs", False))
        return torch._inductor.compile(module, example_inputs, options)


def _product_of(node: Node) -> _Product | None:
    """Returns the node's product, if the operator computes just the same."""
    if node.op not in ("call_function", "call_method") or node.target not in _READERS:
        return None
    try:
        product = _READERS[node.target](*node.args, **node.kwargs)
    except TypeError:
        return None
    if product is None:
        return None
    result, x, weight, *bias = tensors = [_value(each) for each in (node, *product[:3]) if each is not None]
    # Tensor subclasses, and tensors under torch.func, have stand-ins of other classes. Autocast changes the type.
    if any(type(each) is not torch._subclasses.FakeTensor or each.layout is not torch.strided for each in tensors):
        return None
    if result.requires_grad or weight.dim() != 2 or any(each.dtype != x.dtype for each in tensors):
        return None
    return product if result.is_contiguous() and all(each.shape == result.shape[-1:] for each in bias) else None


def _value(argument: Any) -> Any:
    """Returns the tensor without data that stands for a node's value."""
    return argument.meta.get("example_value") if isinstance(argument, Node) else None


def _storage(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)
