"""`Library` with packed integer weights, and with scales for rows or blocks."""

import hashlib
from dataclasses import replace

import numpy as np
import pytest
from pyopencl.array import to_device

from kernelfarm import DeviceError, InputError, Library
from kernelfarm_kinds.gemm.problem_type import ProblemType
from kernelfarm_kinds.releases.catalogue import Catalogue
from kernelfarm_runtime.opencl.backend import OpenClBackend
from tests.integration.kernels.quantised_products import block_scaled, integer_weights
from tests.unit.library.winners import release_file, tables, winner

pytestmark = pytest.mark.filterwarnings("ignore::kernelfarm.DeviceWarning")

INT4 = ProblemType.from_letters("HHS+int4g32+zeros+bias", "TN")
RANDOM = np.random.default_rng(0)
CODES, SCALES = np.zeros((4, 256), np.uint8), np.ones((4, 2), np.float16)


def small(*shape):
    return RANDOM.integers(-2, 3, shape).astype(float)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    types = INT4.spelling[0], "F8SS+rowscales", "F8SS+blockscales"
    # Other counts of tokens take the general kernel.
    winners = [winner((150, 4, 1, 300), letters=each, trans="TN", AssertFree1ElementMultiple=4) for each in types]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNELFARM_DATA", str(folder))
        return Library.load(release_file(folder, *winners), device="cpu")


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
@pytest.mark.parametrize("extra", ["zeros", "offsets"])
def test_unpack_gives_back_what_was_packed(bits, dtype, extra):
    lowest = -(1 << bits - 1) if dtype is np.int8 else 0
    codes, zeros = (RANDOM.integers(lowest, lowest + (1 << bits), (35, each)).astype(dtype) for each in (200, 4))
    scales, offsets = RANDOM.standard_normal((2, 35, 4)).astype(np.float16)
    given = {extra: {"zeros": zeros, "offsets": offsets}[extra]}
    packed = Library.pack(np.asfortranarray(codes), scales, bits=bits, group=64, **given)
    assert packed.type == f"HHS+int{bits}g64+{extra}"
    for back, original in zip(packed.unpack(), (codes, scales, given.get("zeros"), given.get("offsets")), strict=True):
        np.testing.assert_array_equal(back, original, strict=True)

    def spread(numbers):
        return numbers.astype(np.float32).repeat(64, axis=1)[:, :200]

    middle = spread(zeros) if extra == "zeros" else np.float32(lowest + (1 << bits - 1))
    weights = (codes - middle) * spread(scales) + (spread(offsets) if extra == "offsets" else 0)
    np.testing.assert_array_equal(packed.dequantised(), weights.astype(np.float16), strict=True)


@pytest.mark.parametrize(("bits", "digest"), [(4, "d745d3a72fd07fe6"), (8, "facc9aebd68b4ac7")])
def test_the_packed_layout_is_the_one_that_stored_kernels_read(bits, digest):
    codes = (np.arange(20 * 200).reshape(20, 200) ** 2 // 7 % (1 << bits)).astype(np.uint8)
    packed = Library.pack(
        codes, np.arange(80, dtype=np.float16).reshape(20, 4), bits=bits, group=64, zeros=codes[:, :4]
    )
    assert hashlib.sha256(packed.codes.tobytes() + packed.scales.tobytes()).hexdigest()[:16] == digest


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"codes": CODES + 16}, "from 16 to 16. They must be from 0 to 15"),
        ({"codes": CODES.astype(np.int8) + 8}, "must be from -8 to 7"),
        ({"codes": CODES.astype(np.int32)}, "one code in each element"),
        ({"scales": SCALES.astype(np.float32)}, "float16 or bfloat16"),
        ({"scales": SCALES.T}, "a row for each output"),
        ({"scales": SCALES[:, 0]}, "two dimensions"),
        ({"scales": np.ones((4, 16), np.float16)}, "16 scales do not fit a row of 256 codes"),
        ({"group": 64}, "in groups of 64"),
        ({"codes": CODES[:, :192]}, "do not fill 2 groups of 128. Give group"),
        ({"bits": 3}, "Give 4 or 8"),
        ({"zeros": SCALES}, r"Give \(4, 2\) of uint8"),
        ({"zeros": CODES[:, :2] + 16}, "must be from 0 to 15"),
        ({"zeros": CODES[:, :2], "offsets": SCALES}, "not both"),
    ],
)
def test_pack_says_what_is_wrong(change, message):
    with pytest.raises(InputError, match=message):
        Library.pack(**{"codes": CODES, "scales": SCALES} | change)


def words(codes, bits=4, order=slice(None)):
    """Packs each row's codes into int32, the first in the lowest bits."""
    fields = codes.reshape(len(codes), -1, 32 // bits)[..., order].astype(np.uint32)
    return (fields << bits * np.arange(32 // bits, dtype=np.uint32)).sum(axis=-1, dtype=np.uint32).view(np.int32)


def test_checkpoints_give_their_codes_and_zero_points():
    codes, zeros = (RANDOM.integers(0, 16, (24, each), dtype=np.uint8) for each in (256, 4))
    zeros[::5] = 0
    scales, awq = RANDOM.random((24, 4)).astype(np.float16), [0, 2, 4, 6, 1, 3, 5, 7]
    gptq = {"qweight": words(codes).T, "scales": scales.T, "g_idx": np.arange(256) // 64}
    gptq["qzeros"] = words(zeros.T) - 0x11111111
    compressed = {"weight_scale": scales, "weight_shape": np.array([24, 256]), "weight_g_idx": np.full(256, -1)}
    for name, bits, tensors in [
        ("gptq", 4, gptq),
        ("gptq", 8, gptq | {"qweight": words(codes, 8).T, "qzeros": words(zeros.T, 8) - 0x01010101}),
        ("gptq_v2", 8, {"qweight": words(codes, 8).T, "scales": scales.T, "qzeros": words(zeros.T, 8)}),
        ("awq", 4, {"qweight": words(codes.T, order=awq), "scales": scales.T, "qzeros": words(zeros.T, order=awq)}),
        ("compressed-tensors", 4, compressed | {"weight_packed": words(codes), "weight_zero_point": words(zeros.T).T}),
    ]:
        back = Library.pack_checkpoint(tensors, name, bits=bits).unpack()
        assert all(map(np.array_equal, back[:3], (codes, scales, zeros))), name
    for tensors, name, message in [
        (gptq | {"g_idx": gptq["g_idx"][::-1]}, "gptq", "out of order"),
        (gptq, "awq", "a row for each output"),
        (gptq, "compressed-tensors", "'weight_packed', and this one lacks it"),
        (compressed | {"weight_packed": words(codes, 8)}, "compressed-tensors", "Check bits"),
    ]:
        with pytest.raises(InputError, match=message):
            Library.pack_checkpoint(tensors, name)


@pytest.mark.parametrize(("tokens", "reason"), [(4, "tuned"), (37, "general")])
def test_packed_weights_serve_every_count_of_tokens(library, tokens, reason):
    arguments, weights = integer_weights(INT4, 150, 300, RANDOM)
    packed, x, bias = library.pack(**arguments), small(tokens, 300).astype(np.float16), small(150).astype(np.float16)
    expected = (x @ weights.T + bias).astype(np.float16)
    assert library.choice(x, packed, bias=bias).reason == reason
    np.testing.assert_array_equal(library.gemm(np.asfortranarray(x), packed, bias=bias), expected, strict=True)

    x, bias, codes, scales = (to_device(library.queue, each) for each in (x, bias, packed.codes, packed.scales))
    result = library.gemm(x, replace(packed, codes=codes, scales=scales), bias=bias)
    np.testing.assert_array_equal(result.get(), expected)


def test_packed_weights_that_do_not_fit_are_refused(library):
    packed, x = library.pack(CODES, SCALES), np.ones((2, 256), np.float16)
    for arguments, message in [
        ((x, packed), "no kernel for float16 by float16 with int4g128"),
        ((x[:, :128], packed), "a has 128 columns, and b has 256 rows"),
        ((x[None], packed), "tokens by inputs"),
        ((packed, x), "go second"),
        ((x, replace(packed, outputs=40)), "Pack again"),
    ]:
        with pytest.raises(InputError, match=message):
            library.gemm(*arguments)


def test_scales_for_rows_and_for_blocks(library):
    x, w = small(4, 300), small(150, 300)
    x8, w8 = (each.astype("float8_e4m3fn") for each in (x, w))
    of_x, of_w = small(4, 1), small(1, 150)
    np.testing.assert_array_equal(library.gemm(x8, w8.T, scale_a=of_x, scale_b=of_w), of_x * (x @ w.T) * of_w)
    (of_x, x), (of_w, w) = block_scaled(x, 1, RANDOM), block_scaled(w, 128, RANDOM)
    np.testing.assert_array_equal(library.gemm(x8, w8.T, scale_a=of_x, scale_b=of_w.T.copy()), x @ w.T)
    with pytest.raises(InputError, match=r"\(4, 3\) and \(3, 2\) for blocks"):
        library.gemm(x8, w8.T, scale_a=of_x, scale_b=of_w)
    x8, w8, of_x, by_rows = (to_device(library.queue, each) for each in (x8, w8, of_x, of_w.T.copy()))
    with pytest.raises(InputError, match="transpose of scale_b must be contiguous"):
        library.gemm(x8, w8.T, scale_a=of_x, scale_b=by_rows)


def test_a_general_kernel_that_swaps_nibbles_is_never_used(library, monkeypatch, tmp_path):
    def compile_wrongly(self, kernel, compile=OpenClBackend.compile):
        return compile(self, kernel.model_copy(update={"source": kernel.source.replace("row % 2 * 4", "~row % 2 * 4")}))

    monkeypatch.setenv("KERNELFARM_DATA", str(tmp_path))
    monkeypatch.setattr(OpenClBackend, "compile", compile_wrongly)
    tuned = winner(letters="HHS+int4g128", trans="TN", AssertFree1ElementMultiple=4)
    spoiled = Library(Catalogue(tables(tuned)), library.queue)
    with pytest.raises(DeviceError, match="wrong answer"):
        spoiled.gemm(np.ones((1, 256), np.float16), library.pack(CODES, SCALES))
