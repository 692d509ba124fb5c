"""Keeps attention fused on the `meta` device, where PyTorch would turn it into products that no card runs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

ATTENTION = torch.ops.aten.scaled_dot_product_attention.default


def fused_on_meta(
    query: torch.Tensor,
    key: torch.Tensor,
    value: torch.Tensor,
    attn_mask: torch.Tensor | None = None,
    dropout_p: float = 0,
    is_causal: bool = False,
    **options: Any,
) -> torch.Tensor:
    """Gives the result's shape through a fused operator, wherever a card has one."""
    if query.dim() != 4 or not len(query) == len(key) == len(value) or query.dtype is torch.float64:
        return ATTENTION.decompose(query, key, value, attn_mask, dropout_p, is_causal, **options)
    # Grouped keys and values get a head for each of the query's.
    key, value = (each[:, :1].expand(*query.shape[:2], -1, -1) for each in (key, value))
    return torch.ops.aten._scaled_dot_product_efficient_attention(query, key, value, None, True)[0]


@contextmanager
def registered(is_listening: Callable[[], bool]) -> Iterator[None]:
    """With autograd on, attention is decomposed before a dispatch mode sees it."""

    def attention(*arguments: Any, **options: Any) -> torch.Tensor:
        return (fused_on_meta if is_listening() else ATTENTION.decompose)(*arguments, **options)

    with torch.library._scoped_library("aten", "IMPL") as library:
        library.impl(ATTENTION, attention, "AutogradMeta")
        yield
