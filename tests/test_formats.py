"""Against ml_dtypes and golden bytes: a product cannot reveal nibbles that are swapped in both operands."""

import ml_dtypes
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from sweep.formats import FORMATS, FP4, FP8
from sweep.formats.codec import Quantized, encode, pack_e2m1, quantize, unpack_e2m1
from sweep.kernels import preshuffle
from sweep.kernels.scaled.shuffle import empty_shuffled

THEIRS = {8: ml_dtypes.float8_e4m3fn, 4: ml_dtypes.float4_e2m1fn, "float8_e8m0fnu": ml_dtypes.float8_e8m0fnu}
THEIRS |= {"float8_e4m3fn": THEIRS[8], "float32": np.float32}


def raw(x):
    return x.contiguous().view(torch.uint8).numpy()


def varied(seed, *shape):
    """Its magnitude changes by up to 2^24 between runs of 16."""
    generator = torch.Generator().manual_seed(seed)
    sizes = torch.randint(-12, 12, (*shape[:-1], shape[-1] // 16 + 1), generator=generator).repeat_interleave(16, -1)
    return torch.randn(shape, generator=generator) * 2.0 ** sizes[..., : shape[-1]]


def test_golden_bytes():
    assert pack_e2m1(torch.tensor([0.5, 6.0])).tolist() == [0x71]
    assert pack_e2m1(torch.tensor([-0.0, 1.5, -4.0])).tolist() == [0x38, 0x0E]
    assert unpack_e2m1(torch.tensor([0x71, 0xF2], dtype=torch.uint8), 4).tolist() == [0.5, 6.0, 1.0, -6.0]
    block = quantize(torch.tensor([[4.0, 48.0] + [0.0] * 30]), "mxfp4")
    assert (raw(block.data)[0, 0], raw(block.scale).tolist()) == (0x71, [[127 + 3]])


@pytest.mark.parametrize(("name", "largest"), [("fp8", 448), ("fp4", 6)])
def test_rounding_at_every_bf16_and_either_side_of_it(name, largest):
    exact = torch.arange(-(2**15), 2**15).short().view(torch.bfloat16).float()
    exact = exact[~exact.isnan()]
    x = torch.cat([exact, *(exact.nextafter(torch.tensor(end)) for end in (torch.inf, -torch.inf))])
    codes = encode(x[:, None], FORMATS[name])
    expected = x.numpy().clip(-largest, largest).astype(THEIRS[FORMATS[name].bits])
    assert np.array_equal(raw(codes)[:, 0], expected.view(np.uint8))


@given(
    name=st.sampled_from(FP8 + FP4),
    weight=st.booleans(),
    rows=st.sampled_from([1, 5, 130, 256]),
    k=st.sampled_from([1, 15, 33, 192, 640]),
    seed=st.integers(0, 99),
)
def test_decoding_agrees_and_each_element_is_the_nearest(name, weight, rows, k, seed):
    x, form = varied(seed, 2, rows, k), FORMATS[name]
    result = quantize(x.mT if weight else x, name, weight=weight)
    data, scale, decoded = (
        each if each is None or not weight else each.mT for each in (result.data, result.scale, result.decode())
    )

    codes = (
        raw(data) if form.bits == 8 else np.stack([raw(data) & 15, raw(data) >> 4], -1).reshape(2, rows, -1)[..., :k]
    )
    elements, scales = codes.view(THEIRS[form.bits]).astype(np.float32), np.float32(1)
    if scale is not None:
        blocks = raw(scale.flatten().clone()).view(THEIRS[form.scale]).astype(np.float32).reshape(scale.shape)
        scales = blocks[:, np.arange(rows) // (form.weight_rows if weight else 1)][
            ..., np.arange(k) // (form.depth or k)
        ]
    overall = np.float32(1 if result.tensor_scale is None else result.tensor_scale.item())
    assert np.array_equal(decoded.numpy(), elements * scales * overall)

    largest = float(ml_dtypes.finfo(THEIRS[form.bits]).max)
    unrounded = x.numpy() / overall / np.where(scales > 0, scales, np.float32(1))
    assert np.array_equal(elements, unrounded.clip(-largest, largest).astype(THEIRS[form.bits]).astype(np.float32))
    if name != "fp4":  # the scales fit: little is cut off, and the range is used
        assert largest * 0.66 <= np.abs(unrounded).max() < largest * 1.51
    size = sum(each.numel() * each.element_size() for each in (data, scale, result.tensor_scale) if each is not None)
    assert size == form.bytes(2, rows, k, weight)


@pytest.mark.parametrize("name", FP8 + FP4)
def test_zeros_stay_zeros(name):
    assert not quantize(torch.zeros(3, 200), name).decode().any()


@given(
    name=st.sampled_from(FP8 + FP4),
    batch=st.sampled_from([(), (1,), (3,)]),
    n=st.integers(1, 150),
    chunks=st.integers(1, 5),
    seed=st.integers(0, 99),
)
def test_a_preshuffle_has_an_inverse(name, batch, n, chunks, seed):
    b = quantize(varied(seed, *batch, n, 128 * chunks).mT, name, weight=True)
    shuffled = preshuffle(b)
    back = shuffled.restore()
    assert torch.equal(back.decode(), b.decode())
    for part in ("scale", "tensor_scale", *["data"] * (name != "nvfp4")):
        before, after = vars(b)[part], vars(back)[part]
        assert before is after or np.array_equal(raw(before.flatten().clone()), raw(after.flatten().clone()))

    def kinds(x):
        parts = [each for each in (x.data, x.scale, x.tensor_scale) if each is not None]
        return [
            (each.dtype, each.shape, [s for s, size in zip(each.stride(), each.shape, strict=True) if size > 1])
            for each in parts
        ]

    assert kinds(empty_shuffled(b)) == kinds(shuffled)


def test_a_shuffled_word_holds_a_lanes_elements():
    data = torch.zeros(16, 32, dtype=torch.uint8)
    data[9, 16 + 2 * 4 + 3] = 0xF1  # the lower rows, the second 32 of K, pair 2 of lane 3 in quad 1
    words = preshuffle(Quantized("fp4", (64, 16), data.T, weight=True)).data.view(32, 4)
    assert words.nonzero().tolist() == [[4 * 1 + 3, 3]]
    assert words[7, 3] == 0x0207_0001


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: quantize(torch.ones(2, 2), "bf16"), "not an 8- or 4-bit format"),
        (lambda: quantize(torch.ones(2), "fp8"), "only a matrix"),
        (lambda: preshuffle(quantize(torch.ones(96, 8), "mxfp4", weight=True)), "multiple of 64"),
    ],
)
def test_bad_input_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
