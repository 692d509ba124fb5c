"""`Library.pack` and `Library.gemm` on tensors with integer weights or block scales."""

import torch

from kernelfarm import Library
from tests.unit.library.winners import winner


def test_tensors_are_packed_unpacked_and_multiplied(library_of):
    library = library_of(winner((40, 3, 1, 256), letters="BBS+int4g128+offsets", trans="TN"))
    codes, x = torch.randint(16, (40, 256), dtype=torch.uint8), torch.randint(-2, 3, (3, 256)).bfloat16()
    scales, offsets = torch.randint(1, 6, (2, 40, 2)).bfloat16()
    packed = Library.pack(codes, scales, offsets=offsets)
    back = packed.unpack()
    assert all(map(torch.equal, (back.codes, back.scales, back.offsets), (codes, scales, offsets)))
    weights = (codes.float() - 8) * scales.repeat_interleave(128, 1) + offsets.repeat_interleave(128, 1)
    assert torch.equal(packed.dequantised(), weights.bfloat16())
    assert library.choice(x, packed).reason == "tuned"
    assert torch.equal(library.gemm(x, packed), (x.float() @ weights.T).bfloat16())


def test_block_scales_are_read_as_checkpoints_hold_them(library_of):
    library = library_of(winner((200, 3, 1, 384), letters="F8SS+blockscales", trans="TN"))
    x, w = (torch.randint(-2, 3, (rows, 384)).float() for rows in (3, 200))
    of_x, of_w = (torch.randint(1, 9, (rows, 3)).float() for rows in (3, 2))
    out = library.gemm(x.to(torch.float8_e4m3fn), w.to(torch.float8_e4m3fn).T, scale_a=of_x, scale_b=of_w.T)
    weights = w * of_w.repeat_interleave(128, 0).repeat_interleave(128, 1)[:200]
    assert torch.equal(out, (x * of_x.repeat_interleave(128, 1)) @ weights.T)
