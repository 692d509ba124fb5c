"""The operator `kernelfarm::packed_linear`, for integer weights.

Their only copy is in our layout, so PyTorch cannot take a call over. The operator serves every count of tokens.
"""

from collections.abc import Sequence

import torch

from kernelfarm.torch.linear import definitions
from kernelfarm.torch.routes import Form, Router, lies_ready, routers
from kernelfarm_runtime.library.packed_weights import PackedWeights

_IN_PIECES, _DEQUANTISED = "taken in pieces, or padded", "dequantised for PyTorch"


def packed_weights(codes: torch.Tensor, scales: torch.Tensor, layout: Sequence[int]) -> PackedWeights:
    outputs, inputs, bits, group, zeros, offsets, signed = layout
    return PackedWeights(codes, scales, outputs, inputs, bits, group, bool(zeros), bool(offsets), bool(signed))


def _run(
    x: torch.Tensor,
    codes: torch.Tensor,
    scales: torch.Tensor,
    bias: torch.Tensor | None,
    letters: str,
    layout: Sequence[int],
    router: int,
) -> torch.Tensor:
    if router in routers:
        form = Form(letters, layout[0], layout[1], bias is not None)
        if (out := _multiply(routers[router], form, x, {"a": codes, "scale_a": scales, "bias": bias})) is not None:
            return out
        routers[router].calls[_DEQUANTISED] += 1
    return torch.nn.functional.linear(x, packed_weights(codes, scales, layout).dequantised(), bias).contiguous()


def _multiply(
    router: Router, form: Form, x: torch.Tensor, operands: dict[str, torch.Tensor | None]
) -> torch.Tensor | None:
    """Runs kernels only on counts at which they were checked. Returns None where dequantising is the better way."""
    tokens, pieces = x.numel() // form.inputs, router.pieces.get((form, x.device))
    given, bias = [each for each in operands.values() if each is not None], operands["bias"]
    if (
        pieces is None
        or x.shape[-1:] != (form.inputs,)
        or (bias is not None and bias.shape != (form.outputs,))
        or not all(each.device == x.device and lies_ready(each) for each in given)
    ):
        return None
    if (form, x.device, tokens) in router.routes and lies_ready(x):
        return router.multiply(form, operands | {"b": x}, x.dtype)
    if (counts := pieces.covering(tokens)) is None:
        return None
    rows, out = x.reshape(tokens, form.inputs), x.new_empty(sum(counts), form.outputs)
    if len(out) != tokens or not lies_ready(rows):
        rows = torch.cat([rows, x.new_zeros(len(out) - tokens, form.inputs)]).contiguous()
    inputs, results = rows.split(counts), out.split(counts)
    if not all(map(lies_ready, (*inputs, *results))):
        return None
    for piece, result in zip(inputs, results, strict=True):
        router.routes[form, x.device, len(piece)].launch(operands | {"b": piece}, result)
    router.calls[_IN_PIECES] += 1
    return out[:tokens].view(*x.shape[:-1], form.outputs)


def _shape_only(
    x: torch.Tensor, codes: object, scales: object, bias: object, letters: str, layout: Sequence[int], router: int
) -> torch.Tensor:
    return x.new_empty((*x.shape[:-1], layout[0]))


definitions.define(
    "packed_linear(Tensor x, Tensor codes, Tensor scales, Tensor? bias, str letters, int[] layout, int router) "
    "-> Tensor"
)
definitions.impl("packed_linear", _run, "CompositeExplicitAutograd")
torch.library.register_fake("kernelfarm::packed_linear", _shape_only, lib=definitions)
PACKED_LINEAR = torch.ops.kernelfarm.packed_linear.default
