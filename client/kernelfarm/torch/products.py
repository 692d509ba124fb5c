"""The BLAS call behind each of PyTorch's matrix operators."""

import itertools
from collections.abc import Mapping
from typing import Any

import torch

from kernelfarm.torch.precision import letters_of
from kernelfarm.torch.scaled_linear import BLOCK, BLOCK_SCALES, ROW_SCALES, TENSOR_SCALES
from kernelfarm_kinds.gemm.tiling import ceil_div, round_up
from kernelfarm_kinds.releases.catalogue import Matrices, Request, size_in
from kernelfarm_kinds.workloads.calls import OTHER_SCALES, Call, Ignored, letter_of, problem_type_of, type_letters
from kernelfarm_runtime.library.tensors import dtype_name

# The names of the two factors. An operator that adds to the product calls that term `self`.
_FACTORS = {
    **dict.fromkeys(("mm", "bmm", "_int_mm", "_scaled_mm", "_scaled_mm_v2"), ("self", "mat2")),
    "mv": ("self", "vec"),
    "addmm": ("mat1", "mat2"),
    "addmv": ("mat", "vec"),
    "baddbmm": ("batch1", "batch2"),
}
# By a part of the operator's name.
_LACKED = {
    "addmm_activation": "a fused activation",
    "addbmm": "a sum over a batch",
    "grouped_mm": "a grouped product",
    "pack_mm": "packed weights",
    "attention": "fused attention",
    "transformer_encoder": "a fused encoder layer",
    "convolution": "a convolution",
    "rnn": "a fused recurrent layer",
}
_WORDS_OF_PRODUCTS = {"mm", "addmm", "bmm", "matmul", "linear"}


def call_behind(operator: str, arguments: Mapping[str, Any], result: Any) -> Call | None:
    """None if it multiplies no matrices. Raises Ignored for a product that we cannot tune."""
    if operator in ("linear", "matmul"):
        # These arrive whole only with such tensors.
        raise Ignored("a sparse or nested tensor")
    if operator == "_trilinear":
        raise Ignored("a bilinear layer")
    if (names := _FACTORS.get(operator.removesuffix("_"))) is None:
        if lacked := next((feature for part, feature in _LACKED.items() if part in operator), None):
            raise Ignored(lacked)
        if _WORDS_OF_PRODUCTS.intersection(operator.split("_")):
            raise Ignored(f"the operator aten::{operator}")
        return None
    a, b = (arguments[name] for name in names)
    if any(each.layout is not torch.strided or each.is_nested for each in (a, b)):
        raise Ignored("a sparse or nested tensor")
    if not (a.numel() and b.numel()):
        raise Ignored("an empty product")
    added, beta = arguments.get("self") if "self" not in names else None, arguments.get("beta", 1)
    out = _matrices(result)
    by_rows = result.dim() > 1 and out.layout(out.batch, transposed=True) is not None
    is_bias = operator == "addmm" and added is not None and added.shape == (out.columns,) and beta == 1 and by_rows
    # BLAS is column-major. So for a result in rows, it multiplies the transposes of b and a.
    letters = _letters(b, a, result) if by_rows else _letters(a, b, result)
    letters += "+bias" * (is_bias or arguments.get("bias") is not None)
    if "scale_a" in arguments:
        letters += _scaling(arguments["scale_a"], arguments["scale_b"], len(a), *b.shape, by_rows=by_rows)
    request = Request(_matrices(a), _matrices(b), out=out)
    # Where a side of 1 leaves a choice, a linear layer is TN, as at every other size.
    types = (problem_type_of(letters, each) for each in ("TN", "NN", "NT", "TT"))
    found, size = next((each, size) for each in types if (size := size_in(request, each, by_rows)))
    # PyTorch leaves a pending conjugate to BLAS where the matrix is transposed, and resolves it elsewhere.
    pairs = zip(found.spelling[1], (b, a) if by_rows else (a, b), strict=True)
    found = problem_type_of(letters, "".join("C" if how == "T" and each.is_conj() else how for how, each in pairs))
    return Call(found, size.key, added is not None and beta != 0 and not is_bias)


def _letters(a: torch.Tensor, b: torch.Tensor, result: torch.Tensor) -> str:
    if a.dtype == b.dtype == result.dtype and (letters := letters_of(a.dtype)):
        return letters
    return type_letters(*(letter_of(dtype_name(each.dtype)) for each in (a, b, result)))


def _scaling(of_a: Any, of_b: Any, tokens: int, inputs: int, outputs: int, *, by_rows: bool) -> str:
    """Names the scales of a product as `--type` does. `_scaled_mm_v2` has a list of them for each side."""
    scales = list(itertools.chain.from_iterable(each if isinstance(each, list) else [each] for each in (of_a, of_b)))
    counts = [each.numel() for each in scales]
    if set(counts) == {1}:
        return TENSOR_SCALES
    if all(each.dtype is torch.float32 for each in scales):
        if counts == [tokens, outputs]:
            return ROW_SCALES
        # cuBLAS wants the weights' scales padded to a multiple of 4 along K.
        depth, width = ceil_div(inputs, BLOCK), ceil_div(outputs, BLOCK)
        if by_rows and counts in ([tokens * depth, each * width] for each in (depth, round_up(depth, 4))):
            return BLOCK_SCALES
    raise Ignored(OTHER_SCALES)


def _matrices(tensor: torch.Tensor) -> Matrices:
    """A vector is one column. PyTorch copies a matrix that is contiguous neither way."""
    shape, steps = (tensor.shape, tensor.stride()) if tensor.dim() > 1 else ((len(tensor), 1), (1, len(tensor)))
    _, batch, rows, columns, *_ = matrices = Matrices.of("", shape, steps)
    if any(matrices.layout(batch, transposed=each) for each in (False, True)):
        return matrices
    return Matrices.of("", (batch, rows, columns), (rows * columns, columns, 1))
