"""Operands for checking a kernel with integer weights or block scales, and their product.

A few distinct strips of weights and a few distinct tokens, in a random order, stand for matrices of any size. So the
host packs and multiplies only those few.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kernelfarm_kinds.gemm import packing
from kernelfarm_kinds.gemm.packing import BAND, BLOCK
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.gemm.size import Size
from kernelfarm_kinds.gemm.tiling import ceil_div, round_up
from kernelfarm_kinds.numpy_types import dtype_named
from kernelfarm_shared.architectures import Float8Encoding

# More bands than a tile has, and more tokens than most.
_BANDS, _BLOCKS_OF_ROWS, _TOKENS = 19, 3, 67

Array = NDArray[Any]
Shape = tuple[int, int]


class Columns(NamedTuple):
    """A stored operand. Its column j begins at `table[starts[j]]`."""

    table: Array
    starts: Array


class QuantisedData(NamedTuple):
    operands: dict[str, Columns]
    # By distinct token and row of D: the product and, unless it is exact, the sum of the squares of its terms.
    product: Array
    squares: Array | None
    # Which distinct token each column of D has.
    token_of: Array


class _Draws(NamedTuple):
    """Each function returns a matrix of the given shape."""

    elements: Callable[[Shape], Array]
    scales: Callable[[Shape], Array]
    # In units of the scale.
    offsets: Callable[[Shape], Array]
    # How many of a token's elements are not 0, on average. None means all.
    terms: int | None
    exact: bool


def exact_data(
    problem_type: ProblemType,
    size: Size,
    encoding: Float8Encoding,
    random: np.random.Generator,
    terms: int | None = None,
) -> QuantisedData:
    """Every weight and every sum is a whole number that its type holds exactly. All codes and zero points occur."""
    magnitudes = np.array((1, 2, 4) if problem_type.weight_bits == 8 else (1, 2, 3, 4, 5), np.float32)
    values = np.concatenate([magnitudes, -magnitudes])

    def scales(shape: Shape) -> Array:
        # Steps that are never 0 make each scale differ from its neighbour along K.
        return np.asarray(values[random.integers(1, len(values), shape).cumsum(axis=1) % len(values)])

    def signs(shape: Shape) -> Array:
        return random.integers(2, size=shape, dtype=np.int8).astype(np.float32) * 2 - 1

    draws = _Draws(signs, scales, lambda shape: random.integers(-8, 9, shape), terms, exact=True)
    return _data(problem_type, size, encoding, random, draws)


def real_data(
    problem_type: ProblemType, size: Size, encoding: Float8Encoding, random: np.random.Generator
) -> QuantisedData:
    """Inputs are normal values. Scales use all their bits, and bring the weights near 1."""
    largest_code = 2 ** max(problem_type.weight_bits - 1, 0)
    draws = _Draws(
        lambda shape: random.standard_normal(shape, np.float32),
        lambda shape: random.uniform(0.5, 2, shape) / largest_code,
        random.standard_normal,
        terms=None,
        exact=False,
    )
    return _data(problem_type, size, encoding, random, draws)


def _data(
    problem_type: ProblemType, size: Size, encoding: Float8Encoding, random: np.random.Generator, draws: _Draws
) -> QuantisedData:
    dtype_a, dtype_b = (dtype_named(each.dtype_name(encoding)) for each in problem_type.scalars[:2])
    strip = BAND if problem_type.weight_bits else BLOCK
    strip_of = _assigned(ceil_div(size.m, strip), _BANDS if problem_type.weight_bits else _BLOCKS_OF_ROWS, random)
    token_of = _assigned(size.n, _TOKENS, random)
    row_of = (strip * strip_of[:, None] + np.arange(strip)).ravel()[: size.m]
    rows, tokens = strip * (int(strip_of.max()) + 1), int(token_of.max()) + 1

    inputs = draws.elements((tokens, size.k))
    if draws.terms:
        inputs *= random.random(inputs.shape) * size.k < draws.terms
    stored = inputs.astype(dtype_b)
    operands, inputs = {"b": Columns(stored.ravel(), token_of * size.k)}, stored.astype(np.float64)
    if problem_type.weight_bits:
        weights, packed = _integer_weights(problem_type, (rows, size.k), dtype_b, strip_of, random, draws)
        operands |= packed
    else:
        blocks, stored = ceil_div(size.k, BLOCK), draws.elements((rows, size.k)).astype(dtype_a)
        of_a, of_b = (draws.scales((count, blocks)).astype(np.float32) for count in (rows // BLOCK, tokens))
        operands["a"] = Columns(stored.ravel(), row_of * size.k)
        operands["scale_a"] = Columns(of_a.ravel(), strip_of * blocks)
        operands["scale_b"] = Columns(of_b.ravel(), token_of * blocks)
        weights = stored.astype(np.float64) * of_a.repeat(BLOCK, 0).repeat(BLOCK, 1)[:, : size.k]
        inputs *= of_b.repeat(BLOCK, 1)[:, : size.k]
    squares = None if draws.exact else (inputs**2 @ (weights**2).T)[:, row_of]
    return QuantisedData(operands, (inputs @ weights.T)[:, row_of], squares, token_of)


def _integer_weights(
    problem_type: ProblemType, shape: Shape, dtype: Any, band_of: Array, random: np.random.Generator, draws: _Draws
) -> tuple[Array, dict[str, Columns]]:
    """Returns the distinct rows of weights, and the packed operands. Their padding is not 0, and must not count."""
    (rows, k), bits = shape, problem_type.weight_bits
    middle, groups = 1 << bits - 1, (rows, packing.stored_groups(problem_type.group, k))
    codes = random.integers(-middle, middle, (rows, round_up(k, BLOCK)), np.int8)
    numbers = [draws.scales(groups).astype(dtype)]
    scales, weights = numbers[0].astype(np.float64), codes.reshape(*groups, -1).astype(np.float64)
    if problem_type.zeros:
        numbers.append(random.integers(-middle, middle + 1, groups).astype(dtype))
        weights -= numbers[1].astype(np.float64)[..., None]
    weights *= scales[..., None]
    if problem_type.offsets:
        numbers.append((scales * draws.offsets(groups)).astype(dtype))
        weights += numbers[1].astype(np.float64)[..., None]

    def columns(table: Array, layers: int) -> Columns:
        bands = rows // BAND
        return Columns(table, (np.arange(layers)[:, None] * bands + band_of).ravel() * (len(table) // (layers * bands)))

    words = packing.packed_codes(codes.view(np.uint8), bits).view(np.int32)
    interleaved = np.stack([each.T for each in numbers], axis=-1).ravel()
    packed = {"a": columns(words, ceil_div(k, BLOCK)), "scale_a": columns(interleaved, groups[1])}
    return weights.reshape(rows, -1)[:, :k], packed


def _assigned(count: int, most: int, random: np.random.Generator) -> Array:
    """Gives each of `count` places one of at most `most` numbers. The first places all differ, as do all neighbours."""
    steps = np.where(np.arange(count) < most, 1, random.integers(1, most, count))
    return np.asarray((steps.cumsum() - 1) % most)
